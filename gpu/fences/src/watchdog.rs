//! Collects the capsules that a program writes, and ends the program if a captured launch hangs.

use crate::capsules;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use trace_format::capsule::Capsule;

const POLL: Duration = Duration::from_millis(250);

/// A run of a program that has ended.
pub struct Watched<T> {
    /// What the function that ran it returned.
    pub result: T,
    /// Whether a launch passed the time limit.
    pub was_ended: bool,
    /// The capsules that were not there before.
    pub capsules: Vec<PathBuf>,
}

/// Calls `record`, which runs a program that writes capsules into `out`. When a captured launch
/// passes the limit, the calling thread gets `SIGTERM`, which `record` must pass on to the program.
pub fn run<T>(out: &Path, limit: Option<Duration>, record: impl FnOnce() -> T) -> Watched<T> {
    let earlier: HashSet<_> = capsules::under(out).into_iter().collect();
    let (running, ended) = mpsc::channel::<()>();
    // SAFETY: it has no arguments, and cannot fail.
    let waiter = unsafe { libc::pthread_self() };
    let (result, was_ended) = std::thread::scope(|scope| {
        // SAFETY: the scope keeps this thread alive until the watcher has ended.
        let watch = |limit| unsafe { watch(out, &earlier, limit, ended, waiter) };
        let watcher = without_signals(|| scope.spawn(move || limit.is_some_and(watch)));
        let result = record();
        drop(running);
        (result, watcher.join().unwrap_or(false))
    });
    let mut capsules = capsules::under(out);
    capsules.retain(|path| !earlier.contains(path));
    Watched {
        result,
        was_ended,
        capsules,
    }
}

/// Runs `start` so that the threads that it starts take no signals. Those are for the thread that
/// waits for the program.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are locals, for which zeros are valid.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}

/// Until the program has ended, looks for a capsule that has waited too long for its results.
/// Tells whether there was one.
///
/// # Safety
/// The thread `waiter` must outlive this call.
unsafe fn watch(
    out: &Path,
    earlier: &HashSet<PathBuf>,
    limit: Duration,
    ended: Receiver<()>,
    waiter: libc::pthread_t,
) -> bool {
    let (mut finished, mut was_ended) = (earlier.clone(), false);
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        let is_old = |path: &PathBuf| {
            let changed = path.metadata().and_then(|about| about.modified());
            changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > limit))
        };
        let is_waiting = |path: PathBuf| {
            // One that does not open is still being written, and gets another look.
            let ending =
                (!finished.contains(&path)).then(|| Capsule::open(&path).map(|c| c.ending()));
            if matches!(ending, Some(Ok(Some(_)))) {
                finished.insert(path);
            }
            matches!(ending, Some(Ok(None)))
        };
        let mut old = capsules::under(out).into_iter().filter(is_old);
        if !was_ended && old.any(is_waiting) && ended.try_recv() == Err(mpsc::TryRecvError::Empty) {
            // SAFETY: that thread outlives this one. It passes the signal on to the program.
            unsafe { libc::pthread_kill(waiter, libc::SIGTERM) };
            was_ended = true;
        }
    }
    was_ended
}
