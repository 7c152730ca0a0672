//! Takes a call above the threshold: chooses its side, and runs it if that is the GPU.

mod choice;
mod run;

pub use choice::ran_on_cpu;
pub use run::{Outcome, try_on_gpu};
