//! `cutape extract`: writes the GPU code in an input into a folder.

use crate::Outcome;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::caveats::{self, why_no_code};
use analysis::listing::{self, Options};
use anyhow::{Context, Result};
use cuda_api::text::{counted, escape};
use cuda_image::module_dump::{MemberFile, Problem, Written};
use exchange::packed;
use gpu_code::extract::{self, Extracted};
use gpu_code::{Images, Input};
use indicatif::HumanBytes;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use trace_format::LOG_FILE;
use trace_format::read::{Process, Trace};

/// Write the PTX, cubins and LTO IR in a trace or binary into a folder
///
/// Files are named module_NNNN_MM.{ptx,elf,ltoir,bin}: NNNN counts a trace's modules or a binary's
/// fatbins, and MM their members, both from 1. A trace also gives its log.txt.
/// PTX with errors gets a .log beside it. Anything broken is kept raw as .bin, and
/// the exit code is then 1. Otherwise it is 2 for an incomplete trace. No file is overwritten.
#[derive(clap::Args)]
pub struct Args {
    /// A trace, dump folder, fatbin, cubin, executable, library or object file, packed or not
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    input: PathBuf,

    /// The folder to write into; made if missing
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    out: PathBuf,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let path = packed::unpacked(&args.input)?;
    if path.is_dir() {
        // Readers of `log.txt` take a kernel's identity from its name.
        terminal.full_names = true;
        let trace = TraceArgs {
            trace: path,
            all_runs: false,
        }
        .open(terminal)?;
        return extract_trace(&trace, &args.out, terminal);
    }
    let input = Input::named(&path)?;
    // Nothing is printed until all is written, so that `| head` cannot cut the work short.
    let progress = terminal.progress("Extracting", 0);
    let extracted = extract::binary(&input, &args.out, move |bytes, total| {
        progress.set_length(total);
        progress.inc(bytes);
    })?;
    report(&input.name, &args.out, &extracted, terminal)
}

/// With several processes, each gets a folder of its own in `out`.
fn extract_trace(trace: &Trace, out: &Path, terminal: &mut Terminal) -> Result<Outcome> {
    let modules = (trace.processes.iter()).flat_map(|process| process.catalog.modules.values());
    let total = modules.fold(0, |sum, module| module.bytes.saturating_add(sum));
    let progress = terminal.progress("Extracting", total);
    let (mut results, mut images) = (Vec::new(), Images::default());
    for process in &trace.processes {
        let folder = match trace.processes.len() {
            1 => out.to_owned(),
            _ => out.join(&process.name),
        };
        let extracted =
            extract::process(process, &folder, &mut images, |bytes| progress.inc(bytes))?;
        let log_is_new = write_log(process, &folder)?;
        results.push((process, folder, extracted, log_is_new));
    }
    drop(progress);

    if results.iter().any(|(.., log_is_new)| !log_is_new) {
        // Some damage shows only when the calls are read.
        traces::summarise(trace, terminal);
    }
    let shortfalls = [caveats::shortfalls(trace), images.shortfalls].concat();

    let mut worst = Outcome::Clean;
    for (process, folder, extracted, log_is_new) in results {
        let name = packed::with_sources(process.folder.display());
        if process.meta.options.no_modules {
            terminal.note(format_args!("{name} {}", why_no_code(process)));
        }
        if !log_is_new {
            let log = folder.join(LOG_FILE);
            terminal.note(format_args!(
                "{} exists, and was left as it is",
                log.display()
            ));
        }
        if extracted.modules.is_empty() && extracted.missing.is_empty() && !shortfalls.is_empty() {
            // The trace does not show that the program had no code.
            continue;
        }
        worst = worst.max(report(&name, &folder, &extracted, terminal)?);
    }
    traces::report_left_out(trace, terminal);
    traces::report_shortfalls(&shortfalls, terminal);
    traces::print_incomplete("", &shortfalls, "what could be read was written", terminal)?;
    Ok(match worst {
        Outcome::Clean => traces::outcome(false, &shortfalls),
        worst => worst,
    })
}

/// Gives false if there is one already.
fn write_log(process: &Process, folder: &Path) -> Result<bool> {
    let path = folder.join(LOG_FILE);
    let options = Options {
        bare: true,
        ..Options::default()
    };
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file
            .and_then(|mut file| listing::write(std::slice::from_ref(process), &options, &mut file))
            .map(|()| true),
    }
    .with_context(|| format!("cannot write {}", path.display()))
}

/// Lists the files on stdout, and the problems on stderr.
fn report(input: &str, out: &Path, all: &Extracted, terminal: &mut Terminal) -> Result<Outcome> {
    let (modules, mut outcome) = (&all.modules, Outcome::Clean);
    for what in &all.missing {
        terminal.warning(format_args!("{input}: {what}"));
        outcome = Outcome::Findings;
    }
    let listed = list(out, modules, terminal);
    let mut unwritten = Vec::new();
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
