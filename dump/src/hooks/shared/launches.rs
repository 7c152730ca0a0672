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
    /// It may go into a graph, and so was not counted.
    during_capture: bool,
}

/// How often each kernel name was launched.
#[derive(Default)]
pub struct LaunchCounts(Mutex<HashMap<String, u64>>);

impl LaunchCounts {
    /// Counts the launch, unless another option has done so. The result lacks the arguments.
    fn count(&self, visit: &mut Visit, captures: &GraphCaptures) -> Option<Launch> {
        let launch = visit.take::<Launch>().or_else(|| {
            let handle = match visit.call.named("launchParamsList") {
                Some(list) => list.items().next()?.field("function")?.number()?,
                None => visit.call.named("f")?.number()?,
            };
            let all = &visit.thread.tracker.kernels;
            let kernel = visit.thread.kernels.get(all, handle, false)?.clone();
            let during_capture = captures.permit().is_none();
            let mut counts = lock(&self.0);
            let count = counts.entry(kernel.entry.name.clone()).or_default();
            let number = *count + 1;
            *count += u64::from(!during_capture);
            Some(Launch {
                kernel,
                handle,
                number,
                arguments: Vec::new(),
                stream: StreamHandle::of(visit.call),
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

    fn choose(&self, visit: &mut Visit, obstacle: Option<&str>) -> Option<Launch> {
        let mut launch = self.counts.count(visit, self.captures)?;
        let (kernel, number) = (&launch.kernel, launch.number);
        let range = self.choice.and_then(|choice| choice.launches.as_ref());
        let range = range.unwrap_or(&self.default);
        let is_due = range.contains(&number) || (launch.during_capture && number < *range.start());
        (is_due && self.matches(&kernel.entry.name)).then_some(())?;
        let arguments = visit.call.kernels().next().map_or(&[][..], |one| one.bytes);
        let unreadable =
            arguments.is_empty() && (kernel.layout.size > 0 || kernel.entry.params.is_none());
        let obstacle = match obstacle {
            _ if launch.during_capture => &Halt::Capturing.to_string(),
            Some(obstacle) => obstacle,
            None if visit.call.kernels().count() > 1 => "the launch spans devices",
            None if unreadable => "the kernel's arguments could not be read",
            None => {
                launch.arguments = arguments.to_vec();
                return Some(launch);
            }
        };
        visit.remark(&format!("no {}: {obstacle}", self.product));
        None
    }
}
