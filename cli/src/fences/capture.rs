//! Runs the program to capture its launches, and ends it if a captured launch hangs.

use super::{Args, capsules_under};
use crate::run::{self, Recording};
use crate::terminal::Terminal;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use trace_format::capsule::Capsule;

const POLL: Duration = Duration::from_millis(250);

/// The capsules that this run of the program wrote.
pub fn capsules(args: &Args, scratch: &Path, terminal: &mut Terminal) -> Result<Vec<PathBuf>> {
    let out = args.out.clone().unwrap_or_else(|| scratch.join("trace"));
    let mut recording = Recording {
        out: Some(out.clone()),
        driver: args.driver(),
        ..Default::default()
    };
    recording.launches.capture = Some(args.kernel.clone().unwrap_or(".".into()));
    let name = args.program[0].display();
    let mut program = Command::new(&args.program[0]);
    program.args(&args.program[1..]);
    if args.json {
        program.stdout(std::io::stderr());
    }

    let earlier: HashSet<_> = capsules_under(&out).into_iter().collect();
    let (running, ended) = mpsc::channel::<()>();
    // SAFETY: it has no arguments, and cannot fail.
    let waiter = unsafe { libc::pthread_self() };
    let (recorded, was_ended) = std::thread::scope(|scope| {
        let watch = || {
            args.time_limit()
                .is_some_and(|limit| watch(&out, &earlier, limit, ended, waiter))
        };
        let watcher = scope.spawn(watch);
        let recorded = run::record(&recording, &mut program);
        drop(running);
        (recorded, watcher.join().unwrap_or(false))
    });
    let status = recorded?
        .status
        .with_context(|| format!("cannot run {name}"))?;
    if was_ended {
        terminal.warning(format_args!(
            "{name} was ended, since a launch passed the --timeout"
        ));
    } else if !status.success() {
        terminal.warning(format_args!("{name} ended with {status}"));
    }
    let mut paths = capsules_under(&out);
    paths.retain(|path| !earlier.contains(path));
    // A program that dies while a capsule is being written leaves part of one.
    paths.retain(|path| {
        status.success()
            || Capsule::open(path)
                .inspect_err(|error| terminal.warning(error))
                .is_ok()
    });
    let chosen = args
        .kernel
        .as_ref()
        .map(|choice| format!(" that matches {choice}"));
    ensure!(
        !paths.is_empty(),
        "no launch{} was captured in {name}",
        chosen.unwrap_or_default()
    );
    Ok(paths)
}

/// Until the program has ended, looks for a capsule that has waited too long for its results.
/// Tells whether there was one.
fn watch(
    out: &Path,
    earlier: &HashSet<PathBuf>,
    limit: Duration,
    ended: Receiver<()>,
    waiter: libc::pthread_t,
) -> bool {
    // SAFETY: the set is a local. Signals are for the thread that waits for the program.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
    let (mut checked, mut was_ended) = (earlier.clone(), false);
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        let is_old = |path: &PathBuf| {
            let changed = path.metadata().and_then(|about| about.modified());
            changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > limit))
        };
        let is_waiting = |path: &PathBuf| Capsule::open(path).is_ok_and(|c| c.ending().is_none());
        let mut old = capsules_under(out).into_iter().filter(is_old);
        if !was_ended
            && old.any(|path| checked.insert(path.clone()) && is_waiting(&path))
            && ended.try_recv() == Err(mpsc::TryRecvError::Empty)
        {
            // SAFETY: that thread outlives this one. It passes the signal on to the program.
            unsafe { libc::pthread_kill(waiter, libc::SIGTERM) };
            was_ended = true;
        }
    }
    was_ended
}
