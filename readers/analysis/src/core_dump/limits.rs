//! What bounds the time and memory that reading a core dump takes. Its memory sections are never read.

/// A full GPU has about three sections for each of its 300,000 threads.
pub const SECTIONS: u64 = 1 << 23;
/// One table, or one module's code.
pub const SECTION_BYTES: u64 = 1 << 30;
/// The frames of one thread, inlined calls included.
pub const FRAMES: usize = 64;
/// The name of a kernel, a function or a file.
pub const NAME_BYTES: usize = 64 << 10;
