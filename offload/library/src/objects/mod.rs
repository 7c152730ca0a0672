//! Tracks large allocations, and places those that the heuristic picks in managed memory.

pub mod fork;
pub mod managed;
pub mod registry;
pub mod tracking;
