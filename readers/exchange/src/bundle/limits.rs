//! The sizes beyond which a bundle is not unpacked.

/// The most bytes that its files take together.
pub const UNPACKED_BYTES: u64 = 256 << 30;
/// The most files and folders.
pub const ENTRIES: usize = 1 << 20;
/// The most bytes of headers, a long name among them, before one file.
pub const HEADER_BYTES: u64 = 64 << 10;
/// The most parts of a path.
pub const DEPTH: usize = 16;
