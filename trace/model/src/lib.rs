//! Follows a process's allocations from its calls, so that an address can be named.
//!
//! The recorder and the readers of a trace use the same [`Model`]. Its memory grows with what the
//! process holds at one time, never with the length of the run.

#![forbid(unsafe_code)]

mod allocation;
mod checkpoint;
mod contexts;
mod effects;
pub mod limits;
mod model;
mod node;
mod pointers;
mod transfer;

pub use allocation::{Allocation, Cause, End, Moment, Site};
pub use checkpoint::Checkpoint;
pub use cuda_api::{MemoryKind, Place};
pub use effects::channel_bytes;
pub use effects::ends_capture;
pub use model::{Model, Usage};
pub use node::{NodeWork, node_work};
pub use pointers::{Pointer, words};
pub use transfer::{Direction, Region, Transfer, transfers};
