//! The sizes beyond which a kernel is not analysed.

/// The most instructions that access global memory, in a kernel and the functions that it calls.
pub const ACCESSES: usize = (1 << crate::layout::SITE_BITS) - 1;
/// The most blocks in a launch.
pub const BLOCKS: u64 = 1 << 26;
/// After this many runs that each find more contested words in a buffer, all of it is presumed so.
pub const RUNS_TO_SETTLE: u32 = 4;
