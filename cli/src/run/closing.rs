//! The few lines that end a run: where the trace is, and what went wrong in it.

use super::Recorded;
use crate::summary::{suspects, totals};
use crate::table::grouped;
use crate::terminal::Terminal;
use crate::traces;
use analysis::ending::Ending;
use analysis::notable::Notable;
use analysis::summary::Summary;
use analysis::verdict::{Blame, Fate, Kind, Verdict};
use analysis::{caveats, labels, ptx_errors};
use cuda_api::text::clipped;
use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use trace_format::read::{Error, Process, Runs, Trace};

/// The most unfinished calls that are listed.
const UNFINISHED: usize = 8;
/// Enough for a graph launch with its kernels and their arguments.
const CALL_LINES: usize = 70;
const LINE_CHARACTERS: usize = 400;

pub fn report(recorded: &Recorded, status: ExitStatus, terminal: &mut Terminal) {
    let ending = match status.signal() {
        Some(signal) => Ending::Signal(signal),
        None => Ending::ExitCode(status.code().unwrap_or(1)),
    };
    if let Ending::Signal(_) = ending {
        terminal.note(format_args!("the program {ending}"));
    }
    let out = recorded.out.display();
    let mut trace = match Trace::open(&recorded.out, Runs::Id(&recorded.run_id)) {
        Ok(trace) => trace,
        Err(Error::NoTrace(_) | Error::Io { .. }) => {
            return terminal.note(format_args!(
                "nothing was recorded: no process used the recorder, or none could write to {out}. \
                 If the program has its own way to libcuda.so.1, try --preload"
            ));
        }
        Err(error) => return terminal.note(format_args!("the trace cannot be read: {error}")),
    };
    terminal.name_kernels(&mut trace.processes);
    for process in &trace.processes {
        // The trace is whole without it, and the recorder has reported a full disk.
        _ = analysis::ending::Endings {
            own: Some(ending),
            program: Some(ending),
            ended_ns: None,
        }
        .write(&process.folder);
    }
    let mut summaries = traces::summarise(&trace, terminal);
    summaries
        .iter_mut()
        .for_each(|one| one.ending = Some(ending));
    let sum = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum::<u64>();
    let totals = totals(&summaries);
    let processes = match summaries.len() {
        1 => String::new(),
        count => format!(" from {count} processes"),
    };
    terminal.note(format_args!("the trace is in {out}: {totals}{processes}"));
    if let lost @ 1.. = sum(|one| one.lost) {
        terminal.note(format_args!("{} more could not be recorded", grouped(lost)));
    }
    let left_out: BTreeSet<_> = trace.processes.iter().flat_map(caveats::left_out).collect();
    for sentence in left_out {
        terminal.note(format_args!("the trace is {sentence}"));
    }
    let picks_functions = |one: &Summary| one.options.functions.is_some();
    if sum(|one| one.calls) == 0 && summaries.iter().any(picks_functions) {
        terminal.note("no call passed the filter. It sees the driver's real names, many of which end in _v2 or _ptsz, such as cuMemAlloc_v2");
    }
    super::kept::report(&trace, &recorded.out, terminal);
    super::injections::report(&summaries, terminal);
    verdict(&Verdict::of(&summaries), &trace.processes, ending, terminal);
}

fn verdict(verdict: &Verdict, processes: &[Process], ending: Ending, terminal: &mut Terminal) {
    let mut unfinished = 0;
    for trouble in &verdict.troubles {
        let Some((process, call)) = trouble.call else {
            continue;
        };
        let process = &processes[process];
        let name = (processes.len() > 1).then(|| labels::process(process));
        let place = name
            .as_ref()
            .map(|name| format!(" in {name}"))
            .unwrap_or_default();
        let label = match trouble.kind {
            Kind::FailedCall(Blame::Cause | Blame::ReportsFault) => {
                format!("first failed call{place}")
            }
            Kind::FailedCall(Blame::Routine) => {
                format!("first failed call{place} (working programs get this error too)")
            }
            Kind::Fault(fault) if fault.pinned => format!("{}{place} comes from", fault.status),
            Kind::Fault(fault) => {
                let mut lines = suspects(fault);
                lines[0].insert_str(0, &name.map(|name| name + ": ").unwrap_or_default());
                lines.iter().for_each(|line| terminal.note(line));
                continue;
            }
            // Threads of a program that ends well are often left waiting in a call.
            Kind::Unfinished(Fate::Ended | Fate::Unknown) if ending.is_failure() => {
                unfinished += 1;
                if unfinished > UNFINISHED {
                    continue;
                }
                format!("thread {}{place} was in", call.tid)
            }
            Kind::FailedCall(Blame::Innocent) | Kind::Unfinished(_) => continue,
            // Earlier lines have said this.
            Kind::OtherResults(_) | Kind::BadEnding(_) => continue,
        };
        print_call(&label, call, process, terminal);
    }
    if let more @ 1.. = unfinished.saturating_sub(UNFINISHED) {
        terminal.note(format_args!(
            "`cutape summary` lists {more} more unfinished calls"
        ));
    }
}

fn print_call(label: &str, call: &Notable, process: &Process, terminal: &mut Terminal) {
    let ptx_error = call
        .module
        .and_then(|number| first_ptx_error(process, number));
    let mut lines = call.lines.iter().take(CALL_LINES).chain(&ptx_error);
    if let Some(first) = lines.next() {
        terminal.note(format_args!("{label}: {}", clipped_call(first)));
    }
    lines.for_each(|line| terminal.note(clipped_detail(line)));
}

/// Shortens a call's arguments, and keeps its status.
fn clipped_call(line: &str) -> String {
    match line.rsplit_once(") -> ") {
        Some((call, status)) => format!("{}) -> {status}", clipped(call, LINE_CHARACTERS)),
        None => line.to_owned(),
    }
}

/// Shortens a kernel's name, and keeps its module and what follows.
fn clipped_detail(line: &str) -> String {
    match line.rsplit_once(" in module ") {
        Some((kernel, rest)) => format!(
            "{} in module {}",
            clipped(kernel, LINE_CHARACTERS),
            clipped(rest, LINE_CHARACTERS)
        ),
        None => clipped(line, 4 * LINE_CHARACTERS),
    }
}

/// The first error in a module's PTX, which is the likely reason why loading it failed.
fn first_ptx_error(process: &Process, number: u32) -> Option<String> {
    let image = process.image_path(process.catalog.modules.get(&number)?)?;
    let checked = ptx_errors::check_image(&image, &mut { usize::MAX })?;
    let error = checked.errors.first()?;
    let name = cuda_image::module_dump::file_name(number, error.member as _, "ptx");
    Some(format!(
        "    {name}:{}:{}: {} (`cutape ptx check` shows all)",
        error.line, error.column, error.message
    ))
}
