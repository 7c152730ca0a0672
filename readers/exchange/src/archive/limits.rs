//! The sizes beyond which an archive is not unpacked.

/// The most bytes that its files take together.
pub const UNPACKED_BYTES: u64 = 256 << 30;
/// Up to this size, its files may be any number of times larger than it is.
pub const ALWAYS_ALLOWED_BYTES: u64 = 512 << 20;
/// Beyond that, how many times larger than it they may be.
pub const EXPANSION: u64 = 1000;
/// A file of calls may expand this many times more, since a polling loop is a run of equal bytes.
pub const CALLS_EXPANSION: u64 = 25;
/// The least that a file or folder counts as.
pub const ENTRY_BYTES: u64 = 4096;
/// The most files and folders.
pub const ENTRIES: usize = 1 << 20;
/// The most bytes of headers, a long name among them, before one file.
pub const HEADER_BYTES: u64 = 64 << 10;
/// The most parts of a path.
pub const DEPTH: usize = 16;
/// The most archives inside one another.
pub const LAYERS: usize = 4;
