//! What the library needs of Linux, the C library and the processor, knowing nothing of BLAS.

pub mod c_call;
pub mod descriptors;
pub mod floats;
pub mod fork_guard;
pub mod linkage;
pub mod list;
pub mod loader;
pub mod process;
pub mod stack;
pub mod streaming;
pub mod thread_pool;
pub mod untracked;
