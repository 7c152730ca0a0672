//! All that is particular to Linux or the processor. No other layer uses `libc` or assembly.

pub mod asker;
pub mod clock;
pub mod cpu;
pub mod descriptors;
pub mod disk;
pub mod environment;
pub mod exports;
mod heap;
pub mod helpers;
pub mod hot;
pub mod imports;
pub mod known_pages;
pub mod loader;
pub mod mapping;
pub mod memory;
pub mod order;
pub mod pages;
pub mod pause;
pub mod process;
pub mod processor;
pub mod signals;
mod stack;
mod sync;
pub mod threads;
pub mod thunks;
mod trails;
pub mod unwind;

pub use signals::BlockedSignals;
pub use stack::{on_own_stack, uninterrupted};
pub use sync::{Locked, NoWaitOnce, lock};
