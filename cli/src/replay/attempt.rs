//! One replay of a run, in a process of its own. A driver that crashes then takes only that down, and
//! each replay finds the GPU's memory free.

use crate::Outcome;
use crate::run::{self, Recorded, Recording};
use crate::terminal::Terminal;
use analysis::ending::Ending;
use anyhow::{Context, Result, anyhow};
use rerun::{Options, Report};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use trace_format::catalog::Entry;
use trace_format::read::{Process, Runs, Trace};
use trace_format::{CATALOG_FILE, scratch};
use trace_options::environment::REPLAY_VARIABLE;
use trace_options::name;

const JOB_FILE: &str = "job.json";
const ANSWER_FILE: &str = "answer.json";

/// Replay a run once, for `cutape replay`
#[derive(clap::Args)]
pub struct Args {
    /// Holds the job, and gets the answer
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Job {
    process: PathBuf,
    options: Options,
}

type Answer = std::result::Result<Report, String>;

/// Replays in this process, which can then do little more.
pub fn here(folder: &Path, options: &Options) -> Result<Report> {
    let process = Trace::open(folder, Runs::All)?.processes.pop();
    Ok(rerun::replay(
        Arc::new(process.context("it holds no process")?),
        options,
    )?)
}

pub fn serve(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let job: Job = serde_json::from_slice(&fs::read(args.folder.join(JOB_FILE))?)?;
    let answer: Answer = here(&job.process, &job.options).map_err(|error| format!("{error:#}"));
    fs::write(args.folder.join(ANSWER_FILE), serde_json::to_vec(&answer)?)?;
    if answer.is_ok_and(|report| matches!(report.ending, rerun::Ending::Hung { .. })) {
        super::end_beside_a_hang(terminal);
    }
    Ok(Outcome::Clean)
}

/// The folder of a new job, and the command that does it. What kernels print is no part of a report.
fn prepare(process: &Process, options: Options, is_quiet: bool) -> Result<(PathBuf, Command)> {
    let folder = scratch::make(&process.folder)?;
    let process = process.folder.clone();
    fs::write(
        folder.join(JOB_FILE),
        serde_json::to_vec(&Job { process, options })?,
    )?;
    let mut command = Command::new(replay::this_command().get_program());
    command.arg("attempt").arg(&folder);
    match is_quiet {
        true => command.stdout(Stdio::null()).stderr(Stdio::null()),
        false => command.stdout(std::io::stderr()),
    };
    Ok((folder, command))
}

fn answer(folder: &Path, status: ExitStatus) -> Result<Report> {
    let text = fs::read(folder.join(ANSWER_FILE)).map_err(|_| {
        anyhow!(
            "the replay {} before its end; with --out DIR, `cutape why DIR` says in which call",
            Ending::from(status)
        )
    })?;
    serde_json::from_slice::<Answer>(&text)?.map_err(|why| anyhow!(why))
}

pub fn plain(process: &Process, options: &Options, is_quiet: bool) -> Result<Report> {
    let (folder, mut command) = prepare(process, options.clone(), is_quiet)?;
    answer(&folder, run::child::run(&mut command)?)
}

/// Replays under the recorder. The new trace is there even if the replay gave no report.
pub fn recorded(
    process: &Process,
    options: &Options,
    mut recording: Recording,
    is_quiet: bool,
) -> Result<(Result<Report>, Recorded)> {
    let driver = cuda_driver::Driver::load(options.driver.as_deref())?.path;
    recording.set(name::driver, &driver);
    recording.set(name::no_nvtx, "1");
    if process.meta.options.from_profiler || options.reduce.is_some() {
        recording.set(name::from_profiler, "1");
    }
    let (driver, is_recorded) = (Some(driver), true);
    let (folder, mut command) = prepare(
        process,
        Options {
            driver,
            is_recorded,
            ..options.clone()
        },
        is_quiet,
    )?;
    let recorded = run::record(recording, command.env(REPLAY_VARIABLE, "1"))?;
    let status = *recorded
        .status
        .as_ref()
        .map_err(|cause| anyhow!("cannot start the replay: {cause}"))?;
    if let Ok(mut new) = Trace::open(&recorded.out, Runs::Id(&recorded.run_id)) {
        // A replay that began again, for its addresses, has left the start of a trace each time.
        new.processes.sort_by_key(|one| one.meta.started_ns);
        let last = new.processes.pop();
        (new.processes.iter()).try_for_each(|earlier| fs::remove_dir_all(&earlier.folder))?;
        if let Some(last) = last {
            add_python_stacks(process, &last)?;
            // Its calls get ids like the original's, unless an earlier run has that name.
            _ = fs::rename(&last.folder, last.folder.with_file_name(&process.name));
        }
    }
    Ok((answer(&folder, status), recorded))
}

/// The new calls carry the ids of the original's stacks.
fn add_python_stacks(original: &Process, new: &Process) -> Result<()> {
    let catalog = &original.catalog;
    let functions = catalog
        .python_functions
        .values()
        .cloned()
        .map(Entry::PythonFunction);
    let mut lines = Vec::new();
    for entry in functions.chain(
        catalog
            .python_stacks
            .values()
            .cloned()
            .map(Entry::PythonStack),
    ) {
        serde_json::to_writer(&mut lines, &entry)?;
        lines.push(b'\n');
    }
    Ok(File::options()
        .append(true)
        .open(new.folder.join(CATALOG_FILE))?
        .write_all(&lines)?)
}

/// Replays again until each result that differs is seen to vary, or the tries are used up.
pub fn try_again(
    process: &Process,
    options: &Options,
    tries: u32,
    report: &mut Report,
) -> Result<()> {
    let can_end = !matches!(report.ending, rerun::Ending::Hung { .. });
    while can_end && report.tries < tries && report.has_steady_data() {
        report.add_try(&plain(process, options, true)?);
    }
    Ok(())
}
