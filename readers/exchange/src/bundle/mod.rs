//! A trace as one file for a bug report: a zip or tar archive.
//!
//! It holds `SUMMARY.md`, a folder for each process and one folder of images, so any archiver
//! unpacks it into a trace too.

mod contents;
mod fit;
mod format;
mod markdown;
mod redact;
mod redact_python;
mod verdict;

pub use contents::{Contents, Kind, Member};
pub use fit::{Relevance, Unfit};
pub use format::Format;
pub use markdown::markdown;
pub use redact::redact;

/// The summary's name in the archive.
pub const SUMMARY_FILE: &str = "SUMMARY.md";
