//! The model follows calls that are encoded as the recorder encodes them.

mod allocations;
mod blocks;
mod calls;
mod checkpoints;
mod contexts;
mod physical;
