//! The bytes of a trace on disk, and streaming reads of them.
//!
//! `docs/trace-format.md` describes the layout. Here a call is only a function id, argument words
//! and pieces of memory; `cuda_api` gives those a meaning. Saved buffers and capsules are here too.

#![forbid(unsafe_code)]

pub mod allocator;
pub mod atomic_file;
pub mod block;
pub mod buffers;
pub mod capsule;
pub mod catalog;
pub mod checksums;
pub mod clock;
pub mod core_dump;
pub mod delta;
pub mod duration;
pub mod gpu_time;
pub mod graph_marks;
pub mod late_images;
pub mod limits;
pub mod marks;
pub mod meta;
pub mod note;
pub mod nvtx;
pub mod polling;
pub mod python;
pub mod read;
pub mod record;
pub mod replayable;
pub mod scratch;
pub mod varint;
pub mod window;
pub mod write;

pub use trace_options::size;

/// The version of the trace format that is written. It and all earlier ones are read.
pub const VERSION: u32 = 2;

/// The file that says what the process was.
pub const META_FILE: &str = "meta.json";
/// The file of calls.
pub const CALLS_FILE: &str = "calls.bin";
/// The file that lists modules and kernels.
pub const CATALOG_FILE: &str = "catalog.jsonl";
/// The folder of module images, inside a process's folder or beside those of a job's ranks.
pub const IMAGES_FOLDER: &str = "images";
/// The folder of capsules, inside a process's folder.
pub const CAPSULES_FOLDER: &str = "capsules";
/// The calls as text.
pub const LOG_FILE: &str = "log.txt";
/// In a trace made from a text log, starts the remark on an argument that could not be read.
/// The argument's name, `: ` and its text follow.
pub const UNREAD_ARGUMENT: &str = "not read from the log: ";
/// Starts the remark that holds a message which the driver logged for a failed call.
pub const DRIVER_LOG: &str = "the driver's log: ";
