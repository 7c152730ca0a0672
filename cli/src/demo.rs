//! `cutape demo`: records a built-in program and shows the result.

use crate::run::{self, Recording};
use crate::terminal::{Styles, Terminal};
use crate::{Outcome, embedded};
use analysis::listing::{self, Options, Palette};
use anyhow::{Context, Result, ensure};
use cuda_api::text::escape;
use cuda_driver::{Driver, DriverApi, SONAME};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use trace_format::read::{Runs, Trace};

/// Record a small built-in program and show the result
///
/// It launches a kernel, then loads PTX with a mistake in it. It uses the real driver if there is a
/// GPU, and else a simulated one.
#[derive(clap::Args)]
pub struct Args {
    /// Where the trace goes; made if missing [default: a fresh ./cutape-N]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    out: Option<PathBuf>,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let Styles {
        strong,
        name,
        faint,
        bad,
        ..
    } = terminal.styles;
    let real = match run::named_driver(None) {
        Some(named) => Some(Driver::load(Some(&named))?),
        None => Driver::load(None).ok().filter(has_gpu),
    };
    match &real {
        Some(real) => writeln!(
            terminal,
            "{strong}Recording on the real driver, {}{strong:#}",
            escape(&real.path.to_string_lossy())
        )?,
        None => writeln!(
            terminal,
            "{strong}No GPU was found: recording on the simulated driver, which runs no kernels{strong:#}"
        )?,
    }
    terminal.flush()?;
    let driver = match real {
        Some(real) => real.path,
        None => embedded::simulated_driver_folder()?.join(SONAME),
    };
    let mut recording = Recording::default();
    recording.set_some(trace_options::name::out, args.out);
    recording.set(trace_options::name::driver, driver);
    recording.set(trace_options::name::text, "1");
    let recorded = run::record(recording, &mut Command::new(embedded::demo_program()?))?;
    let status = recorded.status.context("cannot run the demo program")?;
    let trace = Trace::open(&recorded.out, Runs::Id(&recorded.run_id))?;

    let out = escape(&recorded.out.to_string_lossy()).into_owned();
    writeln!(
        terminal,
        "\n{strong}Its calls (cutape show {out}){strong:#}"
    )?;
    listing::write(
        &trace.processes,
        &Options {
            palette: Palette::new(name, faint, bad),
            ..Options::default()
        },
        terminal,
    )?;

    let folder = &trace.processes[0].folder;
    let mut dumped: Vec<_> = folder
        .read_dir()?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    dumped.retain(|name| name.starts_with("module_"));
    dumped.sort();
    writeln!(
        terminal,
        "\n{strong}Its modules, in {}{strong:#}\n{}",
        escape(&folder.to_string_lossy()),
        dumped.join("  ")
    )?;
    writeln!(
        terminal,
        "\n{strong}Their PTX errors (cutape ptx check {out}){strong:#}"
    )?;
    for log in dumped.iter().filter(|name| name.ends_with(".log")) {
        terminal.write_all(&std::fs::read(folder.join(log))?)?;
    }
    ensure!(status.success(), "the demo program ended with {status}");
    Ok(Outcome::Clean)
}

/// A driver is often installed where there is no GPU, as in a container.
fn has_gpu(driver: &Driver) -> bool {
    // SAFETY: it takes only a number.
    unsafe { driver.cuInit(0) }.is_ok()
}
