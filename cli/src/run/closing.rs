//! The few lines that end a run: where the trace is, and what went wrong in it.

use super::Recorded;
use crate::summary::totals;
use crate::table::grouped;
use crate::terminal::Terminal;
use crate::{traces, why};
use analysis::caveats;
use analysis::ending::Ending;
use analysis::summary::Summary;
use analysis::verdict::{Audience, Kind, Verdict};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitStatus;
use trace_format::read::{Error, Process, Runs, Trace};
use trace_format::size;

/// Reading this much takes a few seconds. Reading a day's training would take many minutes.
const READ_ANYWAY_BYTES: u64 = 1 << 30;

pub fn report(
    recorded: &Recorded,
    program: &[OsString],
    status: ExitStatus,
    terminal: &mut Terminal,
) {
    let ending = Ending::from(status);
    let out = recorded.out.display();
    let mut trace = match Trace::open(&recorded.out, Runs::Id(&recorded.run_id)) {
        Ok(trace) => trace,
        Err(Error::NoTrace(_) | Error::Io { .. }) => {
            if let Ending::Signal(_) = ending {
                terminal.note(format_args!("the program {ending}"));
            }
            return terminal.note(recorded.why_empty());
        }
        Err(error) => return terminal.note(format_args!("the trace cannot be read: {error}")),
    };
    terminal.name_kernels(&mut trace.processes);
    let size = unread_size(&trace, ending);
    let summaries = match size {
        Some(_) => Vec::new(),
        None => traces::summarise(&trace, terminal),
    };
    let totals = size.map_or_else(
        || totals(&summaries),
        |size| format!("{} of calls", size::format(size)),
    );
    let processes = match trace.processes.len() {
        1 => String::new(),
        count => format!(" from {count} processes"),
    };
    terminal.note(format_args!("the trace is in {out}: {totals}{processes}"));
    if let Some(note) = recorded.left_running() {
        terminal.note(note);
    }
    if let lost @ 1.. = trace.processes.iter().map(|one| one.header.lost).sum() {
        terminal.note(format_args!("{} more could not be recorded", grouped(lost)));
    }
    let left_out: BTreeSet<_> = trace.processes.iter().flat_map(caveats::left_out).collect();
    for sentence in left_out {
        terminal.note(format_args!("the trace is {sentence}"));
    }
    let picks_functions = |one: &Summary| one.options.functions.is_some();
    if summaries.iter().all(|one| one.calls == 0) && summaries.iter().any(picks_functions) {
        terminal.note("no call passed the filter. It sees the driver's real names, many of which end in _v2 or _ptsz, such as cuMemAlloc_v2");
    }
    super::kept::report(&trace, &recorded.out, terminal);
    let typed_trace = why::trace_words(&recorded.out, false);
    if size.is_some() {
        let why = audience(&typed_trace, &[]).reading("why", &[""; 0]);
        return terminal.note(format_args!(
            "the program {ending}, so this long trace was not read; `{why}` says whether anything went wrong"
        ));
    }
    super::injections::report(&summaries, terminal);
    verdict(
        &Verdict::of(&trace, &summaries),
        &typed_trace,
        program,
        terminal,
    );
}

/// The size of the calls, if nothing suggests that they are worth a long wait.
fn unread_size(trace: &Trace, ending: Ending) -> Option<u64> {
    let is_wanted = |process: &Process| {
        let options = &process.meta.options;
        Ending::read(&process.folder).is_some_and(|own| own.is_failure())
            || process.marks().is_some_and(|marks| marks.are_after_fault())
            || is_dumped(process)
            || options.checksums.is_some()
            || options.inject.is_some()
    };
    let size = trace.processes.iter().map(Process::calls_bytes).sum();
    let is_long = size > READ_ANYWAY_BYTES;
    (is_long && !ending.is_failure() && !trace.processes.iter().any(is_wanted)).then_some(size)
}

fn is_dumped(process: &Process) -> bool {
    process.folder.join(trace_format::core_dump::FILE).exists()
}

/// Whether the driver wrote a core dump of some process.
pub fn has_core_dump(recorded: &Recorded) -> bool {
    let trace = Trace::open(&recorded.out, Runs::Id(&recorded.run_id));
    trace.is_ok_and(|trace| trace.processes.iter().any(is_dumped))
}

fn audience<'a>(trace: &'a [String], program: &'a [String]) -> Audience<'a> {
    Audience {
        trace,
        program,
        all: false,
    }
}

fn verdict(verdict: &Verdict, trace: &[String], program: &[OsString], terminal: &mut Terminal) {
    let words = program.iter().map(|word| Some(word.to_str()?.to_owned()));
    // Arguments may be secrets, and these lines go into a job's log unasked.
    let may_show = |words: &Vec<String>| {
        std::io::stderr().is_terminal() || exchange::sharing::name_and_script(words) == *words
    };
    let shown = (words.collect::<Option<_>>().filter(may_show)).unwrap_or_default();
    let audience = audience(trace, &shown);
    // A run that went well ends quietly.
    let lines = match verdict.kind {
        Kind::Ok => verdict.survived_lines(false),
        _ => verdict
            .lines(&audience)
            .into_iter()
            .map(|line| line.text)
            .collect(),
    };
    lines.iter().for_each(|line| terminal.note(line));
}
