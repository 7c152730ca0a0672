//! Runs a replay under its time limit, and starts the process afresh when an address is taken.
//!
//! The launch is made in this process and not in a child, so that debuggers and profilers see it.

use crate::addresses::{Hold, spans};
use crate::session::Session;
use crate::{Ending, Error, Options, Report};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use trace_format::capsule::Capsule;

/// Carries the two counts of [`Restarts`] to the next process.
pub const RESTARTS_VARIABLE: &str = "CUTAPE_REPLAY_RESTARTS";
/// These cost almost nothing, since the driver is not loaded yet.
const RESTARTS_FOR_HOLD: u32 = 12;
const RESTARTS_FOR_DRIVER: u32 = 3;
/// The driver compiles PTX on the calling thread.
pub const STACK_BYTES: usize = 64 << 20;

static DRIVER_IS_LOADED: AtomicBool = AtomicBool::new(false);
static RESTARTS_ARE_FUTILE: AtomicBool = AtomicBool::new(false);

/// How often the process has begun again for this capsule.
#[derive(Clone, Copy, Default)]
struct Restarts {
    for_hold: u32,
    for_driver: u32,
}

impl Restarts {
    fn inherited() -> Option<Self> {
        let text = std::env::var(RESTARTS_VARIABLE).ok()?;
        let (for_hold, for_driver) = text.split_once(',')?;
        Some(Self {
            for_hold: for_hold.parse().ok()?,
            for_driver: for_driver.parse().ok()?,
        })
    }

    fn begin_again(self, mut command: Command) -> Error {
        command.env(
            RESTARTS_VARIABLE,
            format!("{},{}", self.for_hold, self.for_driver),
        );
        Error::System("start a fresh process", command.exec())
    }
}

/// This program with its arguments.
pub fn this_command() -> Command {
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(program.unwrap_or("/proc/self/exe".into()));
    let mut arguments = std::env::args_os();
    command
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments);
    command
}

/// Replays a capsule on the first GPU. If a recorded address is taken, this process is replaced by
/// a fresh run of the same command line; when that does not help, buffers are relocated.
///
/// After any ending but [`Ending::Completed`], the process can replay nothing more.
pub fn replay(capsule: &Arc<Capsule>, options: &Options) -> Result<Report, Error> {
    replay_or_restart(capsule, options, this_command)
}

pub fn replay_or_restart(
    capsule: &Arc<Capsule>,
    options: &Options,
    command: impl FnOnce() -> Command,
) -> Result<Report, Error> {
    let (own_capsule, own_options) = (capsule.clone(), options.clone());
    let work = move |hold, insist, watch: Watch<Report>| {
        let session = Session {
            capsule: &own_capsule,
            options: &own_options,
            insist,
            watch: &|report| watch(report.cloned()),
        };
        session.run(hold)
    };
    let hung = |report, limit| {
        let ending = Ending::Hung(limit);
        Ok(Report { ending, ..report })
    };
    supervise(capsule, options, command, work, hung)
}

/// Is given what is known so far before each launch, and `None` after the wait for it.
pub type Watch<'a, Known> = &'a dyn Fn(Option<Known>);

/// Gives `work` the held addresses, and whether to insist on them. If a launch passes the time
/// limit, `hung` makes the result.
pub fn supervise<Known: Send + 'static, T: Send + 'static>(
    capsule: &Capsule,
    options: &Options,
    command: impl FnOnce() -> Command,
    work: impl FnOnce(Hold, bool, Watch<Known>) -> Result<T, Error> + Send + 'static,
    hung: impl FnOnce(Known, Duration) -> Result<T, Error>,
) -> Result<T, Error> {
    let limit = options.time_limit.unwrap_or(Duration::MAX);
    let run = |hold, insist| under_time_limit(limit, move |watch| work(hold, insist, watch), hung);
    with_addresses(&spans(capsule.buffers()), options, command, run)
}

/// Gives `run` the held spans, and whether to insist on them. If they are taken, or it answers
/// [`Error::AddressTaken`], this process is replaced by `command`.
pub fn with_addresses<T>(
    spans: &[Range<u64>],
    options: &Options,
    command: impl FnOnce() -> Command,
    run: impl FnOnce(Hold, bool) -> Result<T, Error>,
) -> Result<T, Error> {
    let is_fresh = !DRIVER_IS_LOADED.swap(true, Ordering::Relaxed);
    let mut restarts = Restarts::inherited()
        .filter(|_| is_fresh)
        .unwrap_or_default();
    let mut hold = Hold::default();
    // Once the driver has refused, the hold itself may have been the cause.
    if is_fresh && !options.relocate && restarts.for_driver == 0 {
        match Hold::take(spans) {
            Some(taken) => hold = taken,
            None if restarts.for_hold < RESTARTS_FOR_HOLD => {
                restarts.for_hold += 1;
                return Err(restarts.begin_again(command()));
            }
            None => {}
        }
    }
    if restarts.for_driver >= RESTARTS_FOR_DRIVER {
        RESTARTS_ARE_FUTILE.store(true, Ordering::Relaxed);
    }
    let insist = !options.has_tool_attached && !RESTARTS_ARE_FUTILE.load(Ordering::Relaxed);
    match run(hold, insist) {
        Err(Error::AddressTaken) => {
            restarts.for_driver += u32::from(is_fresh);
            Err(restarts.begin_again(command()))
        }
        result => result,
    }
}

fn under_time_limit<Known: Send + 'static, T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce(Watch<Known>) -> Result<T, Error> + Send + 'static,
    hung: impl FnOnce(Known, Duration) -> Result<T, Error>,
) -> Result<T, Error> {
    let (sender, launches) = mpsc::channel();
    let work = move || work(&|known| _ = sender.send(known));
    let worker = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(work);
    let worker = worker.map_err(|cause| Error::System("start a thread", cause))?;
    while let Ok(Some(known)) = launches.recv() {
        if let Err(RecvTimeoutError::Timeout) = launches.recv_timeout(limit) {
            return hung(known, limit);
        }
    }
    worker
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
