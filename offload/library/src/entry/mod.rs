//! All that the library exports, and the hooks that run when the process starts, forks and ends.

mod allocator;
mod frame;
mod lifecycle;
mod routing;
mod stubs;
mod table;
