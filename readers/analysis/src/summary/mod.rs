//! Counts what each process did, and keeps the calls that a user looks for first.

pub(crate) mod code_handles;
pub(crate) mod collectives;
pub(crate) mod failure;
mod failures;
mod function_row;
pub(crate) mod holders;
mod libraries;
mod places;
mod rows;

pub use function_row::FunctionRow;
pub use holders::{BlockFigures, Held, Holder, Holding, Shortage};
pub use libraries::{LibraryRow, OperationRow};
pub use places::{Activity, LineRow, RangeRow};
pub use rows::{ErrorRow, KernelRow, ModuleRow, SideBySide, Summary};

use crate::by_kernel::ByKernel;
use crate::core_fault::CoreFault;
use crate::describe::Describer;
use crate::ending::{self, Endings};
use crate::fault::FaultWatch;
use crate::notable::Notable;
use crate::traffic::Traffic;
use crate::{gpu_times::GpuTally, stacks};
use cuda_api::{Call, FUNCTION_COUNT, FUNCTIONS, Function, Launched, Role, Status};
use failures::FailureWatch;
use foldhash::HashMap;
use places::Places;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use trace_format::catalog::Outcome;
use trace_format::read::Process;
use trace_model::{Concerns, Consumer, Event, State, Visit, is_routine};

/// The most unfinished calls that are kept for a process.
const MAX_UNFINISHED: usize = 1024;

/// Reads all calls. `progress` is told now and then what share is done.
pub fn summarise(processes: &[Process], progress: impl FnMut(f64) + Send) -> Vec<Summary> {
    crate::each_process::read(processes, progress, |_| Tally::new(), Tally::finish)
}

/// Makes the summary of one process.
#[derive(Default)]
pub(crate) struct Tally {
    /// By function id, and as yet without names.
    known: Vec<FunctionRow>,
    unknown: BTreeMap<String, FunctionRow>,
    /// By function id.
    is_plain_query: Vec<bool>,
    /// By function id, status, and whether it was injected.
    errors: BTreeMap<(u16, Status, bool), u64>,
    /// Those of libraries, by function, status, and whether they are routine and injected.
    library_errors: BTreeMap<(String, String, bool, bool), u64>,
    libraries: libraries::LibraryTally,
    collectives: collectives::Collectives,
    launches: ByKernel<u64>,
    launches_of_no_kernel: u64,
    launches_by_stack: HashMap<u32, u64>,
    places: Places,
    loads: BTreeMap<u32, Status>,
    threads: HashSet<u32>,
    last_thread: Option<u32>,
    last_ns: u64,
    first_failure: Option<Notable>,
    first_difference: Option<Notable>,
    unfinished: Vec<Notable>,
    describer: Describer,
    traffic: Traffic,
    gpu: GpuTally,
    faults: FaultWatch,
    failures: FailureWatch,
}

impl Consumer for Tally {
    const GLANCES_AT_LAUNCHES: bool = true;

    #[inline]
    fn note(&mut self, note: &trace_format::note::Note, process: &Process, state: &State) {
        self.faults.note(note);
        self.failures.holders.note(note, process, state);
        self.places.add_note(note, state);
        if state.windows.is_paused {
            self.failures.add_pause();
        }
    }

    fn skips_polls(&self, event: &Event) -> bool {
        event.function.is_some()
    }

    fn count_polls(&mut self, event: &Event, count: u64) {
        let Some((function, status)) = event.function.zip(event.status) else {
            return;
        };
        let row = &mut self.known[usize::from(function.id)];
        row.calls += count;
        if event.failed() {
            row.failed += count;
            *self.errors.entry((function.id, status, false)).or_default() += count;
        }
    }

    /// A query that may tell that launches have run is not skipped.
    #[inline(always)]
    fn skips_repeats(&self, _: usize, function: u16) -> bool {
        self.is_plain_query.get(usize::from(function)) == Some(&true)
    }

    #[inline(always)]
    fn count_skipped(&mut self, _: usize, function: u16) {
        self.known[usize::from(function)].calls += 1;
    }

    #[inline]
    fn wants_arguments(&self, event: &Event) -> bool {
        let concerns = event.concerns;
        concerns.launches
            || concerns.transfers
            || concerns.loads
            || self.failures.wants_arguments(event)
            || (self.faults.follows(concerns) && !event.failed())
    }

    #[inline]
    fn before(&mut self, visit: Visit) {
        let Visit { event, state, .. } = visit;
        let row = match event.function {
            Some(function) => &mut self.known[usize::from(function.id)],
            None => {
                let own = state.libraries.own(event).map(|own| &**own);
                own.inspect(|own| self.collectives.add(event, own));
                match self.libraries.add_call(event, own) {
                    Some(row) => row,
                    None => self.unknown.entry(event.name().into_owned()).or_default(),
                }
            }
        };
        row.add(event);
        self.add_to_span(event);
        if event.status != Some(Status::SUCCESS) || !event.raw.remarks.is_empty() {
            self.add_unusual(event, state);
        }
        if !event.failed() && !event.is_unfinished() {
            self.failures.add_success(event, visit.call, state);
        }
        if let Some(call) = visit.call {
            self.add_call(event, call, state);
        }
    }

