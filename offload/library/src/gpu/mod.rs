//! Runs calls on the GPU, through the driver and cuBLAS.

mod calibrate;
mod cublas;
mod cublas_search;
pub mod device;
mod engine;
mod error;
mod packing;
mod session;
mod stream;
mod tiled;
mod whole;

pub use engine::Traffic;
pub use error::Result;
pub use session::{Progress, check_presence, describe, disable, phase, run, start, stop};
