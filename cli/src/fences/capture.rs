//! Runs the program to capture its launches, and says how it ended.

use crate::run::{self, Recording};
use crate::terminal::Terminal;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use trace_format::capsule::Capsule;
use trace_options::name;

/// A program, and which of its launches to capture.
pub struct Capture<'a> {
    pub command: &'a [OsString],
    pub kernel: Option<&'a String>,
    pub out: PathBuf,
    pub driver: Option<PathBuf>,
    pub time_limit: Option<Duration>,
    /// Sends the program's output to stderr.
    pub keeps_stdout_clean: bool,
}

/// The capsules that this run of the program wrote.
pub fn capsules(args: Capture, terminal: &mut Terminal) -> Result<Vec<PathBuf>> {
    let out = args.out;
    let mut recording = Recording::default();
    recording.set(name::out, &out);
    recording.set_some(name::driver, args.driver);
    recording.set(name::capture, args.kernel.map_or(".", String::as_str));
    let name = args.command[0].display();
    let mut program = Command::new(&args.command[0]);
    program.args(&args.command[1..]);
    if args.keeps_stdout_clean {
        program.stdout(std::io::stderr());
    }

    let record = || run::record(recording, &mut program);
    let watched = fences::watchdog::run(&out, args.time_limit, record);
    let status = watched
        .result?
        .status
        .with_context(|| format!("cannot run {name}"))?;
    if watched.was_ended {
        terminal.warning(format_args!(
            "{name} was ended, since a launch passed the --timeout"
        ));
    } else if !status.success() {
        terminal.warning(format_args!("{name} ended with {status}"));
    }
    let mut paths = watched.capsules;
    // A program that dies while a capsule is being written leaves part of one.
    paths.retain(|path| {
        status.success()
            || Capsule::open(path)
                .inspect_err(|error| terminal.warning(error))
                .is_ok()
    });
    let chosen = args.kernel.map(|choice| format!(" that matches {choice}"));
    ensure!(
        !paths.is_empty(),
        "no launch{} was captured in {name}",
        chosen.unwrap_or_default()
    );
    Ok(paths)
}
