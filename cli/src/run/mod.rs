//! `cutape run`: runs a program with the recorder in place of the driver.

pub mod child;
pub mod closing;
mod endings;
mod injections;
mod kept;
mod loading;
mod options;
pub mod prepare;
mod processes;
pub mod relay;
mod signals;
mod unrecorded;

use crate::terminal::Terminal;
use crate::{Outcome, embedded};
use anyhow::{Result, bail};
use cuda_driver::Driver;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use trace_options::environment::{RUN_ID_VARIABLE, fresh_run_id};
use trace_options::name;

pub use loading::prepend;
pub use options::{Questions, Recording, choice, named_driver};

/// Run a program and record its Driver API calls
///
/// Exits as the program did, or with 128 + the signal that ended it. A flag --x-y can also be set
/// as the variable CUTAPE_X_Y.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", help_heading = None, value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

/// A run that has ended.
pub struct Recorded {
    /// The folder, as the user would type it.
    pub out: PathBuf,
    pub run_id: String,
    pub status: io::Result<ExitStatus>,
    /// The ids of the processes that outlive the program.
    survivors: Vec<u32>,
    driver_is_named: bool,
    is_audited: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let recorded = record(
        args.recording,
        Command::new(&args.program[0]).args(&args.program[1..]),
    )?;
    Ok(match &recorded.status {
        Ok(status) => {
            closing::report(&recorded, &args.program, *status, terminal);
            Outcome::Code(exit_code(*status))
        }
        Err(error) => failed_to_start(&args.program[0], error, terminal),
    })
}

/// Says so, and ends as a shell would.
pub fn failed_to_start(program: &OsStr, error: &io::Error, terminal: &mut Terminal) -> Outcome {
    terminal.error(format_args!("cannot run {}: {error}", program.display()));
    Outcome::Code(match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    })
}

pub fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}

/// What [`set_up`] decided.
struct Setup {
    out: PathBuf,
    out_is_named: bool,
    run_id: String,
    driver_is_named: bool,
    is_audited: bool,
}

/// Checks the options, makes the trace's folder, and gives the program its variables.
fn set_up(recording: &mut Recording, program: &mut Command) -> Result<Setup> {
    recording.check_inherited()?;
    let settings = recording.settings();
    injections::check(&settings)?;
    if let Some(named) = &settings.driver {
        recording.set(name::driver, Driver::load(Some(&named.0))?.path);
    }
    if let Some(second) = recording.take(name::side_by_side) {
        let second = Driver::load(Some(second.as_ref()))?;
        recording.set(name::side_by_side, second.path);
    }
    let driver_is_named = settings.driver.is_some();
    let is_audited = loading::arrange(program, &settings)?;
    recording.take(name::preload);
    if !settings.no_nvtx {
        loading::claim_nvtx(program, is_audited);
    }
    // The recorder's own default, which is on, suits drop-in mode.
    if !recording.is_set(name::text) {
        recording.set(name::text, "0");
    }
    let named = settings.out.map(|folder| folder.0);
    let out = named.clone().unwrap_or_else(fresh_folder);
    recording.set(name::out, std::path::absolute(&out)?);
    let run_id = fresh_run_id();
    program
        .envs(recording.variables())
        .env(RUN_ID_VARIABLE, &run_id);
    // A folder that cannot be written is the recorder's to report: the program runs all the same.
    if let Err(error) = embedded::make_private(&out)
        && matches!(
            error.kind(),
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory
        )
    {
        bail!("cannot record in {}: a file is in the way", out.display());
    }
    Ok(Setup {
        out,
        out_is_named: named.is_some(),
        run_id,
        driver_is_named,
        is_audited,
    })
}

pub fn record(mut recording: Recording, program: &mut Command) -> Result<Recorded> {
    let setup = set_up(&mut recording, program)?;
    let Setup { out, run_id, .. } = setup;
    let _published = recording.publish(&run_id);
    let watch = endings::Watch::start(&out, &run_id);
    let ended = child::run_with_id(program);
    watch.finish(ended.as_ref().ok().copied());
    let survivors = unrecorded::survivors(&run_id);
    if !setup.out_is_named && survivors.is_empty() {
        // This removes it only if it is empty.
        let _ = std::fs::remove_dir(&out);
    }
    Ok(Recorded {
        out,
        run_id,
        status: ended.map(|(_, status)| status),
        survivors,
        driver_is_named: setup.driver_is_named,
        is_audited: setup.is_audited,
    })
}

/// Makes `cutape-N`, numbered after all that exist.
fn fresh_folder() -> PathBuf {
    let names = Path::new(".")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let numbers =
        names.filter_map(|name| name.to_str()?.strip_prefix("cutape-")?.parse::<u32>().ok());
    let mut folders = (u64::from(numbers.max().unwrap_or(0)) + 1..)
        .map(|number| PathBuf::from(format!("cutape-{number}")));
    let is_taken = |folder: &PathBuf| {
        DirBuilder::new()
            .mode(0o700)
            .create(folder)
            .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
    };
    folders.find(|folder| !is_taken(folder)).unwrap_or_default()
}
