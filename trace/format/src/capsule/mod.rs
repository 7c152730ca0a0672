//! Writes and reads capsules: files that each hold one kernel launch and all that it needs.
//!
//! A [`Writer`] takes the code and the buffers, and becomes [`Armed`] once the "before" half is on
//! disk. After the launch it appends the blocks that changed. A [`Capsule`] checks a whole file
//! when it opens it, and then reads one block at a time. `docs/replay.md` gives the format.

mod buffer;
mod flaw;
mod framing;
mod launch;
pub mod limits;
mod read;
mod write;

pub use buffer::{ArrayShape, Buffer, MemoryKind, Part, Place};
pub use framing::{BLOCK_BYTES, Digest, VERSION, digest};
pub use launch::{
    Attribute, Device, Ending, FUNCTION_ATTRIBUTES, Launch, Object, Resource, Sampling,
};
pub use read::{Capsule, Cause, Error, When};
pub use write::{Armed, Writer};

/// The extension of a capsule's file name.
pub const EXTENSION: &str = "capsule";
/// The file name of the side-by-side helper, which lies beside the recorder.
pub const HELPER: &str = "cutape-side-by-side";

/// What the side-by-side helper says of one capsule, as a line of JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Answer {
    /// Whether the second driver gave another result, refused the launch or crashed.
    pub differs: bool,
    /// Whether it could be asked at all. If not, it neither differs nor agrees.
    pub compared: bool,
    /// Lines for the log. None if the results are identical and nothing had to be moved.
    pub remarks: Vec<String>,
}
