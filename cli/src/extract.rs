//! `cutape extract`: writes the GPU code in an input into a folder.

mod trace;

use crate::Outcome;
use crate::inputs::{Image, Input};
use crate::terminal::{Styles, Terminal};
use crate::traces::TraceArgs;
use anyhow::{Context, Result, bail};
use cuda_api::text::{counted, escape};
use cuda_image::ImageKind;
use cuda_image::module_dump::{MemberFile, Problem, Written};
use indicatif::HumanBytes;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Write the PTX, cubins and LTO IR in a trace or binary into a folder
///
/// Files are named module_NNNN_MM.{ptx,elf,ltoir,bin}: NNNN counts a trace's modules or a binary's
/// fatbins, and MM their members, both from 1. A trace also gives its log.txt.
/// PTX with errors gets a .log beside it. Anything broken is kept raw as .bin, and
/// the exit code is then 1. No file is overwritten.
#[derive(clap::Args)]
pub struct Args {
    /// A trace, fatbin, cubin, executable, shared object, object file or archive
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    input: PathBuf,

    /// The folder to write into; made if missing
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    out: PathBuf,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    if args.input.is_dir() || crate::packed::is_bundle(&args.input) {
        let trace = TraceArgs {
            trace: args.input,
            all_runs: false,
        }
        .open(terminal)?;
        return trace::extract(&trace, &args.out, terminal);
    }
    let input = Input::named(&args.input)?;
    let image = input.load()?;
    let name = &input.name;
    if !is_known_format(&image) {
        bail!(
            "{name} holds no CUDA code: it is {}",
            cuda_image::Error::UnknownFormat
        );
    }
    let split = cuda_image::split(image.bytes());
    if split.images.is_empty()
        && let Some(problem) = split.problems.first()
    {
        bail!("cannot read {name}: {problem}");
    }

    // Nothing is printed until all is written, so that `| head` cannot cut the work short.
    let mut modules = Vec::new();
    if !split.images.is_empty() {
        make_folder(&args.out)?;
        let total = split.images.iter().map(|image| image.len() as u64).sum();
        let progress = terminal.progress("Extracting", total);
        for (number, image) in (1..).zip(split.images) {
            modules.push(cuda_image::module_dump::write(&args.out, number, image));
            progress.inc(image.len() as u64);
        }
    }
    for problem in &split.problems {
        terminal.warning(format_args!("{name}: {problem}"));
    }
    Ok(match report(name, &args.out, &modules, terminal)? {
        Outcome::Clean if !split.problems.is_empty() => Outcome::Findings,
        outcome => outcome,
    })
}

/// The driver takes any text for PTX, but a user who names a script or a log has made a mistake.
fn is_known_format(image: &Image) -> bool {
    let has_version = || {
        let mut lines = image.bytes().split(|&byte| byte == b'\n');
        lines.any(|line| line.trim_ascii_start().starts_with(b".version"))
    };
    match cuda_image::classify(image.bytes()) {
        ImageKind::Ptx => image.is_named_ptx() || has_version(),
        kind => kind != ImageKind::Unknown,
    }
}

fn make_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Lists the files of `modules` on stdout and their problems on stderr.
fn report(
    input: &str,
    out: &Path,
    modules: &[Written],
    terminal: &mut Terminal,
) -> Result<Outcome> {
    let listed = list(out, modules, terminal);
    let mut unwritten = Vec::new();
    let mut outcome = Outcome::Clean;
    for problem in modules.iter().flat_map(|module| &module.problems) {
        if let Problem::Broken { .. } = problem {
            terminal.warning(format_args!("{input}: {problem}"));
            outcome = Outcome::Findings;
        } else {
            unwritten.push(problem);
        }
    }
    // One cause, such as a full disk, usually fails hundreds of files.
    if let Some(first) = unwritten.first() {
        let count = counted(unwritten.len() as u64, "file");
        terminal.error(format_args!(
            "{first}; {count} not written, try another --out"
        ));
        return Ok(Outcome::FAILED);
    }
    listed?;
    if modules.iter().all(|module| module.files.is_empty()) {
        terminal.note(format_args!("{input} holds no CUDA code"));
    }
    Ok(outcome)
}

fn list(out: &Path, modules: &[Written], terminal: &mut Terminal) -> io::Result<()> {
    let (mut count, mut bytes) = (0, 0);
    for file in modules.iter().flat_map(|module| &module.files) {
        list_file(file, terminal)?;
        count += 1;
        bytes += file.bytes;
    }
    if count == 0 {
        return Ok(());
    }
    let Styles { strong, .. } = terminal.styles;
    let (count, bytes, out) = (
        counted(count, "file"),
        HumanBytes(bytes),
        out.to_string_lossy(),
    );
    writeln!(
        terminal,
        "{strong}{count}, {bytes}, in {}{strong:#}",
        escape(&out)
    )
}

fn list_file(file: &MemberFile, terminal: &mut Terminal) -> io::Result<()> {
    let Styles {
        name,
        faint,
        good,
        bad,
        ..
    } = terminal.styles;
    let (style, kind) = match file.kind {
        Some(kind) => (good, kind.to_string()),
        None => (bad, "raw".into()),
    };
    let architecture = file.architecture.as_deref().unwrap_or("-");
    let size = HumanBytes(file.bytes).to_string();
    write!(
        terminal,
        "{name}{:20}{name:#}  {style}{kind:9}{style:#}  {architecture:7}  {faint}{size:>10}{faint:#}",
        file.name
    )?;
    if let Some(errors) = &file.ptx_errors {
        write!(
            terminal,
            "  {bad}{}{bad:#}",
            counted(errors.count as u64, "error")
        )?;
        if let Some(log) = &errors.log {
            write!(terminal, ", see {log}")?;
        }
        write!(
            terminal,
            "\n    line {}: {}",
            errors.first.line,
            escape(&errors.first.message)
        )?;
    }
    writeln!(terminal)
}
