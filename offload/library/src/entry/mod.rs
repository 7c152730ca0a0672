//! All that the library exports, and the hooks that run when the process starts, forks and ends.

mod absent;
mod allocator;
mod closing;
mod frame;
mod lifecycle;
mod routing;
mod stubs;
mod table;
