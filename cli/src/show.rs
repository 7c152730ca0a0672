//! `cutape show`: prints a trace's calls.

use crate::Outcome;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::listing::{Handover, Listing, Options, Palette};
use analysis::state::State;
use analysis::{Event, ending, labels};
use anyhow::Result;
use regex::Regex;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;
use trace_format::read::{Calls, Position, Process, Trace, is_trace, start_ns};

const BATCH_BYTES: usize = 64 << 10;
const POLL: Duration = Duration::from_millis(200);

/// Print a trace's calls in time order
///
/// A line has the seconds since recording began, the thread, the call, its status and its duration.
/// Kernels, modules and remarks follow it, indented.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// Print one JSON object a call
    #[arg(long)]
    json: bool,

    /// Only calls that returned an error
    #[arg(long)]
    failed: bool,

    /// Only calls whose function or kernel matches
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,

    /// Go on printing new calls until the program ends
    #[arg(long)]
    follow: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let Styles {
        name, faint, bad, ..
    } = terminal.styles;
    let mut options = Options {
        json: args.json,
        failed: args.failed,
        only: args.only,
        palette: Palette::new(name, faint, bad),
        bare: false,
    };
    let mut trace = args.trace.open(terminal)?;
    options.bare = trace.processes.iter().all(|process| process.meta.from_log);
    traces::report_caveats(&trace, terminal);
    for process in &trace.processes {
        if let Some(gap) = State::new(process).coverage.allocations {
            terminal.note(format_args!(
                "{}: {gap}, so pointers are not traced to allocations",
                labels::process(process)
            ));
        }
    }
    // A bundle or a log was read once, and does not grow.
    match args.follow && is_trace(&args.trace.trace) {
        true => trace = follow(&args.trace, start_ns(&trace.processes), &options, terminal)?,
        false => print(&trace.processes, &options, terminal)?,
    }
    traces::report_damage(&trace, terminal);
    Ok(Outcome::Clean)
}

pub fn print(processes: &[Process], options: &Options, out: &mut impl Write) -> io::Result<()> {
    let mut listing = Listing::new(processes, start_ns(processes), options);
    print_calls(
        processes,
        Calls::new(processes),
        &mut listing,
        |_| true,
        out,
    )
}

fn print_calls(
    processes: &[Process],
    mut calls: Calls,
    listing: &mut Listing,
    mut is_due: impl FnMut(&Event) -> bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut lines = Vec::with_capacity(2 * BATCH_BYTES);
    while let Some(raw) = calls.next_call() {
        let event = Event::new(processes, raw);
        if is_due(&event) {
            listing.add(&event, &mut lines);
        }
        if lines.len() >= BATCH_BYTES {
            out.write_all(&lines)?;
            lines.clear();
        }
    }
    out.write_all(&lines)
}

fn may_grow(process: &Process) -> bool {
    process.is_running() || ending::is_unknown(process)
}

/// Reads the trace again and again, and returns it as it was at the end.
fn follow(
    source: &TraceArgs,
    origin_ns: u64,
    options: &Options,
    terminal: &mut Terminal,
) -> Result<Trace> {
    let mut position = Position::new();
    let mut handover = Handover::default();
    let mut ended = false;
    loop {
        let trace = Trace::open(&source.trace, source.runs())?;
        let growing: Vec<_> = trace.processes.iter().map(may_grow).collect();
        // A process may have written more between the opening and its end, so look once more.
        let last_round = ended && !growing.contains(&true);
        ended = !growing.contains(&true);

        let (mut waiting, mut reached) = (HashSet::new(), HashMap::new());
        let is_due = |event: &Event| {
            let thread = (event.raw.process, event.raw.thread);
            if !last_round && !is_settled(event) {
                waiting.insert(thread);
            }
            let due = !waiting.contains(&thread);
            reached.extend(due.then_some((thread, event.raw.number)));
            due
        };
        let mut listing = Listing::resume(&trace.processes, origin_ns, options, handover);
        print_calls(
            &trace.processes,
            Calls::after(&trace.processes, &position),
            &mut listing,
            is_due,
            terminal,
        )?;
        handover = listing.hand_over();
        terminal.flush()?;
        if last_round {
            return Ok(trace);
        }
        let named = |((process, thread), number): ((usize, u32), u64)| {
            ((trace.processes[process].name.clone(), thread), number)
        };
        position.extend(reached.into_iter().map(named));
        if !ended {
            std::thread::sleep(POLL);
        }
    }
}

/// Whether a call has returned, and what it names was in the catalog when that was read.
fn is_settled(event: &Event) -> bool {
    let catalog = &event.process.catalog;
    let is_named = |call: cuda_api::Call| {
        call.kernels()
            .all(|launch| catalog.kernels.contains_key(&launch.kernel))
            && call
                .module()
                .is_none_or(|number| catalog.modules.contains_key(&number))
    };
    !event.is_unfinished() && (!catalog.warnings.is_empty() || event.call().is_none_or(is_named))
}
