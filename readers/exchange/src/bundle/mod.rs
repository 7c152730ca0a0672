//! A trace as one file for a bug report: a tar archive, compressed with Zstandard.
//!
//! It holds `SUMMARY.md`, a folder for each process and one folder of images, so `tar` unpacks it
//! into a trace too.

pub mod limits;
mod markdown;
mod pack;
mod redact;
mod unpack;
mod verdict;

pub use markdown::markdown;
pub use pack::{Contents, Kind, Member, pack};
pub use redact::redact;
pub use unpack::{is_bundle, unpack};

/// The summary's name in the archive.
pub const SUMMARY_FILE: &str = "SUMMARY.md";
