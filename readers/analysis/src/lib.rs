//! Readers of a trace. Each takes the calls in time order, and returns data or fills a buffer.

#![forbid(unsafe_code)]

pub mod caveats;
pub mod check;
pub mod diff;
pub mod ending;
mod event;
pub mod fault;
pub mod gpu_times;
pub mod labels;
pub mod launch;
pub mod limits;
pub mod listing;
mod memory_curve;
pub mod report;
pub mod signature;
pub mod stacks;
pub mod state;
pub mod summary;
pub mod timeline;
pub mod traffic;
mod unsettled;

pub use event::{Event, is_routine, read_all, read_into};
