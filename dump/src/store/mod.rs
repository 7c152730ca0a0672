//! What a process writes: its folder, `calls.bin`, the catalog, the log and warnings.

mod anchors;
pub mod burst;
pub mod calls_file;
pub mod delta_bases;
pub mod files;
pub mod folder;
mod folder_name;
mod identity;
mod images;
mod kept_file;
mod log;
pub mod marks_file;
mod output;
mod region;
pub mod settings;
pub mod space;
pub mod words;
pub mod writer;

pub use output::Store;
