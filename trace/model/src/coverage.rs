//! Works out what a trace leaves out, and where a cut trace's allocations start from.

use crate::{Checkpoint, Concerns, Event, Model};
use cuda_api::{Call, FUNCTIONS, Function, Role};
use regex::Regex;
use trace_format::read::Process;

/// Why some calls that matter are not in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// A filter left them out.
    Filtered,
    /// They were made outside the windows of `--from-profiler`.
    Paused,
    /// The recorder could not write them.
    Lost,
    /// The trace is damaged.
    Damaged,
    /// `--keep` dropped them, and no checkpoint stands in for them.
    Cut,
    /// The program called a function that this release does not know.
    UnknownFunction,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Filtered => "a filter left out calls that matter",
            Self::Paused => "recording was paused for part of the run",
            Self::Lost => "some calls could not be recorded",
            Self::Damaged => "the trace is damaged",
            Self::Cut => {
                "older calls were dropped, and there is no checkpoint of their allocations"
            }
            Self::UnknownFunction => "the program calls functions that this cutape does not know",
        })
    }
}

/// For each kind of knowledge, the gap that puts it in doubt.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    /// Which allocation an address lies in.
    pub allocations: Option<Gap>,
    /// What a graph holds.
    pub graphs: Option<Gap>,
    /// Which handles are live.
    pub handles: Option<Gap>,
    /// All that ran on the GPU.
    pub work: Option<Gap>,
    /// Whether a filter left out functions that copy, or that put copies in graphs and run them.
    pub copies_filtered: bool,
    /// Calls that began before this time may be missing.
    pub calls_from_ns: u64,
    /// Allocations are known for calls that end at this time or later.
    pub model_from_ns: u64,
}

impl Coverage {
    /// Puts everything in doubt.
    pub fn doubt(&mut self, gap: Gap) {
        for known in [
            &mut self.allocations,
            &mut self.graphs,
            &mut self.handles,
            &mut self.work,
        ] {
            known.get_or_insert(gap);
        }
    }

    /// Takes in the damage met so far. Some shows only while calls are read.
    pub(crate) fn notice_damage(&mut self, process: &Process) {
        if !process.problems().is_empty() || process.catalog.has_damaged_original() {
            self.doubt(Gap::Damaged);
        }
    }
}

/// Has the catalog note any module or kernel that a call refers to and that it lacks.
#[inline]
pub(crate) fn look_up_names(event: &Event, call: Option<&Call>) {
    let (Some(call), catalog) = (call, &event.process.catalog) else {
        return;
    };
    if event.concerns.launches || event.concerns.graphs {
        for launch in call.kernels() {
            catalog.expect_kernel(launch.kernel);
        }
    }
    if event.concerns.loads
        && let Some(number) = call.module()
    {
        catalog.expect_module(number);
    }
}

pub(super) fn start(process: &Process) -> (Coverage, Model) {
    let options = &process.meta.options;
    let [only, skip] =
        [&options.functions, &options.skip_functions].map(|regex| regex.as_deref().map(Regex::new));
    let is_recorded = |function: &Function| {
        let answers = |filter: &Option<Result<Regex, _>>, wanted| match filter {
            Some(regex) => regex
                .as_ref()
                .is_ok_and(|regex| regex.is_match(function.name) == wanted),
            None => true,
        };
        answers(&only, true) && answers(&skip, false)
    };
    let gap_in = |matters: fn(&Function, &Concerns) -> bool| {
        let mut needed = FUNCTIONS
            .iter()
            .filter(|function| matters(function, Concerns::of(function)));
        (options.filters_functions() && !needed.all(is_recorded)).then_some(Gap::Filtered)
    };
    let kernels = options.filters_kernels().then_some(Gap::Filtered);
    let handles = gap_in(|function, _| !function.does(Role::Query));
    // Copies and launches can be captured, so they are among these.
    let graphs = gap_in(|_, concerns| concerns.graphs || concerns.captures);
    let mut coverage = Coverage {
        allocations: gap_in(|_, concerns| concerns.allocations),
        graphs: graphs.or(kernels),
        handles,
        work: (handles.or(kernels)).or(options.from_profiler.then_some(Gap::Paused)),
        copies_filtered: graphs.is_some(),
        calls_from_ns: 0,
        model_from_ns: 0,
    };
    if process.header.lost > 0 {
        coverage.doubt(Gap::Lost);
    }
    coverage.notice_damage(process);
    if !process.cut() {
        return (coverage, Model::default());
    }
    coverage.calls_from_ns = process.wall_ns(process.header.horizon);
    let Some(checkpoint) = Checkpoint::first_from(&process.folder, process.header.horizon) else {
        coverage.allocations.get_or_insert(Gap::Cut);
        return (coverage, Model::default());
    };
    coverage.model_from_ns = process.wall_ns(checkpoint.ticks).saturating_add(1);
    (
        coverage,
        checkpoint.into_model(|ticks| process.wall_ns(ticks)),
    )
}
