//! Why a kernel cannot be analysed.

use crate::limits;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Why a kernel cannot be analysed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The capsule cannot be read.
    #[error(transparent)]
    Capsule(#[from] trace_format::capsule::Error),
    /// Its module cannot be unpacked.
    #[error("its module is damaged: {0}")]
    Image(#[from] cuda_image::Error),
    /// Its module has only machine code for the kernel.
    #[error(
        "its module has no PTX for it, only {holds}; build it with PTX, as with `nvcc -arch=sm_{device}` \
         or `-gencode arch=compute_{device},code=compute_{device}`, and add -lineinfo for source lines"
    )]
    NoPtx {
        /// What the module has.
        holds: String,
        /// The number of the recorded GPU's architecture.
        device: u32,
    },
    /// The PTX has a mistake in this line.
    #[error("line {0} of its PTX cannot be read: {1}")]
    Syntax(u32, String),
    /// The PTX lacks the kernel.
    #[error("its PTX does not define it")]
    NoKernel,
    /// The PTX lacks what the instrumentation needs.
    #[error("its PTX must be for 64-bit addresses and sm_32 or later")]
    TooOld,
    /// See [`limits::ACCESSES`].
    #[error("it has {0} instructions that access global memory; the limit is {limit}", limit = limits::ACCESSES)]
    TooManyAccesses(usize),
    /// See [`limits::BLOCKS`].
    #[error("the launch has {0} blocks; the limit is {limit}", limit = limits::BLOCKS)]
    TooManyBlocks(u64),
    /// The instrumented module lacks this variable.
    #[error("the driver does not give the address of {0}")]
    NoVariable(&'static str),
    /// A replay failed in this process.
    #[error(transparent)]
    Replay(#[from] replay::Error),
    /// The replay of the launch with this number failed in the worker process.
    #[error("in launch {0}, {1}")]
    InLaunch(u64, WorkerError),
    /// A folder was named that holds no capsule.
    #[error("{} holds no capsule; `cutape run --capture KERNEL` writes them", .0.display())]
    NoCapsule(PathBuf),
}

/// Why the worker process gave no result.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// It failed with this message.
    #[error("{0}")]
    Reported(String),
    /// It ended without an answer.
    #[error("the replay's process ended with {0}")]
    Died(ExitStatus),
    /// The system refused.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    /// The job or its answer is damaged.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}
