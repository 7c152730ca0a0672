//! The bounds that keep a comparison's time linear and its memory flat.

/// How many calls of a thread are searched for the place where two runs meet again.
pub const WINDOW: usize = 16_384;
/// Bytes of calls that wait for the other run's. Beyond it, threads take turns in further readings.
pub const WAITING_BYTES: usize = 256 << 20;
/// Bytes of calls without a match that wait for one on another thread.
pub const LEFTOVER_BYTES: usize = 64 << 20;
/// How many calls that look the same are tried as that match.
pub const CANDIDATES: usize = 32;
/// How many distinct queries of a process are compared.
pub const QUERIES: usize = 200_000;
/// How many of a thread's first calls decide which thread of the other run it is.
pub const SURVEYED_CALLS: u64 = 2_000;
/// With more threads than this that have no twin, they are matched in the order of their start.
pub const UNLIKE_THREADS: usize = 1_000;
/// How many pairs of places in pools of memory are remembered. After that, pairing starts afresh.
pub const PLACES: usize = 250_000;
/// How many changed calls are remembered, so that their outputs are no further difference.
pub const CHANGED_CALLS: usize = 100_000;
/// How many differences of each kind are described. All are counted.
pub const DESCRIBED: usize = 20;
/// How many fields of one difference are described.
pub const FIELDS: usize = 16;
