//! The cost model: predicts how long a call takes on each side, and learns from how long calls took.

mod cache;
mod model;
mod speeds;
mod threshold;

pub use model::{Circumstances, Decision, Estimate, Phase, save, with_model};
pub use speeds::{CpuRates, GpuSpeeds, probe_order};
pub use threshold::Threshold;
