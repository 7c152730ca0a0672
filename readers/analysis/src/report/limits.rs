//! What keeps a page small and quick. The sizes add up to under 20 MB, whatever the trace.

/// Each of five groups of calls: the first, the last, those before and after the verdict's, and failures.
pub const CALL_GROUP_BYTES: usize = 1_700_000;
/// Each of three more: those that the verdict links to, each kernel's first launch, and other launches.
pub const LAUNCH_GROUP_BYTES: usize = 1_400_000;
/// Each of six other tables. The verdict and the notes share a seventh.
pub const TABLE_BYTES: usize = 1_000_000;
/// A trace with no more calls than this is listed with its repeated queries.
pub const SHORT_TRACE: u64 = 5_000;
/// Calls at the start, at the end, and before the call that the verdict names.
pub const NEIGHBOURS: u64 = 5_000;
/// Calls after the one that the verdict names.
pub const AFTERMATH: u64 = 500;
/// The lines of one call.
pub const CALL_LINES: usize = 48;
/// The steps of the memory plot.
pub const PLOT_STEPS: usize = 600;
/// The changes of memory that are kept while a process is read. Then close ones are joined.
pub const PLOT_LEVELS: usize = 1 << 14;
/// The PTX that is checked, beyond that of loads that failed.
pub const PTX_BYTES: usize = 32 << 20;
/// The unfinished calls, and the modules with errors, that the verdict shows.
pub const VERDICT_ITEMS: usize = 4;
/// The suspects of one trouble.
pub const LINKED_SUSPECTS: usize = 200;
/// How many notes wait with the calls that may become neighbours. Older ones take effect early.
pub const WAITING_NOTES: usize = 1 << 16;
/// The Python lines of one process, and its ranges.
pub const PLACES: usize = 100;
