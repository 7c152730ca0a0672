//! What keeps the readers quick and small, however long or strange a trace is.

/// The size of a checkpoint of allocations.
pub const CHECKPOINT_BYTES: u64 = 64 << 20;
/// The nodes of one graph, with those of its nested graphs. A larger one counts as unknown.
pub const GRAPH_NODES: usize = 1 << 18;
/// How deeply graphs are followed into each other.
pub const GRAPH_DEPTH: usize = 32;
/// Launches that are remembered until a wait shows that they ran. Older ones are only counted.
pub const UNSETTLED_LAUNCHES: usize = 1 << 16;
/// Handles of each sort that are remembered: ended ones, those with an owner, recorded events.
pub const HANDLES: usize = 1 << 17;
/// Different findings a process. More are only counted.
pub const FINDINGS: usize = 1000;
/// PTX up to this size is parsed for the names and types of parameters.
pub const PTX_BYTES: usize = 2 << 20;
/// A fatbin up to this size is searched for such PTX.
pub const FATBIN_BYTES: usize = 512 << 10;
