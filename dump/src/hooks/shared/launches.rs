//! Counts each kernel's launches, and finds those that an option chose.

use crate::hooks::shared::{
    graph_captures::GraphCaptures, stream::Halt, stream_handle::StreamHandle,
};
use crate::os::{self, lock};
use crate::record::hook::Visit;
use crate::track::kernels::Kernel;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use trace_options::value::LaunchChoice;

pub const EVERY_LAUNCH: RangeInclusive<u64> = 1..=u64::MAX;
/// How much of a kernel's name goes into a remark.
const NAME_CHARACTERS: usize = 100;
const UNREADABLE: &str = "the kernel's arguments could not be read";

/// A launch, which has the same number for all options.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    /// The `CUfunction` or `CUkernel`.
    pub handle: u64,
    /// Which of its kernel's launches it is, from 1.
    pub number: u64,
    pub arguments: Vec<u8>,
    pub stream: StreamHandle,
    pub in_graph: Option<InGraph>,
    /// Some stream is being captured into a graph, so that nothing can be waited for.
    during_capture: bool,
}

/// Where a launch lies in its graph.
#[derive(Clone, Copy)]
pub struct InGraph {
    /// Its place among the graph's kernels, from 1.
    pub node: u64,
    /// The handle of our copy of its node, which lasts while the graph runs node by node.
    pub copy: u64,
}

impl Launch {
    /// The id of its kernel, if it is a node of a graph.
    pub fn node_kernel(&self) -> Option<u32> {
        self.in_graph.map(|_| self.kernel.entry.id)
    }

    fn lacks_arguments(&self) -> bool {
        let Kernel { entry, layout, .. } = &*self.kernel;
        self.arguments.is_empty() && (layout.size > 0 || entry.params.is_none())
    }
}

/// How often each kernel name was launched.
#[derive(Default)]
pub struct LaunchCounts(Mutex<HashMap<String, u64>>);

impl LaunchCounts {
    /// The number of a kernel's next launch, which is taken if that `runs` now.
    fn next(&self, kernel: &Kernel, runs: bool) -> u64 {
        let mut counts = lock(&self.0);
        let count = counts.entry(kernel.entry.name.clone()).or_default();
        let number = *count + 1;
        *count += u64::from(runs);
        number
    }

    /// Counts a kernel of a graph launch. The result lacks the arguments.
    pub fn in_graph(
        &self,
        kernel: &Arc<Kernel>,
        handle: u64,
        stream: StreamHandle,
        place: InGraph,
    ) -> Launch {
        Launch {
            kernel: kernel.clone(),
            handle,
            number: self.next(kernel, true),
            arguments: Vec::new(),
            stream,
            in_graph: Some(place),
            during_capture: false,
        }
    }

    /// Counts the launch, unless another option has done so. The result lacks the arguments.
    fn count(&self, visit: &mut Visit, captures: &GraphCaptures) -> Option<Launch> {
        let launch = visit.take::<Launch>().or_else(|| {
            let handle = match visit.call.named("launchParamsList") {
                Some(list) => list.items().next()?.field("function")?.number()?,
                None => visit.call.named("f")?.number()?,
            };
            let all = &visit.thread.tracker.kernels;
            let kernel = visit.thread.kernels.get(all, handle, false)?.clone();
            let (during_capture, stream) =
                (captures.permit().is_none(), StreamHandle::of(visit.call));
            let is_captured = during_capture && stream.is_capturing() == Some(true);
            Some(Launch {
                number: self.next(&kernel, !is_captured),
                kernel,
                handle,
                arguments: Vec::new(),
                stream,
                in_graph: None,
                during_capture,
            })
        })?;
        visit.keep(launch.clone());
        Some(launch)
    }
}

/// Finds the launches that one option looks into.
pub struct Chooser {
    pub counts: &'static LaunchCounts,
    pub captures: &'static GraphCaptures,
    /// Without one, every kernel is chosen.
    pub choice: Option<&'static LaunchChoice>,
    /// The launches that are meant if the choice names none.
    pub default: RangeInclusive<u64>,
    /// What the option makes, for remarks.
    pub product: &'static str,
    /// Whether each kernel name matches.
    pub matches: Mutex<HashMap<String, bool>>,
}

impl Chooser {
    /// Gives the launch if it is chosen and can be looked into. If it cannot, a remark says why.
    pub fn before(&self, visit: &mut Visit) -> Option<Launch> {
        self.choose(visit, None)
    }

    /// Counts a launch whose kernel became known only when the driver accepted it.
    pub fn after(&self, visit: &mut Visit) {
        if visit.open.unknown_kernel && visit.call.succeeded() {
            self.choose(
                visit,
                Some("the kernel's handle was not seen before this launch"),
            );
        }
    }

    fn matches(&self, name: &str) -> bool {
        let Some(choice) = self.choice else {
            return true;
        };
        let mut matches = lock(&self.matches);
        matches.get(name).copied().unwrap_or_else(|| {
            let is_match = |name: &String| choice.kernels.is_match(name);
            let found = os::uninterrupted(|| cuda_api::names::all(name).iter().any(is_match));
            *matches.entry(name.to_owned()).or_insert(found)
        })
    }

    /// Whether a launch is chosen. During a capture, so is one that has yet to reach its turn.
    pub fn wants(&self, launch: &Launch) -> bool {
        let range = self.choice.and_then(|choice| choice.launches.as_ref());
        let (range, number) = (range.unwrap_or(&self.default), launch.number);
        let is_due = range.contains(&number) || (launch.during_capture && number < *range.start());
        is_due && self.matches(&launch.kernel.entry.name)
    }

    /// Whether a kernel of a graph is chosen and can be looked into. A remark says which it is.
    pub fn admits(&self, visit: &mut Visit, launch: &Launch) -> bool {
        let Some(InGraph { node, .. }) = launch.in_graph.filter(|_| self.wants(launch)) else {
            return false;
        };
        let name = cuda_api::names::shown(&launch.kernel.entry);
        let (name, number) = (
            cuda_api::text::clipped(&name, NAME_CHARACTERS),
            launch.number,
        );
        visit.remark(&format!(
            "kernel {node} of the graph is launch {number} of {name}"
        ));
        if launch.lacks_arguments() {
            visit.remark(&format!("no {}: {UNREADABLE}", self.product));
        }
        !launch.lacks_arguments()
    }

    fn choose(&self, visit: &mut Visit, obstacle: Option<&str>) -> Option<Launch> {
        let mut launch = self.counts.count(visit, self.captures)?;
        self.wants(&launch).then_some(())?;
        let arguments = visit.call.kernels().next().map_or(&[][..], |one| one.bytes);
        launch.arguments = arguments.to_vec();
        if launch.during_capture {
            (visit.thread.tracker.allocations).note_captured(&launch.kernel.entry, arguments);
        }
        let obstacle = match obstacle {
            _ if launch.during_capture => &Halt::Capturing.to_string(),
            Some(obstacle) => obstacle,
            None if visit.call.kernels().count() > 1 => "the launch spans devices",
            None if launch.lacks_arguments() => UNREADABLE,
            None => return Some(launch),
        };
        visit.remark(&format!("no {}: {obstacle}", self.product));
        None
    }
}
