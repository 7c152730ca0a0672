//! `cutape run`: runs a program with the recorder in place of the driver.

mod around;
pub mod child;
mod closing;
mod inherited;
mod injections;
mod kept;
mod launches;
mod options;

use crate::terminal::Terminal;
use crate::{Outcome, embedded};
use anyhow::{Result, bail};
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{SystemTime, UNIX_EPOCH};

pub use launches::choice;
pub use options::Recording;

/// These put their own folder first on `LD_LIBRARY_PATH`, and the real driver is often in it.
const MPI_LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];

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
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    inherited::check(&args.recording)?;
    let recorded = record(
        &args.recording,
        Command::new(&args.program[0]).args(&args.program[1..]),
    )?;
    Ok(match &recorded.status {
        Ok(status) => {
            closing::report(&recorded, *status, terminal);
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

/// A name that no other run has.
pub fn fresh_id() -> String {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    format!("{:x}-{:x}", now.as_nanos(), std::process::id())
}

pub fn record(recording: &Recording, program: &mut Command) -> Result<Recorded> {
    if let Some(named) = recording.driver() {
        program.env(
            "CUTAPE_DRIVER",
            cuda_driver::Driver::load(Some(&named))?.path,
        );
    }
    if let Some(second) = &recording.launches.side_by_side {
        let path = cuda_driver::Driver::load(Some(second))?.path;
        program.env("CUTAPE_SIDE_BY_SIDE", path);
    }
    let libraries = embedded::recorder_folder()?;
    prepend(program, "LD_LIBRARY_PATH", &libraries);
    let name = Path::new(program.get_program())
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let is_asked = recording.preload
        || std::env::var("CUTAPE_PRELOAD")
            .is_ok_and(|value| trace_format::meta::parse_switch(&value) == Ok(true));
    if is_asked
        || MPI_LAUNCHERS
            .iter()
            .any(|launcher| name.starts_with(launcher))
    {
        prepend(program, "LD_PRELOAD", &libraries.join(cuda_driver::SONAME));
    }
    let named = recording.out();
    let out = named.clone().unwrap_or_else(fresh_folder);
    let run_id = fresh_id();
    program
        .envs(recording.variables())
        .env("CUTAPE_OUT", std::path::absolute(&out)?)
        .env("CUTAPE_RUN_ID", &run_id);
    // A folder that cannot be written is the recorder's to report: the program runs all the same.
    if let Err(error) = embedded::make_private(&out)
        && matches!(
            error.kind(),
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory
        )
    {
        bail!("cannot record in {}: a file is in the way", out.display());
    }
    let status = child::run(program);
    if named.is_none() {
        // This removes it only if it is empty.
        let _ = std::fs::remove_dir(&out);
    }
    Ok(Recorded {
        out,
        run_id,
        status,
    })
}

pub fn prepend(program: &mut Command, variable: &str, path: &Path) {
    let mut list = path.as_os_str().to_owned();
    // An empty entry would stand for the current folder.
    if let Some(others) = std::env::var_os(variable).filter(|others| !others.is_empty()) {
        list.push(":");
        list.push(others);
    }
    program.env(variable, list);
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
