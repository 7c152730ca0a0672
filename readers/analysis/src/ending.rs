//! How a process and the program that `cutape run` started ended, kept in a small file of each process.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::UNIX_EPOCH;
use trace_format::atomic_file;
use trace_format::meta::host_name;
use trace_format::read::Process;

/// The file's name in a process's folder.
pub const FILE: &str = "ending.json";
const FILE_BYTES: u64 = 4096;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It exited with this code.
    ExitCode(i32),
    /// This signal ended it.
    Signal(i32),
}

/// What `cutape run` saw of the end of one recorded process. What it did not see is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endings {
    /// How this process ended.
    pub own: Option<Ending>,
    /// How the command that `run` started ended. That may be a shell or launcher around this process.
    pub program: Option<Ending>,
    /// When this process ended, on the trace's clock.
    pub ended_ns: Option<u64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    /// The first format, which does not tell the process from the program.
    One(Ending),
    Apart(Endings),
}

impl Endings {
    /// Knows nothing if the folder has no such file, or a damaged one.
    pub fn read(folder: &Path) -> Self {
        // Opening a pipe of that name would never return.
        let path = Some(folder.join(FILE)).filter(|path| path.is_file());
        let file = path.and_then(|path| File::open(path).ok());
        match file.and_then(|file| serde_json::from_reader(file.take(FILE_BYTES)).ok()) {
            Some(Stored::Apart(endings)) => endings,
            Some(Stored::One(ending)) => Self {
                own: Some(ending),
                program: Some(ending),
                ended_ns: None,
            },
            None => Self::default(),
        }
    }

    /// Saves it in a process's folder, unless nothing is known.
    pub fn write(self, folder: &Path) -> io::Result<()> {
        if self == Self::default() {
            return Ok(());
        }
        let line = serde_json::to_string(&self)? + "\n";
        atomic_file::write(&folder.join(FILE), atomic_file::ORDINARY, |mut file| {
            file.write_all(line.as_bytes())
        })
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signal(signal),
            None => Self::ExitCode(status.code().unwrap_or(1)),
        }
    }
}

impl Ending {
    /// How the process with this folder ended, if that is known.
    pub fn read(folder: &Path) -> Option<Self> {
        Endings::read(folder).own
    }

    /// Whether it is anything but exit code 0.
    pub fn is_failure(&self) -> bool {
        *self != Self::ExitCode(0)
    }
}

/// Whether a process may still be running on another host, where that cannot be seen from here.
pub fn is_unknown(process: &Process) -> bool {
    let host = &process.meta.host;
    !host.is_empty() && *host != host_name() && Endings::read(&process.folder) == Endings::default()
}

/// The time on a trace's clock, to tell how long a running process has been in a call.
pub fn now_ns() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Reads on from "the program".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::ExitCode(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => {
                write!(f, "was ended by signal {signal}{}", signal_name(signal))
            }
        }
    }
}

/// By Linux's numbers.
fn signal_name(signal: i32) -> &'static str {
    match signal {
        1 => " (SIGHUP)",
        2 => " (SIGINT)",
        3 => " (SIGQUIT)",
        4 => " (SIGILL)",
        5 => " (SIGTRAP)",
        6 => " (SIGABRT)",
        7 => " (SIGBUS)",
        8 => " (SIGFPE)",
        9 => " (SIGKILL)",
        10 => " (SIGUSR1)",
        11 => " (SIGSEGV)",
        12 => " (SIGUSR2)",
        13 => " (SIGPIPE)",
        14 => " (SIGALRM)",
        15 => " (SIGTERM)",
        24 => " (SIGXCPU)",
        25 => " (SIGXFSZ)",
        31 => " (SIGSYS)",
        _ => "",
    }
}
