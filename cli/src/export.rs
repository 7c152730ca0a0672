//! `cutape export`: writes a trace's calls as a Parquet table.

use crate::table::grouped;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, output_file};
use anyhow::Result;
use std::path::PathBuf;

/// Write the calls as a Parquet table, for DuckDB, pandas, Polars or Spark
///
/// It has one row for each call, in time order, and the same typed columns for every trace. So the
/// files of many ranks or runs can be queried together.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The file to write, such as calls.parquet
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    out: PathBuf,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    output_file::spare_trace(&args.out, &args.trace.trace, &trace)?;
    traces::report_caveats(&trace, terminal);
    let progress = traces::progress(terminal);
    let calls = output_file::write_private(&args.out, |out| {
        call_table::write(&trace.processes, out, progress)
    })?;
    traces::report_damage(&trace, terminal);
    let (path, calls) = (args.out.display(), grouped(calls));
    terminal.note(format_args!("wrote {path}: {calls} calls"));
    Ok(Outcome::Clean)
}
