//! Does the GPU's part in a child process, since only the end of a process ends a hung kernel.

use crate::Outcome;
use anyhow::{Context, Result};
use fences::Survey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use trace_format::capsule::Capsule;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub capsule: OsString,
    pub driver: Option<OsString>,
    pub time_limit: Option<Duration>,
    pub ptx: String,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Observe,
    Verify { advised: String, runs: u32 },
}

fn answer_path(job: &Path) -> PathBuf {
    job.with_extension("answer")
}

/// The job goes through a file, because the child may start afresh to get the recorded addresses.
pub fn ask<T: DeserializeOwned>(job: &Job, scratch: &Path) -> Result<T, String> {
    let path = scratch.join("job");
    let attempt = || -> Result<Result<T, String>> {
        _ = fs::remove_file(answer_path(&path));
        fs::write(&path, serde_json::to_vec(job)?).context("cannot write a temporary file")?;
        let mut child = Command::new(std::env::current_exe()?);
        // What the kernel prints would come once for each run.
        child
            .args(["fences", "--job"])
            .arg(&path)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        // SAFETY: `prctl` is one system call, which is allowed between fork and exec.
        unsafe {
            child.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let status = child
            .status()
            .context("cannot start a process for the replay")?;
        Ok(match fs::read(answer_path(&path)) {
            Ok(answer) => serde_json::from_slice(&answer)?,
            Err(_) => Err(format!("the replay's process ended with {status}")),
        })
    };
    attempt().unwrap_or_else(|error| Err(format!("{error:#}")))
}

pub fn serve(path: &Path) -> Result<Outcome> {
    let job = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let answer = perform(serde_json::from_slice(&job)?).map_err(|error| match error {
        replay::Error::Hung(..) => format!("{error} (see --timeout)"),
        replay::Error::Code(why) if why.contains("Unresolved extern") => {
            format!("{why}; compile the kernel and all that it uses in one file")
        }
        _ => error.to_string(),
    });
    let written = fs::write(answer_path(path), json!(answer).to_string());
    // SAFETY: it only ends the process. The driver's exit handlers could wait for a hung kernel.
    unsafe { libc::_exit(written.is_err().into()) }
}

fn perform(job: Job) -> Result<Value, replay::Error> {
    let capsule = Arc::new(Capsule::open(job.capsule.as_ref())?);
    let options = replay::Options {
        driver: job.driver.map(Into::into),
        time_limit: job.time_limit,
        ..Default::default()
    };
    replay::on_stage(&capsule, &options, move |stage| {
        Ok(match &job.task {
            Task::Observe => {
                let survey = Survey::new(&job.ptx, &stage.capsule().launch().kernel);
                let survey = survey.map_err(|error| replay::Error::Code(error.to_string()))?;
                json!(fences::observe(stage, &survey)?)
            }
            Task::Verify { advised, runs } => {
                json!(fences::verify(stage, &job.ptx, advised, *runs)?)
            }
        })
    })
}
