//! `cutape prepare`: tells the Python package how to load the recorder into its own process.

use super::Recording;
use crate::terminal::Terminal;
use crate::{Outcome, embedded};
use anyhow::{Result, ensure};
use std::io::Write;
use std::process::Command;
use trace_options::environment::RUN_ID_VARIABLE;

/// Do what `run` does before it starts a program
///
/// Prints the recorder's path, and then each variable as NAME=VALUE. A NUL ends each of these.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
}

pub fn run(mut args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    ensure!(
        !args.recording.is_set(trace_options::name::libraries)
            || std::env::var_os(RUN_ID_VARIABLE).is_some(),
        "libraries can be recorded only from a program's start: use `cutape run --libraries`"
    );
    let mut program = Command::new("python");
    super::set_up(&mut args.recording, &mut program)?;
    let recorder = embedded::recorder_folder()?.join(cuda_driver::SONAME);
    terminal.write_all(&[recorder.as_os_str().as_encoded_bytes(), b"\0"].concat())?;
    for (name, value) in program.get_envs() {
        let (name, value) = (name.as_encoded_bytes(), value.unwrap_or_default());
        terminal.write_all(&[name, b"=", value.as_encoded_bytes(), b"\0"].concat())?;
    }
    Ok(Outcome::Clean)
}
