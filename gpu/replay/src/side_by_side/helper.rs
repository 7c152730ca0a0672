//! The helper's end of the socket: replays each capsule that it is told of, and says what differs.

use super::answer::answer;
use crate::supervise::{RESTARTS_VARIABLE, replay_or_restart, this_command};
use crate::{Ending, Error, Options, Report, label};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use trace_format::capsule::{Answer, Capsule};

/// Set once the helper has shed what it inherited. Its value is a request in hand, or empty.
const REQUEST_VARIABLE: &str = "CUTAPE_SIDE_BY_SIDE_REQUEST";
/// Fewer than a replay makes, since the program is waiting.
const TRIES: u32 = 3;
/// How many buffers one answer names.
const NAMED_BUFFERS: usize = 32;

/// Answers requests on standard input, with the driver in `library`, until the program ends.
pub fn serve(library: &Path) -> io::Result<()> {
    let Some(in_hand) = std::env::var_os(REQUEST_VARIABLE) else {
        return Err(leave_the_program().exec());
    };
    // SAFETY: standard input is open, and nothing else here uses it.
    let socket = std::mem::ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(0) });
    let options = Options {
        driver: Some(library.to_owned()),
        tries: TRIES,
        ..Options::default()
    };
    // The recorder waits for each answer, so a restart loses no request that was read ahead.
    let sent = BufReader::new(&*socket)
        .split(0)
        .map(|bytes| bytes.map(OsString::from_vec));
    for request in (!in_hand.is_empty())
        .then_some(Ok(in_hand))
        .into_iter()
        .chain(sent)
    {
        let request = request?;
        let replayed = Capsule::open(Path::new(&request))
            .map_err(Error::from)
            .and_then(|capsule| {
                let capsule = Arc::new(capsule);
                let report = replay_or_restart(&capsule, &options, || afresh(&request))?;
                Ok((describe(&capsule, &report), report.ending))
            });
        let (answer, ending) = replayed.unwrap_or_else(|error| {
            // Code or a call that the second driver refuses is a finding about that driver.
            let differs = matches!(error, Error::Code(_) | Error::Call(_));
            let verdict = if differs { "differs" } else { "not repeated" };
            (
                answer(differs.then_some(true), [format!("{verdict}: {error}")]),
                Ending::Completed,
            )
        });
        (&*socket).write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
        if ending != Ending::Completed {
            // Only the end of the process clears a fault or stops a kernel.
            return Err(afresh(OsStr::new("")).exec());
        }
    }
    Ok(())
}

fn afresh(request: &OsStr) -> Command {
    let mut command = this_command();
    command
        .env(REQUEST_VARIABLE, request)
        .env_remove(RESTARTS_VARIABLE);
    command
}

/// A fresh start with none of the program's files, terminal signals or recording.
fn leave_the_program() -> Command {
    // SAFETY: this process has one thread, and has not opened a file of its own.
    unsafe {
        libc::setsid();
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        let open = std::fs::read_dir("/proc/self/fd")
            .into_iter()
            .flatten()
            .flatten();
        for descriptor in open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            if descriptor > 2 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
    let mut command = afresh(OsStr::new(""));
    // What a kernel prints would appear twice.
    command.stdout(Stdio::null());
    let folder = std::env::current_exe()
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()));
    let is_ours = |path: &PathBuf| {
        let real = path.canonicalize().ok();
        real.is_some()
            && (real == folder || real.as_deref().and_then(Path::parent) == folder.as_deref())
    };
    for name in ["LD_LIBRARY_PATH", "LD_PRELOAD"] {
        if let Some(list) = std::env::var_os(name) {
            let others = std::env::split_paths(&list).filter(|path| !is_ours(path));
            command.env(name, std::env::join_paths(others).unwrap_or_default());
        }
    }
    let recording: [&[u8]; 5] = [
        b"CUTAPE_",
        b"ZLUDA_DUMP_DIR",
        b"ZLUDA_LOG_DIR",
        b"ZLUDA_SIDE_BY_SIDE_LIB",
        b"ZLUDA_CUDA_LIB",
    ];
    for (name, _) in std::env::vars_os() {
        if name != REQUEST_VARIABLE
            && recording
                .iter()
                .any(|start| name.as_bytes().starts_with(start))
        {
            command.env_remove(name);
        }
    }
    command
}

fn describe(capsule: &Capsule, report: &Report) -> Answer {
    let same_ending = match (report.ending, report.recorded) {
        (Ending::Failed(now), Some(trace_format::capsule::Ending::Failed(then))) => now == then,
        (now, then) => {
            now == Ending::Completed && then == Some(trace_format::capsule::Ending::Completed)
        }
    };
    let mut remarks = report.remarks.clone();
    if !same_ending {
        remarks.push(format!(
            "differs: on the second driver it {}",
            report.what_happened()
        ));
    }
    let mut differing = report
        .buffers
        .iter()
        .filter(|found| found.difference.is_some());
    for found in differing.by_ref().take(NAMED_BUFFERS) {
        let buffer = &capsule.buffers()[found.index];
        let address = buffer.address().map(|address| format!(" at {address:#x}"));
        let name = label(buffer) + &address.unwrap_or_default();
        remarks.push(format!("{name} {found}"));
    }
    if let more @ 1.. = differing.count() {
        remarks.push(format!("and {more} more buffers"));
    }
    // Results that vary count too: the second driver itself may be why they do.
    let differs = report.buffers.iter().any(|b| b.difference.is_some());
    answer(Some(differs || !same_ending), remarks)
}
