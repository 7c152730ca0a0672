//! What the library needs of Linux, the C library and the processor, knowing nothing of BLAS.

pub mod c_call;
pub mod fork_guard;
pub mod list;
pub mod loader;
pub mod process;
pub mod stack;
pub mod streaming;
pub mod thread_pool;
pub mod untracked;
