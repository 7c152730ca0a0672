//! A BLAS call in one form: how it is read, what memory it touches, how it is tiled and passed on.

mod arguments;
pub mod decode;
mod encode;
mod operands;
mod tiles;

pub use arguments::Call;
pub use operands::{Operand, Region, Triangle};
pub use tiles::{LARGEST_BLOCK, Plan};
