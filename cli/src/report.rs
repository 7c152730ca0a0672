//! `cutape report`: writes a trace as one HTML page.

use crate::sharing::SharingArgs;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, output_file};
use analysis::report;
use anyhow::Result;
use std::io::Write;
use std::path::PathBuf;
use trace_format::size;

/// Write one HTML page that says what went wrong, and works offline
///
/// It opens with the first real failure, unfinished calls and PTX errors. Below come memory, kernels,
/// modules, the findings of `check` and a searchable list of calls. It stays under 20 MB, and says
/// what it left out. Exits with 0 whenever the page was written.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The file to write, such as report.html
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    out: PathBuf,

    #[command(flatten)]
    sharing: SharingArgs,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.sharing.applied_to(args.trace.open(terminal)?);
    output_file::spare_trace(&args.out, &args.trace.trace, &trace)?;
    let progress = traces::progress(terminal);
    let page = output_file::write_private(&args.out, |out| {
        let page = report::make(&trace, progress);
        out.write_all(page.html.as_bytes()).map(|()| page)
    })?;
    traces::report_damage(&trace, terminal);
    let size = size::format(page.html.len() as u64);
    terminal.note(format_args!(
        "wrote {} ({size}): {}",
        args.out.display(),
        page.headline
    ));
    Ok(Outcome::Clean)
}
