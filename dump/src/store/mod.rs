//! What a process writes: its folder, `calls.bin`, the catalog, the log and warnings.

mod calls_file;
pub mod delta_bases;
pub mod folder;
mod identity;
mod output;
mod region;
pub mod settings;
pub mod words;
pub mod writer;

pub use output::Store;
