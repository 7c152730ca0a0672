//! Finds the GPU code in files, folders and traces, and checks, counts or extracts it.

mod discovery;
mod error;
pub mod extract;
pub mod findings;
mod input;
pub mod stats;
mod supported;
mod traced;

pub use discovery::{Inputs, Text};
pub use error::Error;
pub use input::{Image, Input, Ptx, PtxTexts};
pub use supported::Supported;
pub use traced::{Images, TraceModule};
