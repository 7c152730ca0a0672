//! Does the GPU's part in a child process, since only the end of a process ends a hung kernel.

use crate::error::{Error, WorkerError};
use crate::{Survey, observe, verify};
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

/// How to start the child, which is this same program.
pub struct Worker<'a> {
    /// The arguments that make the program call [`serve`] with the path that follows them.
    pub arguments: &'a [&'a str],
    /// A folder for the job and its answer.
    pub scratch: &'a Path,
    /// The driver, if not the system's.
    pub driver: Option<PathBuf>,
    /// For each launch.
    pub time_limit: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    capsule: OsString,
    driver: Option<OsString>,
    time_limit: Option<Duration>,
    ptx: String,
    task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Observe,
    Verify { advised: String, runs: u32 },
}

fn answer_path(job: &Path) -> PathBuf {
    job.with_extension("answer")
}

impl Worker<'_> {
    /// The job goes through a file, because the child may start afresh to get the recorded addresses.
    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        capsule: &Path,
        ptx: &str,
        task: Task,
    ) -> Result<T, WorkerError> {
        let job = Job {
            capsule: capsule.into(),
            driver: self.driver.clone().map(Into::into),
            time_limit: self.time_limit,
            ptx: ptx.into(),
            task,
        };
        let path = self.scratch.join("job");
        _ = fs::remove_file(answer_path(&path));
        fs::write(&path, serde_json::to_vec(&job)?)
            .map_err(|cause| WorkerError::System("write a temporary file", cause))?;
        let unstarted = |cause| WorkerError::System("start a process for the replay", cause);
        let mut child = Command::new(std::env::current_exe().map_err(unstarted)?);
        child.args(self.arguments).arg(&path);
        // What the kernel prints would come once for each run.
        child.stdin(Stdio::null()).stdout(Stdio::null());
        // SAFETY: `prctl` is one system call, which is allowed between fork and exec.
        unsafe {
            child.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let status = child.status().map_err(unstarted)?;
        let answer = fs::read(answer_path(&path)).map_err(|_| WorkerError::Died(status))?;
        serde_json::from_slice::<Result<T, String>>(&answer)?.map_err(WorkerError::Reported)
    }
}

/// Does the job in this file, writes the answer beside it, and ends the process.
pub fn serve(path: &Path) -> Result<std::convert::Infallible, WorkerError> {
    let job = fs::read(path).map_err(|cause| WorkerError::System("read the job", cause))?;
    let answer = perform(serde_json::from_slice(&job)?).map_err(|error| match &error {
        Error::Replay(replay::Error::Hung(..)) => format!("{error} (see --timeout)"),
        Error::Replay(replay::Error::Code(replay::CodeError::Unloadable { log, .. }))
            if log.iter().any(|line| line.contains("Unresolved extern")) =>
        {
            format!("{error}; compile the kernel and all that it uses in one file")
        }
        _ => error.to_string(),
    });
    let written = fs::write(answer_path(path), json!(answer).to_string());
    // SAFETY: it only ends the process. The driver's exit handlers could wait for a hung kernel.
    unsafe { libc::_exit(written.is_err().into()) }
}

fn perform(job: Job) -> Result<Value, Error> {
    let capsule = Arc::new(Capsule::open(job.capsule.as_ref())?);
    let options = replay::Options {
        driver: job.driver.map(Into::into),
        time_limit: job.time_limit,
        ..Default::default()
    };
    replay::on_stage(&capsule, &options, move |stage| {
        Ok(match &job.task {
            Task::Observe => {
                let survey = Survey::new(&job.ptx, &stage.capsule().launch().kernel)?;
                json!(observe(stage, &survey)?)
            }
            Task::Verify { advised, runs } => json!(verify(stage, &job.ptx, advised, *runs)?),
        })
    })?
}
