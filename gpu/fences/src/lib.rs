//! Finds fences that are stronger than a launch needs, by instrumenting the kernel's PTX.
//!
//! A [`Survey`] reads the kernel. [`observe`] replays an [`instrument`]ed copy, which keeps a shadow
//! of global memory and reports the accesses around each fence. [`judge`] turns that evidence into
//! verdicts, [`apply`] edits the PTX by them, and [`verify`] measures the edit. Only `observe` and
//! `verify` need a GPU. `docs/fences.md` gives the rule.
//!
//! A word is *contested* if it is written, and touched by more than one block.

mod adjacent;
mod advise;
mod calls;
mod effect;
mod evidence;
mod hooks;
mod instrument;
mod layout;
pub mod limits;
mod names;
mod observe;
mod place;
mod reader;
mod runtime;
mod shadow;
mod source;
mod survey;
mod verdict;
mod verify;

pub use advise::apply;
pub use evidence::{Doubt, Evidence, Observation, Outputs, Seen, Witness, Word};
pub use instrument::instrument;
pub use observe::observe;
pub use place::{Line, Place};
pub use runtime::Shape;
pub use source::ptx_of;
pub use survey::{Access, Fence, Survey};
pub use verdict::{Finding, Named, Verdict, judge};
pub use verify::{Verification, verify};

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
}
