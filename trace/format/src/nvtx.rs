//! The notes and catalog entries of what a program says through NVTX.
//!
//! A program may make a new name for each step, so names travel in notes, and not in the catalog.

use crate::note::{Kind, WORDS};
use serde::{Deserialize, Serialize};

/// A range began: its id, its flags, and the lengths of its domain's name and of its own.
pub const BEGIN: Kind = Kind(32);
/// A range ended, perhaps on another thread: its id.
pub const END: Kind = Kind(33);
/// A mark. Its integers are as in [`BEGIN`], with 0 for an id.
pub const MARK: Kind = Kind(34);
/// Part of the two names of the thread's next [`BEGIN`] or [`MARK`]: its offset, then 8 bytes in
/// each integer. This kind is private.
pub const TEXT: Kind = Kind(112);

/// A flag: the range was pushed, so it nests with the thread's others of its domain.
pub const PUSHED: u64 = 1;

/// The bytes that one [`TEXT`] holds.
pub const TEXT_BYTES: usize = 8 * (WORDS - 1);
/// A longer name is cut.
pub const NAME_BYTES: usize = 256;
/// The most ranges of one thread that are open at once.
pub const OPEN_RANGES: usize = 128;
/// The most names that a process gives to threads and streams.
pub const NAMES: usize = 4096;

/// Something that a program can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Named {
    /// By its id in the operating system.
    Thread(u32),
    /// By its handle.
    Stream(u64),
}
