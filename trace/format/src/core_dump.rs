//! The files through which a process's folder leads to the driver's core dump.

/// The dump of `--core`.
pub const FILE: &str = "core.nvcudmp";
/// Holds the absolute path of a dump that the driver's own variables ask for. As in
/// `CUDA_COREDUMP_FILE`, `%p`, `%h` and `%t` stand for the process id, the host and the time.
pub const PATTERN_FILE: &str = "core-pattern.txt";
