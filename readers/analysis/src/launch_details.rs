//! Reads a process again, for the arguments of launches that a first pass has singled out.

use crate::describe::Describer;
use crate::describe::palette::Palette;
use crate::stream_places::Place;
use cuda_api::Geometry;
use foldhash::HashMap;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{Consumer, Event, Step, Visit, Work};

const LATER_KERNELS: usize = 3;

/// One kernel that a call launched, by itself or in a graph.
pub(crate) struct Launched<'a> {
    /// Its id in the catalog.
    pub kernel: u32,
    /// A graph's kernel has none.
    pub geometry: Geometry,
    pub arguments: &'a [u8],
}

/// A launch, with its kernel and arguments as lines that are safe to print.
#[derive(Debug)]
pub(crate) struct Detail {
    pub place: Place,
    /// A graph's kernel has one.
    pub step: Option<Step>,
    /// Where it was launched, or put in its graph.
    pub python: StackId,
    /// How many kernels follow it in its graph, and the ids of the first few.
    pub later: (u64, Vec<u32>),
    pub lines: Vec<String>,
}

/// The first `most` launches at these places that `is_wanted` accepts, and how many it accepts in all.
/// A place that is a whole graph stands for each of its kernels.
pub(crate) fn find<'a>(
    process: &Process,
    places: impl Iterator<Item = &'a Place>,
    most: usize,
    is_wanted: impl Fn(&Launched) -> bool,
) -> (Vec<Detail>, u64) {
    let mut search = Search {
        places: HashMap::default(),
        is_wanted,
        describer: Describer::default(),
        found: Vec::new(),
        most,
        count: 0,
    };
    for place in places {
        let (_, thread, number) = place.key;
        (search.places.entry((thread, number)).or_default()).push(place);
    }
    trace_model::read(std::slice::from_ref(process), &mut search, |_| {});
    (search.found, search.count)
}

struct Search<'a, F> {
    /// Those that are still to come, by their call's thread and number.
    places: HashMap<(u32, u64), Vec<&'a Place>>,
    is_wanted: F,
    describer: Describer,
    found: Vec<Detail>,
    most: usize,
    count: u64,
}

fn call_of(event: &Event) -> (u32, u64) {
    (event.raw.thread, event.raw.number)
}

impl<F: Fn(&Launched) -> bool> Search<'_, F> {
    /// Counts a launch, and says whether to describe it.
    fn takes(&mut self, launched: &Launched) -> bool {
        let is_wanted = (self.is_wanted)(launched);
        self.count += u64::from(is_wanted);
        is_wanted && self.found.len() < self.most
    }

    fn node_lines(&mut self, visit: Visit, launched: &Launched, is_certain: bool) -> Vec<String> {
        let mut out = Vec::new();
        self.describer.place(visit.event, visit.state, &mut out);
        if let Some(kernel) = self.describer.kernel(visit.event.process, launched.kernel) {
            kernel.write_name(&Palette::default(), &mut out);
            out.push(b'\n');
            if is_certain {
                kernel.write_arguments(launched.arguments, visit.state.model(), &mut out);
            }
        }
        self.describer.last_lines(visit.event, None, &mut out);
        let text = String::from_utf8_lossy(&out);
        text.lines().map(str::to_owned).collect()
    }
}

impl<F: Fn(&Launched) -> bool> Consumer for Search<'_, F> {
    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn is_done(&self) -> bool {
        self.places.is_empty()
    }

    fn wants_arguments(&self, event: &Event) -> bool {
        event.concerns.launches && self.places.contains_key(&call_of(event))
    }

    fn before(&mut self, visit: Visit) {
        let Visit { event, state, .. } = visit;
        let call = visit.call.filter(|_| event.concerns.launches);
        let Some((call, places)) =
            call.and_then(|call| Some((call, self.places.remove(&call_of(event))?)))
        else {
            return;
        };
        let Some(graph) = state.launched_graph(call) else {
            let launched = call.kernels().next().map(|launch| Launched {
                kernel: launch.kernel,
                geometry: Geometry::of(call, 0),
                arguments: launch.bytes,
            });
            if launched.is_some_and(|launched| self.takes(&launched)) {
                // The first line is the call, whose arguments the kernel's line repeats.
                let lines = self.describer.describe(event, state).split_off(1);
                let place = places[0].clone();
                self.found.push(Detail {
                    place,
                    step: None,
                    python: event.raw.python,
                    later: Default::default(),
                    lines,
                });
            }
            return;
        };
        let by_node: HashMap<_, _> = places.iter().map(|place| (place.node, *place)).collect();
        let kernels = graph.steps().filter_map(|step| match &step.work {
            Work::Kernel(kernel, arguments) => Some((step, *kernel, &**arguments)),
            _ => None,
        });
        for (node, (step, kernel, arguments)) in (1..).zip(kernels) {
            let launched = Launched {
                kernel,
                geometry: Geometry::default(),
                arguments,
            };
            if let Some(&place) = by_node.get(&Some(node)).or(by_node.get(&None))
                && self.takes(&launched)
            {
                let place = Place {
                    kernel: Some(kernel),
                    node: Some(node),
                    ..place.clone()
                };
                let later = graph.kernels().skip(node as usize).map(|(id, _)| id);
                let count = graph.kernels().count() as u64 - node;
                let later = (count, later.take(LATER_KERNELS).collect());
                let lines = self.node_lines(visit, &launched, !graph.uncertain);
                self.found.push(Detail {
                    place,
                    step: Some(step.clone()),
                    python: step.origin.python,
                    later,
                    lines,
                });
            }
        }
    }
}