    #[inline(always)]
    fn launched(&mut self, event: &Event, launch: Launched, state: &State) {
        if let Some(function) = event.function {
            self.known[usize::from(function.id)].add(event);
        }
        self.add_to_span(event);
        self.failures.add_launch(event, state);
        self.faults.add_launched(event, launch, state);
        self.gpu.add_launch();
        *self.launches.entry(launch.kernel) += 1;
        self.after(Visit {
            event,
            call: None,
            state,
            made: None,
        });
    }

    #[inline(always)]
    fn after(&mut self, visit: Visit) {
        let Visit { event, state, .. } = visit;
        self.places.add_call(visit, &mut self.describer);
        if event.launches()
            && let Some(parent) = state.libraries.parent(event)
        {
            let time = event.aside(|event| self.describer.gpu_time(event));
            let gpu_ns = time.map(|time| time.duration_ns);
            self.libraries.add_launch(parent, gpu_ns);
        }
        if let Some((made, stack)) = visit.made.zip(visit.event.raw.stack) {
            self.failures.holders.note_stack(made, stack);
        }
    }
}

impl Tally {
    pub fn new() -> Self {
        let is_plain =
            |function: &Function| function.does(Role::Query) && !Concerns::of(function).waits;
        Self {
            known: vec![FunctionRow::default(); FUNCTION_COUNT],
            is_plain_query: FUNCTIONS.iter().map(is_plain).collect(),
            failures: FailureWatch::new(),
            ..Self::default()
        }
    }

    #[inline(always)]
    fn add_to_span(&mut self, event: &Event) {
        self.last_ns = self.last_ns.max(event.end_ns());
        if self.last_thread != Some(event.raw.thread) {
            self.last_thread = Some(event.raw.thread);
            self.threads.insert(event.raw.thread);
        }
    }

