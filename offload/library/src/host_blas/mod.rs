//! The program's own BLAS: which function a caller means, and which conventions its library follows.

mod binding;
mod library;

pub use binding::Binding;
pub use library::Library;
