//! Asks `/proc` about other processes.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// What `/proc/PID/stat` says.
pub struct State {
    letter: u8,
    pub group: u32,
    /// When the process started, in the kernel's ticks since boot.
    pub since: u64,
    status: i32,
}

impl State {
    /// Gives `None` if there is no such process.
    pub fn read(pid: u32) -> io::Result<Option<Self>> {
        match std::fs::read(format!("/proc/{pid}/stat")) {
            Ok(text) => Ok(Self::parse(&text)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn of(pid: u32) -> Option<Self> {
        Self::read(pid).ok()?
    }

    fn parse(text: &[u8]) -> Option<Self> {
        // The command's name comes before, in brackets, and may hold anything.
        let after_name = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        Some(Self {
            letter: fields.first()?.as_bytes()[0],
            group: fields.get(2)?.parse().ok()?,
            since: fields.get(19)?.parse().ok()?,
            status: fields.get(49).and_then(|it| it.parse().ok()).unwrap_or(0),
        })
    }

    /// Whether a signal has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.letter == b'T'
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.letter, b'Z' | b'X')
    }

    /// How it failed, until its parent collects that. Success reads the same as a lack of permission.
    pub fn failure(&self) -> Option<ExitStatus> {
        (self.has_ended() && self.status != 0).then(|| ExitStatus::from_raw(self.status))
    }
}

/// Whether any thread of the process is at work, or waits for a processor or a disk.
pub fn is_busy(pid: u32) -> bool {
    (ids_in(&format!("/proc/{pid}/task")).filter_map(State::of))
        .any(|thread| matches!(thread.letter, b'R' | b'D'))
}

fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The running processes that are no older than this one, and started with this `NAME=VALUE`.
pub fn started_with(variable: &str) -> Vec<u32> {
    let own_start = State::of(std::process::id()).map_or(0, |own| own.since);
    let has_it = |pid: &u32| {
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        (variables.split(|&byte| byte == 0)).any(|entry| entry == variable.as_bytes())
    };
    ids_in("/proc")
        .filter(|&pid| State::of(pid).is_some_and(|state| state.since >= own_start))
        .filter(has_it)
        .collect()
}
