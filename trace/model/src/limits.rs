//! What keeps the model small. Past a limit it forgets, and never guesses.

/// Ended allocations that are remembered until their addresses are used again.
pub const ENDED: usize = 1 << 14;
/// Parts of freed blocks that are remembered until their addresses are used again.
pub const FREED_BLOCKS: usize = 1 << 17;
/// Blocks that the recorder holds back from its model.
pub const DEFERRED_BLOCKS: usize = 1 << 14;
/// Pointers of captured launches whose blocks are remembered. Further ones get their whole pool.
pub const NODE_POINTERS: usize = 1 << 18;
/// A parameter up to this size is taken to have no unused slots, so that each pointer in it is meant.
pub const SMALL_PARAMETER_BYTES: usize = 64;
/// Changes to allocations that a reader can catch up on.
pub const CHANGES: usize = 1 << 14;
/// How many ended allocations of each sort, usual and other, a checkpoint holds.
pub const ENDED_IN_CHECKPOINT: usize = 64;
/// Threads whose current context is remembered. A thread's end is not seen.
pub const THREADS: usize = 1 << 12;
/// The depth of a thread's stack of contexts.
pub const CONTEXT_STACK: usize = 64;
/// Allocating calls that are under way at one time.
pub const PENDING: usize = 1 << 10;
/// The driver shares memory between processes in blocks of this size.
pub const IPC_BLOCK: u64 = 2 << 20;
/// The size of a file of checkpoints, and of what it expands to.
pub const CHECKPOINT_BYTES: u64 = 256 << 20;
/// The live allocations of a checkpoint, and its live blocks.
pub const CHECKPOINT_ALLOCATIONS: usize = 1 << 22;
/// The nodes of one graph, with those of its nested graphs. A larger one counts as unknown.
pub const GRAPH_NODES: usize = 1 << 18;
/// How deeply graphs are followed into each other.
pub const GRAPH_DEPTH: usize = 32;
/// Launches that are remembered until a wait shows that they ran. Older ones are only counted.
pub const LAUNCHES_IN_FLIGHT: usize = 1 << 16;
/// Handles of each sort that are remembered: ended ones, those with an owner, recorded events.
pub const HANDLES: usize = 1 << 17;
/// The most descriptors and plans of libraries that are followed at one time.
pub const LIBRARY_OBJECTS: usize = 1 << 18;
