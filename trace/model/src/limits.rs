//! What keeps the model small. Past a limit it forgets, and never guesses.

/// Ended allocations that are remembered until their addresses are used again.
pub const ENDED: usize = 1 << 14;
/// How many of those a checkpoint holds.
pub const ENDED_IN_CHECKPOINT: usize = 64;
/// Threads whose current context is remembered. A thread's end is not seen.
pub const THREADS: usize = 1 << 12;
/// The depth of a thread's stack of contexts.
pub const CONTEXT_STACK: usize = 64;
/// Allocating calls that are under way at one time.
pub const PENDING: usize = 1 << 10;
/// The driver shares memory between processes in blocks of this size.
pub const IPC_BLOCK: u64 = 2 << 20;
