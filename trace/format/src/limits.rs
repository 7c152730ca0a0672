//! The sizes that no trace exceeds, so that a reader can refuse a damaged one quickly.

/// The largest block of `calls.bin`, in bytes.
pub const BLOCK_BYTES: usize = 16 << 20;
/// The largest `meta.json`, and the longest line of `catalog.jsonl`, in bytes.
pub const JSON_BYTES: u64 = 32 << 20;
/// The most arguments that a call has.
pub const WORDS: usize = 40;
/// The most calls that are open inside one another on one thread.
pub const NESTING: usize = 64;
/// The most parameter bytes that a launch carries. CUDA's own limit is just below it.
pub const PARAMETER_BYTES: usize = 32 << 10;
/// The most frames of a native stack. The outermost are left out.
pub const FRAMES: usize = 128;
/// The same for a Python stack.
pub const PYTHON_FRAMES: usize = 1024;
/// The most characters of a Python file's path, or of a function's name.
pub const PYTHON_NAME_CHARACTERS: usize = 4096;
/// The most different stacks of one process, of each of those two kinds.
pub const STACKS: usize = 1 << 17;
/// The most problems that a reader lists for one process.
pub const PROBLEMS: usize = 20;
