//! Finds fences that are stronger than a launch needs, by instrumenting the kernel's PTX.
//!
//! A [`Survey`] reads the kernel. [`observe`] replays an [`instrument`]ed copy, which keeps a shadow
//! of global memory and reports the accesses around each fence. [`judge`] turns that evidence into
//! verdicts, [`apply`] edits the PTX by them, and [`verify`] measures the edit. Only `observe` and
//! `verify` need a GPU. An [`Analysis`] takes a kernel's [`capsules`] through all these steps, with
//! the GPU's part in a [`worker`] process. `docs/fences.md` gives the rule.
//!
//! A word is *contested* if it is written, and touched by more than one block.

mod adjacent;
mod advise;
mod analysis;
mod calls;
pub mod capsules;
mod comparison;
mod effect;
mod error;
mod evidence;
mod hooks;
mod instrument;
pub mod json;
mod layout;
pub mod limits;
mod names;
mod observe;
mod place;
mod polls;
mod reader;
mod runtime;
mod shadow;
mod sites;
mod source;
mod survey;
mod verdict;
mod verify;
pub mod watchdog;
pub mod worker;

pub use advise::apply;
pub use analysis::{Analysis, Launch, Request, compare_kernels};
pub use error::{Error, WorkerError};
pub use evidence::{Doubt, Evidence, Observation, Outputs, Seen, Witness, Word};
pub use instrument::instrument;
pub use observe::observe;
pub use place::{Line, Place};
pub use runtime::Shape;
pub use sites::{Access, Fence};
pub use source::ptx_of;
pub use survey::Survey;
pub use verdict::{Finding, Named, Verdict, judge};
pub use verify::{Speed, Verification, verify};
