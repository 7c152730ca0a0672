//! The sizes that bound the memory of a writer and of a reader.

/// The length of every chunk but a buffer's last. It is part of the format.
pub const CHUNK_BYTES: usize = 1 << 20;
/// The longest frame. Zstandard adds under 1% to a chunk that it cannot shrink.
pub const FRAME_BYTES: usize = 2 * CHUNK_BYTES;
/// The longest line of the index, which is enough for a buffer of over 1 TiB.
pub const LINE_BYTES: u64 = 32 << 20;
/// How many distinct chunks a writer remembers. After that it starts afresh.
pub const REMEMBERED_CHUNKS: usize = 400_000;
/// The most threads that hash and compress one buffer.
pub const WORKERS: usize = 8;
