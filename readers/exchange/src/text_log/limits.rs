//! The sizes beyond which a line of a log is not read.

/// The longest line, in bytes. A longer one is counted as unread.
pub const LINE_BYTES: usize = 2 << 20;
/// The most lines over which one call is wrapped.
pub const WRAPPED_PIECES: u64 = 256;
/// The fewest columns at which a library's status is taken to be wrapped.
pub const NARROWEST_WRAP: usize = 40;
/// The longest prefix that is looked for on the lines after a call.
pub const PREFIX_BYTES: usize = 1024;
/// The longest name of a function.
pub const NAME_BYTES: usize = 256;
/// The most words before a bracket that are tried as the function of one line.
pub const CANDIDATES: usize = 16;
/// How many lines tell whether a number before each line is a rank.
pub const SURVEYED_LINES: usize = 256;
/// The most processes in one log.
pub const PROCESSES: usize = 256;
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
