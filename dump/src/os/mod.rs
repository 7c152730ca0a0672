//! All that is particular to Linux or x86-64. No other layer uses `libc` or assembly.

pub mod clock;
pub mod cpu;
pub mod descriptors;
pub mod hot;
pub mod loader;
pub mod mapping;
pub mod memory;
pub mod process;
mod signals;
mod sync;
pub mod threads;
pub mod thunks;

pub use signals::{BlockedSignals, on_large_stack, uninterrupted};
pub use sync::{NoWaitOnce, lock};