    #[inline(never)]
    fn add_unusual(&mut self, event: &Event, state: &State) {
        let mut notable = || Notable::of(event, state, &mut self.describer);
        if event.is_unfinished() && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push(notable());
        }
        if event.failed() {
            match event.function.zip(event.status) {
                Some((function, status)) => {
                    let error = (function.id, status, event.is_injected());
                    *self.errors.entry(error).or_default() += 1;
                }
                None => {
                    let status = event.status_name().unwrap_or_default().into_owned();
                    let error = (
                        event.name().into_owned(),
                        status,
                        event.failed_routinely(),
                        event.is_injected(),
                    );
                    *self.library_errors.entry(error).or_default() += 1;
                }
            }
            let first = &mut self.first_failure;
            if (first.as_ref()).is_none_or(|first| first.routine && !event.failed_routinely()) {
                *first = Some(notable());
            }
        }
        if self.first_difference.is_none() && event.differs_side_by_side() {
            self.first_difference = Some(notable());
        }
        self.faults.notice(event, state, &mut self.describer);
        // After a fault, innocent calls fail.
        if event.failed() && !self.faults.has_seen_a_fault() {
            (self.failures).add_failure(event, state, &mut self.describer);
        } else if event.shows_fault() {
            self.failures.blame_inner_call(event, state);
        }
    }

    #[inline]
    fn add_call(&mut self, event: &Event, call: &Call, state: &State) {
        let concerns = event.concerns;
        self.faults.add(event, call, state);
        let runs = || !event.failed() && !state.is_captured(event, call);
        if let Some(stack) = (event.raw.stack).filter(|_| event.launches()) {
            *self.launches_by_stack.entry(stack).or_default() += 1;
        }
        if concerns.loads {
            self.loads.extend(call.module().zip(event.status));
        } else if concerns.transfers && runs() {
            self.traffic.add_copies(call, state);
        } else if concerns.launches_graph {
            if runs() {
                self.traffic
                    .add_graph_launch(state.launched_graph(call), state);
                self.gpu
                    .add_graph(&self.describer.node_times(event, call, state));
            }
        } else if event.launches() {
            if runs() {
                self.gpu.add_launch();
            }
            let mut kernels = call.kernels().peekable();
            self.launches_of_no_kernel += u64::from(kernels.peek().is_none());
            kernels.for_each(|launch| *self.launches.entry(launch.kernel) += 1);
        }
    }

    pub fn finish(mut self, process: &Process, state: &State) -> Summary {
        let mut memory = self.traffic.finish(state);
        memory.holding = self.failures.holders.finish(process, state);
        let known = FUNCTIONS
            .iter()
            .map(|function| function.name.to_owned())
            .zip(self.known);
        let (of_libraries, libraries, operations) = self.libraries.finish(&self.unknown);
        let rows = known
            .chain(of_libraries)
            .chain(self.unknown)
            .filter(|(_, row)| row.calls > 0);
        let mut functions: Vec<_> = rows
            .map(|(name, row)| FunctionRow { name, ..row })
            .collect();
        functions.sort_by_key(|row| Reverse((row.total_ns, row.calls)));

        let error = |((id, status, injected), calls): ((u16, Status, bool), u64)| {
            let function = &FUNCTIONS[usize::from(id)];
            ErrorRow {
                function: function.name.to_owned(),
                status: status.to_string(),
                calls,
                routine: !injected && is_routine(function, status),
                injected,
            }
        };
        let mut errors: Vec<_> = self.errors.into_iter().map(error).collect();
        let of_library = |((function, status, routine, injected), calls)| ErrorRow {
            function,
            status,
            calls,
            routine,
            injected,
        };
        errors.extend(self.library_errors.into_iter().map(of_library));
        errors.sort_by_key(|row| (row.routine, Reverse(row.calls)));

        let (meta, catalog) = (process.meta.clone(), &process.catalog);
        let (gpu, gpu_totals) = self.gpu.finish(process);
        let mut kernels: Vec<_> = (catalog.kernels.values())
            .map(|kernel| KernelRow {
                id: kernel.id,
                name: kernel.name.clone(),
                demangled: cuda_api::names::shown(kernel),
                module: kernel.module,
                registers: kernel.registers,
                gpu: gpu.get(&kernel.id).copied(),
                launches: *self.launches.entry(kernel.id),
                graph_launches: *self.traffic.graph_kernels.get(&kernel.id).unwrap_or(&0),
            })
            .collect();
        kernels.sort_by_key(KernelRow::order);
        let modules = catalog.modules.values().map(|module| ModuleRow {
            number: module.number,
            kind: module.kind.clone(),
            bytes: module.bytes,
            status: self.loads.get(&module.number).map(Status::to_string),
            problem: module.problem.clone(),
        });

        let count = |outcome| catalog.inspected.get(&outcome).copied().unwrap_or(0);
        let differed = count(Outcome::Differed);
        let compared = differed + count(Outcome::Agreed);
        let endings = Endings::read(&process.folder);
        let (lines, ranges) = self.places.finish(process);
        let dumped = CoreFault::of(process, state);
        let dumped = dumped.map(|core| (core, self.faults.unmarked(process, state)));
        let (mut fault, mut in_flight) = self.faults.finish(process, state);
        let suspects = (fault.as_mut()).map_or(&mut in_flight, |fault| &mut fault.suspects);
        let core = dumped.map(|(core, unmarked)| core.joined(process, suspects, unmarked));

        Summary {
            ending: endings.own,
            endings,
            side_by_side: (compared > 0).then_some(SideBySide {
                compared,
                differed,
                first: self.first_difference,
            }),
            process: process.name.clone(),
            pid: meta.pid,
            host: meta.host,
            rank: meta.rank,
            command_line: meta.command_line,
            driver: meta.driver,
            devices: meta.devices,
            running: process.is_running(),
            end_unknown: ending::is_unknown(process),
            filtered: meta.options.filtered(),
            windows: state.windows,
            options: meta.options,
            cut: process.cut(),
            lost: process.header.lost,
            warnings: catalog.warnings.clone(),
            threads: self.threads.len(),
            calls: functions.iter().map(|row| row.calls).sum(),
            failed: functions.iter().map(|row| row.failed).sum(),
            launches: self.launches.values().sum::<u64>() + self.launches_of_no_kernel,
            graph_launches: self.traffic.graph_launches,
            graph_kernel_launches: self.traffic.graph_kernels.values().sum(),
            memory,
            fault,
            in_flight,
            core,
            course: self.failures.finish(process, state, &mut self.describer),
            span_ns: self.last_ns.saturating_sub(process.header.start.wall_ns),
            functions,
            errors,
            kernels,
            gpu: gpu_totals,
            callers: stacks::callers(catalog, &self.launches_by_stack),
            lines,
            ranges,
            libraries,
            operations,
            collectives: self.collectives,
            modules: modules.collect(),
            first_failure: self.first_failure,
            unfinished: self.unfinished,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use trace_format::read::{Runs, Trace};

    #[test]
    fn glancing_at_launches_changes_no_summary() {
        for sample in [
            "trace-v1",
            "trace-v1-changes",
            "trace-v1-options",
            "trace-v2-libraries",
        ] {
            let path = format!(
                "{}/../../tests/samples/{sample}",
                env!("CARGO_MANIFEST_DIR")
            );
            let processes = &Trace::open(path.as_ref(), Runs::All).unwrap().processes;
            // A `Vec` of consumers has each launch decoded.
            let mut tallies = Vec::from_iter(processes.iter().map(|_| Tally::new()));
            let states = trace_model::read(processes, &mut tallies, |_| {});
            let decoded = trace_model::results(tallies, processes, &states, Tally::finish);
            let glanced = summarise(processes, |_| {});
            assert_eq!(
                serde_json::json!(glanced),
                serde_json::json!(decoded),
                "{sample}"
            );
        }
    }
}
