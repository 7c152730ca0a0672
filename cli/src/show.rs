//! `cutape show`: prints a trace's calls.

use crate::Outcome;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::labels;
use analysis::listing::{self, Options, Palette};
use anyhow::Result;
use regex::Regex;
use trace_format::read::{Trace, is_trace, start_ns};
use trace_model::State;

/// Print a trace's calls in time order
///
/// A line has the seconds since recording began, the thread, the call, its status and its duration.
/// Python lines, ranges, kernels, modules and remarks follow it, indented.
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

    /// Only calls whose function, kernel, line or function in your Python code, or NVTX range matches
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,

    /// Print whole Python stacks, and not only the innermost line of your own code
    #[arg(long)]
    stacks: bool,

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
        stacks: args.stacks,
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
    if args.follow && is_trace(&args.trace.trace) {
        let full_names = terminal.full_names;
        let open = || {
            let mut trace = Trace::open(&args.trace.trace, args.trace.runs())?;
            if !full_names {
                cuda_api::names::shorten(&mut trace.processes);
            }
            anyhow::Ok(trace)
        };
        trace = listing::follow(open, start_ns(&trace.processes), &options, terminal)?;
    } else {
        listing::write(&trace.processes, &options, terminal)?;
    }
    traces::report_damage(&trace, terminal);
    Ok(Outcome::Clean)
}
