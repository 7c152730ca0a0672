//! Runs a captured launch again, and compares what it does with what was recorded.
//!
//! [`replay`] is the way in. It may start the process afresh to get the recorded addresses, so it
//! is for programs that can begin again: `cutape replay` and the helper of [`side_by_side`].
//! [`on_stage`] does the same for tools that launch several versions of the kernel.
//! The recorder uses only [`variable_names`] and [`side_by_side::SecondDriver`].

mod addresses;
mod code;
mod compare;
mod cuda;
pub mod export;
mod kernel;
mod memory;
mod moves;
mod objects;
mod placing;
mod report;
mod session;
pub mod side_by_side;
mod stage;
mod supervise;
mod variables;

pub use code::architectures;
pub use compare::{Difference, Errors, Tolerance};
pub use cuda::{Failure, status_name};
pub use report::{BufferReport, Ending, Report, Verdict, label};
pub use stage::{Run, Stage, Version, on_stage};
pub use supervise::replay;
pub use variables::variable_names;

use std::path::PathBuf;
use std::time::Duration;

/// How long one launch may take, unless another limit is given.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How often a launch that differs is run in all, unless another number is given.
pub const TRIES: u32 = 10;

/// How to replay.
#[derive(Clone, Debug)]
pub struct Options {
    /// The driver, if not the system's.
    pub driver: Option<PathBuf>,
    /// PTX, a cubin or a fatbin to run in place of the recorded module.
    pub module: Option<PathBuf>,
    /// Give each buffer an allocation of its own size, anywhere, and relocate known pointers.
    pub relocate: bool,
    /// A debugger or profiler is attached. Neither survives a fresh process once the driver is loaded.
    pub is_watched: bool,
    /// How to read and judge bytes that differ.
    pub tolerance: Option<Tolerance>,
    /// How often a launch that differs is run in all, to see whether its results vary.
    pub tries: u32,
    /// How many more launches to time.
    pub repeat: u32,
    /// For each launch.
    pub time_limit: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            driver: None,
            module: None,
            relocate: false,
            is_watched: false,
            tolerance: None,
            tries: TRIES,
            repeat: 0,
            time_limit: Some(TIME_LIMIT),
        }
    }
}

/// Why a launch could not be replayed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The capsule cannot be read.
    #[error(transparent)]
    Capsule(#[from] trace_format::capsule::Error),
    /// There is no driver.
    #[error(transparent)]
    Driver(#[from] cuda_driver::Error),
    /// The driver refused something other than the launch.
    #[error(transparent)]
    Call(#[from] Failure),
    /// The code will not do.
    #[error("{0}")]
    Code(String),
    /// A launch on a [`Stage`] was refused, or faulted.
    #[error("{what} failed with {}", status_name(*status))]
    Launch {
        /// The name of the version.
        what: &'static str,
        /// The `CUresult`.
        status: u32,
    },
    /// A launch on a [`Stage`] passed the time limit. Only the end of the process stops it.
    #[error("{0} was still running after {1:?}")]
    Hung(&'static str, Duration),
    /// The driver gave another address than the recorded one. A fresh process may get it.
    #[error("a recorded address is taken")]
    AddressTaken,
    /// The system refused.
    #[error("cannot {0}: {1}")]
    System(&'static str, std::io::Error),
}
