//! Saved contents of the program's buffers: their two files, and reading them as numbers.
//!
//! `docs/snapshots.md` describes the files.

pub mod limits;
pub mod npy;
pub mod numbers;
mod parallel;
mod read;
mod write;

pub use read::{Chunks, ReadError, list};
pub use write::{Contents, SaveError, SourceError, Store};

use serde::{Deserialize, Serialize};

/// The file in a process's folder that lists its saved buffers, one a line.
pub const INDEX_FILE: &str = "buffers.jsonl";
/// The file that holds each distinct chunk once, as a Zstandard frame.
pub const CHUNKS_FILE: &str = "buffers.zst";

/// How the remark on a launch begins once its buffers are saved. Its number and a colon follow.
pub const SNAPSHOT_REMARK: &str = "snapshot of launch ";

/// The [`Buffer::launch`] of the buffers that a call's remark tells of.
pub fn launch_in_remark(remark: &str) -> Option<u64> {
    let (number, _) = remark.strip_prefix(SNAPSHOT_REMARK)?.split_once(':')?;
    number.parse().ok()
}

/// One line of the index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// When it was saved.
    pub when: When,
    /// The function that launched or copied.
    pub function: String,
    /// The kernel's id in the catalog.
    pub kernel: Option<u32>,
    /// Which of that kernel's launches it was, from 1.
    pub launch: Option<u64>,
    /// The id of the allocation on the device.
    pub allocation: Option<u64>,
    /// The allocator's block that it is, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<SavedBlock>,
    /// The device address of its first byte. 0 for a copy to or from an array.
    pub address: u64,
    /// Its length.
    pub bytes: u64,
    /// The offsets in it that the launch's arguments point at.
    pub offsets: Vec<u64>,
    /// After a launch: whether it differs from what it was before.
    pub changed: Option<bool>,
    /// Where each of its chunks lies.
    pub chunks: Vec<Frame>,
}

/// Names a block of a caching allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedBlock {
    /// Its id among the blocks of the trace.
    pub id: u64,
    /// The Python stack that allocated it.
    pub stack: crate::python::StackId,
}

/// The moment at which a buffer was saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// Before a launch.
    #[default]
    Before,
    /// After a launch.
    After,
    /// It is the data of a copy between host and device.
    Copy,
}

/// The offset and length of a frame in the file of chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame(pub u64, pub u32);
