//! Why a launch could not be replayed.

use cuda_api::Status;
use cuda_driver::CallError;
use std::time::Duration;
use trace_format::duration;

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
    Call(#[from] CallError),
    /// The code will not do.
    #[error(transparent)]
    Code(#[from] CodeError),
    /// A launch on a [`Stage`](crate::Stage) was refused, or faulted.
    #[error("{what} failed with {status}")]
    Launch {
        /// The name of the version.
        what: &'static str,
        /// What the driver returned.
        status: Status,
    },
    /// A launch on a [`Stage`](crate::Stage) passed the time limit. Only the end of the process stops it.
    #[error("{0} was still running after {limit}", limit = duration::format(.1.as_nanos() as u64))]
    Hung(&'static str, Duration),
    /// The driver gave another address than the recorded one. A fresh process may get it.
    #[error("a recorded address is taken")]
    AddressTaken,
    /// The system refused.
    #[error("cannot {0}: {1}")]
    System(&'static str, std::io::Error),
}

/// What is wrong with a module.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe them")]
pub enum CodeError {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, std::io::Error),
    #[error("{0} is not PTX, a cubin or a fatbin")]
    UnknownFormat(String),
    #[error("{0} is damaged: {1}")]
    Damaged(String, cuda_image::Error),
    #[error("{module} has no kernel called {kernel}")]
    NoKernel { module: String, kernel: String },
    #[error(
        "{kernel} takes other parameters in {module}: their offsets and sizes are {found:?}, and \
         those recorded are {recorded:?}"
    )]
    OtherParameters {
        module: String,
        kernel: String,
        found: Vec<(u32, u32)>,
        recorded: Vec<(u32, u32)>,
    },
    #[error(
        "{module} is for another GPU architecture and has no PTX: it holds {holds}, and {gpu} is \
         sm_{}{}; replay on a GPU that fits, or give other code with --module",
        capability[0], capability[1]
    )]
    OtherArchitecture {
        module: String,
        holds: String,
        gpu: String,
        capability: [u32; 2],
    },
    #[error("cannot load {module} on {gpu}: {failure}{}", log.iter().flat_map(|line| ["; ", line]).collect::<String>())]
    Unloadable {
        module: String,
        gpu: String,
        failure: CallError,
        log: Vec<String>,
    },
}
