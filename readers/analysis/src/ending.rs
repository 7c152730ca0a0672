//! How the program that `cutape run` started ended, kept in a small file of each process.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;
use trace_format::meta::host_name;
use trace_format::read::Process;

/// The file's name in a process's folder.
pub const FILE: &str = "ending.json";
const FILE_BYTES: u64 = 4096;

/// The end of a program, which need not be the process in whose folder it is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It exited with this code.
    ExitCode(i32),
    /// This signal ended it.
    Signal(i32),
}

impl Ending {
    /// Gives nothing if the folder has no such file, or a damaged one.
    pub fn read(folder: &Path) -> Option<Self> {
        // Opening a pipe of that name would never return.
        let path = Some(folder.join(FILE)).filter(|path| path.is_file())?;
        serde_json::from_reader(File::open(path).ok()?.take(FILE_BYTES)).ok()
    }

    /// Saves it in a process's folder.
    pub fn write(self, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(&self)? + "\n";
        File::create_new(folder.join(FILE))?.write_all(line.as_bytes())
    }

    /// Whether it is anything but exit code 0.
    pub fn is_failure(&self) -> bool {
        *self != Self::ExitCode(0)
    }
}

/// Whether a process may still be running on another host, where that cannot be seen from here.
pub fn is_unknown(process: &Process) -> bool {
    let host = &process.meta.host;
    !host.is_empty() && *host != host_name() && Ending::read(&process.folder).is_none()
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
        6 => " (SIGABRT)",
        7 => " (SIGBUS)",
        8 => " (SIGFPE)",
        9 => " (SIGKILL)",
        11 => " (SIGSEGV)",
        13 => " (SIGPIPE)",
        15 => " (SIGTERM)",
        _ => "",
    }
}
