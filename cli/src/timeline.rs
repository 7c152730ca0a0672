//! `cutape timeline`: writes a trace for Perfetto.

use crate::table::grouped;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, output_file};
use analysis::timeline::{self, DETAILED_CALLS};
use anyhow::Result;
use std::path::PathBuf;

/// Write a timeline that Perfetto opens
///
/// It has each process's threads and streams, arrows from launches to kernels, and memory counters,
/// with all ranks on one clock. Kernels have durations if the trace is from `run --gpu-time`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The file to write, such as run.pftrace
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    out: PathBuf,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    output_file::spare_trace(&args.out, &args.trace.trace, &trace)?;
    traces::report_caveats(&trace, terminal);
    let progress = traces::progress(terminal);
    let contents = output_file::write_private(&args.out, |out| {
        timeline::write(&trace.processes, out, progress)
    })?;
    traces::report_damage(&trace, terminal);
    terminal.note(format_args!(
        "wrote {} for https://ui.perfetto.dev: {} calls, {} launches with GPU times",
        args.out.display(),
        grouped(contents.calls),
        grouped(contents.timed_launches)
    ));
    if contents.untimed > 0 {
        let count = grouped(contents.untimed);
        terminal.note(format_args!(
            "left out {count} repeated queries, which have no time"
        ));
    }
    if contents.calls > DETAILED_CALLS {
        let count = grouped(DETAILED_CALLS);
        terminal.note(format_args!(
            "after the first {count} calls, only failures have their arguments"
        ));
    }
    if contents.marked_launches > 0 && contents.timed_launches == 0 {
        terminal.note(
            "kernels are marked where they were queued; `cutape run --gpu-time` measures them",
        );
    }
    Ok(Outcome::Clean)
}
