//! `cutape bundle`: packs a trace into one file for a bug report.

use crate::sharing::SharingArgs;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, output_file, packed};
use analysis::verdict::Verdict;
use anyhow::Result;
use exchange::bundle::Contents;
use std::io::Write;
use std::path::PathBuf;
use trace_format::size;

/// Pack a trace into one compressed file for a bug report
///
/// Prints a Markdown summary to paste into the report, which ends with what the file holds. Every
/// command that reads a trace opens the file directly, and so does `tar --zstd`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The file to write, such as bug.tar.zst
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    out: PathBuf,

    /// Leave out code, buffer contents, kernel arguments, paths, and host and user names, and
    /// replace kernel names
    #[arg(long)]
    redact: bool,

    #[command(flatten)]
    sharing: SharingArgs,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let original = args.sharing.applied_to(args.trace.open(terminal)?);
    output_file::spare_trace(&args.out, &args.trace.trace, &original)?;
    let copy = args
        .redact
        .then(|| packed::redacted(&original, &args.trace.trace))
        .transpose()?;
    let trace = copy.as_ref().unwrap_or(&original);
    let contents = Contents::of(&trace.processes);
    let is_redacted = trace.processes.iter().all(|process| process.meta.redacted);
    let summaries = traces::summarise(trace, terminal);
    let verdict = Verdict::of(trace, &summaries);
    let name = args.out.file_name().unwrap_or_default().to_string_lossy();
    let summary = exchange::bundle::markdown(&summaries, (&verdict, &name), &contents, is_redacted);

    let bar = terminal.progress(
        "Packing",
        contents.members.iter().map(|member| member.bytes).sum(),
    );
    let bytes = output_file::write_private(&args.out, |file| {
        exchange::bundle::pack(&contents, &summary, &mut *file, |bytes| bar.inc(bytes))?;
        Ok(file.get_ref().metadata()?.len())
    })?;
    drop(bar);

    terminal.write_all(summary.as_bytes())?;
    traces::report_damage(&original, terminal);
    contents
        .missing
        .iter()
        .for_each(|what| terminal.warning(packed::with_sources(what)));
    let advice = if is_redacted {
        ""
    } else {
        "; --redact leaves out code, data and names"
    };
    terminal.note(format_args!(
        "wrote {} ({}){advice}",
        args.out.display(),
        size::format(bytes)
    ));
    Ok(Outcome::Clean)
}
