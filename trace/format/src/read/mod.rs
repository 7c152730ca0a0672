//! Reads traces: finds their processes, and streams their calls in time order.
//!
//! Files are read, never mapped, so one that is being written or cut off cannot fault. Memory is
//! one block for each thread that is active at the same time.

mod gpu_times;
mod growing;
mod index;
mod marks;
mod merge;
mod open;
mod owned;
mod process;
mod records;
mod runs;
mod saved_buffers;
mod streak;
mod thread;
mod usual;
mod zeroed;

pub use merge::{Calls, Entry, Position, RawCall, What};
pub use owned::OwnedCall;
pub use process::Process;
pub(crate) use process::open_plain;
pub use runs::{Runs, Trace, is_trace, start_ns};
pub use saved_buffers::SavedBuffer;
pub use streak::Streak;

use std::path::PathBuf;

/// Why a trace cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The refusal.
        cause: std::io::Error,
    },
    /// There is no trace.
    #[error("{} holds no trace: give the folder that `cutape run` named, or a process's folder in it", .0.display())]
    NoTrace(PathBuf),
    /// The file does not start as a file of calls does.
    #[error("{} is not a file of calls, or its header is damaged", .0.display())]
    NotCalls(PathBuf),
    /// A later cutape wrote it.
    #[error("{} has format version {version}, and this cutape reads up to {}: upgrade it", path.display(), crate::VERSION)]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u64,
    },
}
