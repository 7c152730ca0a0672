//! Finds misuse of the Driver API. Where a correct program could look the same, it stays silent.

mod addresses;
mod blocks;
mod doubts;
mod finding;
mod handles;
mod unwritten;

pub use finding::{AllocationRow, BlockRow, Finding, HistoryRow, Kind};

use crate::caveats::{self, Reason, Shortfall};
use crate::describe::Describer;
use addresses::Addresses;
use cuda_api::text::counted;
use cuda_api::{Call, FUNCTIONS, Role};
use cuda_types::CUresult;
use finding::{Findings, Problem};
use handles::Handles;
use std::collections::BTreeSet;
use trace_format::read::{Process, Trace, start_ns};
use trace_model::{Allocation, Concerns, Consumer, Event, Gap, MemoryKind, State, Visit};
use unwritten::Unwritten;

/// What was found in one process.
#[derive(Debug)]
pub struct Report {
    /// In time order, leaks last.
    pub findings: Vec<Finding>,
    /// How many more there was no room for.
    pub omitted: u64,
    /// The kinds that were not looked for, and why.
    pub withheld: Vec<(Kind, Gap)>,
    /// How many allocations were never freed.
    pub held: u64,
    /// Their size together.
    pub held_bytes: u64,
    /// Pointers that no allocation holds, but that may be right and have no fault against them.
    pub excused_pointers: u64,
    /// Both readings of each pointer that the trace leaves in doubt. Not escaped.
    pub ambiguous_pointers: Vec<String>,
    /// Whether only the calls after a checkpoint were checked.
    pub from_checkpoint: bool,
    /// The call of an unknown function at which checking stopped.
    pub stopped: Option<Shortfall>,
}

impl Report {
    /// For each gap in the trace, a sentence on the kinds that were not looked for.
    pub fn withheld_sentences(&self) -> impl Iterator<Item = String> {
        self.withheld
            .chunk_by(|one, other| one.1 == other.1)
            .map(|same_gap| {
                let kinds: Vec<_> = same_gap.iter().map(|(kind, _)| kind.name()).collect();
                let gap = same_gap[0].1;
                let extent = match gap {
                    Gap::UnknownFunction => "from then on these were",
                    _ => "these were",
                };
                format!("{gap}, so {extent} not checked: {}", kinds.join(", "))
            })
    }
}

/// Checks all calls. With `leaks`, memory that was never freed is a finding.
pub fn check(processes: &[Process], leaks: bool, progress: impl FnMut(f64) + Send) -> Vec<Report> {
    let origin_ns = start_ns(processes);
    let start = |process: &Process| Checker::new(process, origin_ns, leaks);
    crate::each_process::read(processes, progress, start, Checker::finish)
}

/// What kept [`check`] from doing its whole job on a trace, given its reports.
pub fn shortfalls(trace: &Trace, reports: &[Report]) -> Vec<Shortfall> {
    let mut all = caveats::shortfalls(trace);
    for (process, report) in trace.processes.iter().zip(reports) {
        all.extend(report.stopped.clone());
        // PTX that was loaded as text says which parameters are pointers.
        let catalog = &process.catalog;
        let used: BTreeSet<_> = catalog
            .kernels
            .values()
            .filter_map(|kernel| kernel.module)
            .collect();
        let mut seen = BTreeSet::new();
        let needed = (used.iter().filter_map(|number| catalog.modules.get(number)))
            .filter(|module| module.kind == "ptx" && !catalog.is_left_out(module))
            .filter(|module| seen.insert(&module.image));
        all.extend(needed.filter_map(|module| Shortfall::of_image(process, module)));
    }
    all
}

/// Checks the runs that were passed over, and names each process there that is not clean.
pub fn in_older_runs(
    trace: &Trace,
    leaks: bool,
    progress: impl FnMut(f64) + Send,
) -> Vec<Shortfall> {
    let older = trace.open_other_runs();
    let reports = check(&older.processes, leaks, progress);
    let with_findings =
        (older.processes.iter().zip(&reports)).filter(|(_, report)| !report.findings.is_empty());
    let mut all: Vec<_> = with_findings
        .map(|(process, report)| {
            let findings = counted(report.findings.len() as u64, "finding");
            let what = format!("this older run has {findings}; --all-runs lists them");
            Shortfall::about(process, Reason::OlderRun, what)
        })
        .collect();
    all.extend(
        shortfalls(&older, &reports)
            .into_iter()
            .map(Shortfall::in_older_run),
    );
    all
}

/// Makes the report on one process.
pub(crate) struct Checker {
    /// Set at the first call of a function that this release does not know. What was found until then stands.
    stopped: Option<Shortfall>,
    describer: Describer,
    addresses: Addresses,
    handles: Handles,
    unwritten: Unwritten,
    findings: Findings,
    leaks: bool,
    held: (u64, u64),
    /// Of a running process, other threads' latest calls may be missing after this time.
    until_ns: u64,
}

