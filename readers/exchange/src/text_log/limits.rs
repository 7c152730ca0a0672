//! The sizes beyond which a line of a log is not read.

/// The longest line, in bytes. A longer one is counted as unread.
pub const LINE_BYTES: usize = 2 << 20;
/// How deep brackets nest in an argument.
pub const NESTING: usize = 32;
/// The most bytes that are kept of the remarks under one call.
pub const REMARK_BYTES: usize = 1 << 20;
/// The most bytes that one call's arrays and structs take once encoded.
pub const CALL_BYTES: usize = 4 << 20;
/// The most parameters of a kernel.
pub const PARAMETERS: usize = 4096;
/// The most devices that are listed.
pub const DEVICES: u32 = 1024;
