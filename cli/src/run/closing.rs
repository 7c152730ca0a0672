//! The few lines that end a run: where the trace is, and what went wrong in it.

use super::Recorded;
use crate::summary::{suspects, totals};
use crate::table::grouped;
use crate::terminal::Terminal;
use crate::traces;
use analysis::ending::Ending;
use analysis::labels;
use analysis::summary::{Notable, Summary};
use cuda_api::text::clipped;
use cuda_image::MemberKind;
use ptx_parser::Severity;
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
    let trace = match Trace::open(&recorded.out, Runs::Id(&recorded.run_id)) {
        Ok(trace) => trace,
        Err(Error::NoTrace(_) | Error::Io { .. }) => {
            return terminal.note(format_args!(
                "nothing was recorded: no process used the recorder, or none could write to {out}. \
                 If the program has its own way to libcuda.so.1, try --preload"
            ));
        }
        Err(error) => return terminal.note(format_args!("the trace cannot be read: {error}")),
    };
    for process in &trace.processes {
        // The trace is whole without it, and the recorder has reported a full disk.
        _ = ending.write(&process.folder);
    }
    let summaries = traces::summarise(&trace, terminal);
    let sum = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum::<u64>();
    let totals = totals(
        sum(|one| one.calls),
        sum(|one| one.launches),
        sum(|one| one.modules.len() as u64) as usize,
    );
    let processes = if summaries.len() > 1 {
        format!(" from {} processes", summaries.len())
    } else {
        String::new()
    };
    terminal.note(format_args!("the trace is in {out}: {totals}{processes}"));
    if let lost @ 1.. = sum(|one| one.lost) {
        terminal.note(format_args!("{} more could not be recorded", grouped(lost)));
    }
    let left_out: BTreeSet<_> = trace
        .processes
        .iter()
        .flat_map(analysis::caveats::left_out)
        .collect();
    for sentence in left_out {
        terminal.note(format_args!("the trace is {sentence}"));
    }
    let picks_functions = |one: &Summary| one.options.functions.is_some();
    if sum(|one| one.calls) == 0 && summaries.iter().any(picks_functions) {
        terminal.note("no call passed the filter. It sees the driver's real names, many of which end in _v2 or _ptsz, such as cuMemAlloc_v2");
    }
    super::kept::report(&trace, &recorded.out, terminal);
    super::injections::report(&summaries, terminal);

    let pairs = || summaries.iter().zip(&trace.processes);
    let place = |process: &Process| {
        if summaries.len() > 1 {
            format!(" in {}", labels::process(process))
        } else {
            String::new()
        }
    };
    let faults = pairs().filter_map(|(summary, process)| Some((summary.fault.as_ref()?, process)));
    let fault = faults.min_by_key(|(fault, _)| (!fault.pinned, fault.call.wall_ns));
    let guilty_ns = fault
        .filter(|(fault, _)| fault.pinned)
        .map(|(fault, _)| fault.call.wall_ns);
    let failures =
        pairs().filter_map(|(summary, process)| Some((summary.first_failure.as_ref()?, process)));
    match failures.min_by_key(|(call, _)| (call.routine, call.wall_ns)) {
        Some((call, _)) if call.routine && status.success() => {}
        // After a fault, innocent calls fail.
        Some((call, _))
            if guilty_ns.is_some_and(|guilty| call.routine || guilty <= call.wall_ns) => {}
        Some((call, process)) => {
            let routine = if call.routine {
                " (working programs get this error too)"
            } else {
                ""
            };
            print_call(
                &format!("first failed call{}{routine}", place(process)),
                call,
                process,
                terminal,
            );
        }
        None => {}
    }
    match fault {
        Some((fault, process)) if fault.pinned => {
            let label = format!("{}{} comes from", fault.status, place(process));
            print_call(&label, &fault.call, process, terminal);
        }
        Some((fault, process)) => {
            for (index, line) in suspects(fault).iter().enumerate() {
                match index {
                    0 if summaries.len() > 1 => {
                        terminal.note(format_args!("{}: {line}", labels::process(process)))
                    }
                    _ => terminal.note(line),
                }
            }
        }
        None => {}
    }
    // Threads of a program that ends well are often left waiting in a call.
    let unfinished = pairs().filter(|(summary, _)| !summary.running && !status.success());
    let unfinished: Vec<_> = unfinished
        .flat_map(|(summary, process)| summary.unfinished.iter().map(move |call| (call, process)))
        .collect();
    for (call, process) in unfinished.iter().take(UNFINISHED) {
        print_call(
            &format!("thread {}{} was in", call.tid, place(process)),
            call,
            process,
            terminal,
        );
    }
    if unfinished.len() > UNFINISHED {
        terminal.note(format_args!(
            "`cutape summary` lists {} more unfinished calls",
            unfinished.len() - UNFINISHED
        ));
    }
}

fn print_call(label: &str, call: &Notable, process: &Process, terminal: &mut Terminal) {
    let ptx_error = call
        .module
        .and_then(|number| first_ptx_error(process, number));
    for (index, line) in call
        .lines
        .iter()
        .take(CALL_LINES)
        .chain(&ptx_error)
        .enumerate()
    {
        let line = if index == 0 {
            format!("{label}: {}", clipped_call(line))
        } else {
            clipped_detail(line)
        };
        terminal.note(line);
    }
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
    let image = std::fs::read(process.image_path(process.catalog.modules.get(&number)?)?).ok()?;
    let members = cuda_image::members(&image).members;
    (1..)
        .zip(&members)
        .filter(|(_, member)| member.kind == MemberKind::Ptx)
        .find_map(|(index, member)| {
            let found = ptx_parser::check(&member.contents().ok()?);
            let error = found
                .iter()
                .find(|found| found.severity == Severity::Error)?;
            let name = cuda_image::module_dump::file_name(number, index, "ptx");
            Some(format!(
                "    {name}:{}:{}: {} (`cutape ptx check` shows all)",
                error.line, error.column, error.message
            ))
        })
}