impl Consumer for Checker {
    #[inline]
    fn note(&mut self, note: &trace_format::note::Note, _: &Process, _: &State) {
        self.addresses.doubts.note(note);
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    /// A repeat says nothing new, unless it shows that more work is done.
    #[inline]
    fn skips_repeats(&self, _: usize, function: u16) -> bool {
        let function = FUNCTIONS.get(usize::from(function));
        function.is_some_and(|function| !Concerns::of(function).waits)
    }

    #[inline]
    fn wants_arguments(&self, event: &Event) -> bool {
        let is_news = !event.raw.repeat
            || (event.concerns.waits && !event.failed() && !self.addresses.doubts.is_empty());
        let is_exiting = event
            .status
            .is_some_and(|status| status.is(CUresult::CUDA_ERROR_DEINITIALIZED));
        is_news && !is_exiting && event.raw.at_ns <= self.until_ns
    }

    #[inline]
    fn before(&mut self, visit @ Visit { event, state, .. }: Visit) {
        match visit.call {
            Some(call) if self.wants_arguments(event) => self.add_call(event, call, state),
            None if event.function.is_none() => self.add_unknown(event),
            _ => {}
        }
    }

    #[inline]
    fn after(&mut self, visit @ Visit { event, state, .. }: Visit) {
        if let Some(made) = visit.made {
            self.unwritten.made(made);
        }
        let ends_context = |role: &Role| matches!(role, Role::EndContext | Role::ReleasePrimary(_));
        if event.concerns.allocations
            && visit
                .call
                .is_some_and(|call| call.function.roles.iter().any(ends_context))
            && self.wants_arguments(event)
            && self.stopped.is_none()
            && let Some(model) = state.model()
        {
            self.add_leaks(event.process, model.lost_with_context().to_vec());
        }
    }
}

impl Checker {
    pub fn new(process: &Process, origin_ns: u64, leaks: bool) -> Self {
        const SETTLING_NS: u64 = 200_000_000;
        let settled_ns = crate::ending::now_ns().saturating_sub(SETTLING_NS);
        Self {
            stopped: None,
            describer: Describer::default(),
            addresses: Addresses::new(process),
            handles: Handles::default(),
            unwritten: Unwritten::default(),
            findings: Findings::new(origin_ns),
            leaks,
            held: (0, 0),
            until_ns: if process.is_running() {
                settled_ns
            } else {
                u64::MAX
            },
        }
    }

    /// A function of a later release may allocate, free or write anything.
    #[cold]
    fn add_unknown(&mut self, event: &Event) {
        if self.stopped.is_none() {
            self.stopped = Shortfall::of_unknown_call(event.process, &event.name());
        }
    }

    fn add_call(&mut self, event: &Event, call: &Call, state: &State) {
        let mut problems = Vec::new();
        if self.stopped.is_none() {
            if event.raw.at_ns >= state.coverage.calls_from_ns {
                problems.extend(self.handles.add(event, call, state));
            }
            self.addresses.add(event, call, state, &mut self.describer);
            problems.append(&mut self.addresses.problems);
            if let Some(model) = state.model() {
                problems.extend(self.unwritten.add(event, call, state, model));
            }
        }
        for mut problem in problems {
            problem.python = event.raw.python;
            if let Some((address, innocence)) = problem.doubt {
                self.addresses.doubts.raise(problem, address, innocence);
            } else {
                let lines = || self.describer.describe(event, state);
                self.findings.add(
                    problem,
                    event.site(call),
                    Some(event.id()),
                    event.process,
                    lines,
                );
            }
        }
        (self.addresses.doubts).add(event, call, state, &mut self.findings);
    }

    fn add_leaks(&mut self, process: &Process, mut held: Vec<Allocation>) {
        // A graph frees its memory without a call.
        held.retain(|allocation| allocation.is_owned() && allocation.kind != MemoryKind::Graph);
        held.sort_by_key(|allocation| allocation.id);
        for allocation in held {
            self.held.0 += 1;
            self.held.1 = self.held.1.saturating_add(allocation.size.unwrap_or(0));
            if self.leaks {
                let message = format!("{} was never freed", crate::labels::allocation(&allocation));
                let mut leak = Problem::about(Kind::Leak, message, &allocation);
                leak.python = trace_format::python::StackId(allocation.stack);
                self.findings
                    .add(leak, allocation.made, None, process, Vec::new);
            }
        }
    }

    pub fn finish(mut self, process: &Process, state: &State) -> Report {
        let saw_the_end = self.until_ns == u64::MAX && self.stopped.is_none();
        if let Some(model) = state.model().filter(|_| saw_the_end) {
            self.add_leaks(process, model.live().cloned().collect());
        }
        let coverage = state.coverage;
        let gap = |kind| match kind {
            Kind::StaleHandle => coverage.handles,
            Kind::UninitializedRead => coverage.allocations.or(coverage.work),
            _ => coverage.allocations,
        };
        let (mut findings, omitted) = self.findings.finish();
        // Damage can show only after the calls that it puts in doubt.
        findings.retain(|finding| gap(finding.kind).is_none());
        let (held, held_bytes) = if coverage.allocations.is_none() {
            self.held
        } else {
            (0, 0)
        };
        let unknown = self.stopped.is_some().then_some(Gap::UnknownFunction);
        Report {
            stopped: self.stopped,
            omitted: if findings.is_empty() { 0 } else { omitted },
            findings,
            withheld: Kind::ALL
                .into_iter()
                .filter_map(|kind| Some((kind, gap(kind).or(unknown)?)))
                .collect(),
            held,
            held_bytes,
            excused_pointers: self.addresses.doubts.excused,
            ambiguous_pointers: match coverage.allocations {
                None => self.addresses.doubts.remarks(),
                Some(_) => Vec::new(),
            },
            from_checkpoint: coverage.model_from_ns > 0,
        }
    }
}
