//! `cutape bundle`: packs a trace into one file for a bug report.

use crate::sharing::SharingArgs;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, output_file, packed};
use analysis::verdict::Verdict;
use anyhow::{Context, Result};
use cuda_api::text::counted;
use exchange::bundle::{Contents, Format};
use std::io::{self, Write};
use std::path::PathBuf;
use trace_format::size;

/// Pack a trace into one compressed file for a bug report
///
/// Prints a Markdown summary to paste into the report, which ends with what the file holds. Every
/// command that reads a trace opens the file directly.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The file to write: bug.zip or bug.tgz, which GitHub takes, or bug.tar.zst
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    out: PathBuf,

    /// Leave out the least relevant images until the file fits this size [default: 24 MB for .zip
    /// and .tgz, otherwise no limit]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_size: Option<u64>,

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
    let mut contents = Contents::of(&trace.processes);
    let is_redacted = trace.processes.iter().all(|process| process.meta.redacted);
    let summaries = traces::summarise(trace, terminal);
    let mut verdict = Verdict::of(trace, &summaries);
    verdict.weigh_older_runs(&original, traces::progress(terminal));
    if original.other_runs > 0 {
        let runs = counted(original.other_runs as u64, "older run");
        (verdict.notes).push(format!(
            "The bundle leaves out {runs} of the folder. `cutape bundle --all-runs` packs all."
        ));
    }
    let name = args.out.file_name().unwrap_or_default().to_string_lossy();
    let describe = |contents: &Contents| {
        exchange::bundle::markdown(&summaries, (&verdict, &name), contents, is_redacted)
    };

    let format = Format::of(&args.out);
    let limit = args.max_size.or(format.default_limit());
    if let Some(limit) = limit {
        let summary_bytes = describe(&contents).len() as u64;
        (contents.fit(
            (&trace.processes, &summaries, &verdict),
            format,
            summary_bytes,
            limit,
        ))
        .with_context(|| format!("cannot write {}", args.out.display()))?;
    }
    let summary = describe(&contents);
    let bar = terminal.progress(
        "Packing",
        contents.members.iter().map(|member| member.bytes).sum(),
    );
    let bytes = output_file::write_private(&args.out, |file| {
        format.write(&contents, &summary, file, |bytes| bar.inc(bytes))?;
        file.flush()?;
        match file.get_ref().metadata()?.len() {
            bytes if limit.is_none_or(|limit| bytes <= limit) => Ok(bytes),
            _ => Err(io::Error::other(
                "it came out just over --max-size; give a larger size, or a smaller one to leave out more images",
            )),
        }
    })?;
    drop(bar);

    terminal.write_all(summary.as_bytes())?;
    traces::report_damage(&original, terminal);
    contents
        .missing
        .iter()
        .for_each(|what| terminal.warning(packed::with_sources(what)));
    if !contents.left_out.is_empty() {
        let files = counted(contents.left_out.len() as u64, "file");
        terminal.note(format_args!(
            "left out {files} to fit the size limit; a .tar.zst holds all"
        ));
    }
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
