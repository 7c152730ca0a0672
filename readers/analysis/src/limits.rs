//! What keeps the readers quick and small, however long or strange a trace is.

pub use trace_model::limits::HANDLES;

/// Different findings a process. More are only counted.
pub const FINDINGS: usize = 1000;
/// Origins of NaNs that reached the host, and as many others. Those still in memory are kept too.
pub const NAN_ORIGINS: usize = 10_000;
/// PTX up to this size is parsed for the names and types of parameters.
pub const PTX_BYTES: usize = 2 << 20;
/// A fatbin up to this size is searched for such PTX.
pub const FATBIN_BYTES: usize = 512 << 10;
/// A line of text, or a name, in a page.
pub const LINE_CHARACTERS: usize = 700;
/// The PTX errors that are shown for one module.
pub const PTX_ERRORS: usize = 20;
