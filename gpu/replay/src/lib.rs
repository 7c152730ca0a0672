//! Runs a captured launch again, and compares what it does with what was recorded.
//!
//! [`replay`] is the way in. It may start the process afresh to get the recorded addresses, so it
//! is for programs that can begin again: `cutape replay` and the helper of [`side_by_side`].
//! [`on_stage`] does the same for tools that launch several versions of the kernel.
//! [`contents`] and [`export`] read a capsule without a GPU.
//! The recorder uses only [`variable_names`] and [`side_by_side::SecondDriver`].

pub mod addresses;
mod code;
mod compare;
pub mod contents;
mod error;
pub mod export;
mod gpu;
pub mod json;
mod kernel;
mod memory;
mod moves;
mod objects;
mod options;
mod placing;
mod report;
mod session;
mod shape;
pub mod side_by_side;
mod stage;
mod supervise;
mod variables;
mod variation;

pub use code::{Code, architectures};
pub use compare::{Difference, Errors, Tolerance};
pub use contents::label;
pub use error::{CodeError, Error};
pub use options::{Options, TRIES};
pub use report::{BufferReport, Ending, Report, Verdict};
pub use shape::Shape;
pub use stage::{Run, Stage, Version, on_stage};
pub use supervise::{STACK_BYTES, replay, this_command, with_addresses};
pub use variables::variable_names;
pub use variation::{Departure, Variation};
