//! What progress marks need to know: their memory, the streams, the kernels and the budget.

pub mod board;
pub mod budget;
pub mod memory;
pub mod overlap;
pub mod pinned;
pub mod queues;
