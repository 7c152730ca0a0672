//! The readers of a trace. Each is a `trace_model::Consumer`, and returns data or fills a writer.

#![forbid(unsafe_code)]

mod by_kernel;
pub mod caveats;
pub mod check;
pub mod checksums;
pub mod core_dump;
pub mod core_fault;
pub mod cores;
mod describe;
pub mod diff;
mod each_process;
pub mod ending;
pub mod fault;
pub mod gpu_times;
pub mod labels;
mod launch_details;
mod launch_numbers;
pub mod limits;
pub mod listing;
pub mod machine;
mod memory_curve;
pub mod notable;
pub mod ptx_errors;
pub mod report;
pub mod signature;
pub mod stacks;
pub mod stream_places;
pub mod summary;
pub mod suspects;
pub mod timeline;
pub mod top;
pub mod traffic;
pub mod verdict;
