//! Lists calls, one a line, as text or JSON.

mod block_keys;
mod follow;
mod json;
mod lines;
mod places;
mod repeats;
mod text;

pub use crate::describe::palette::Palette;
pub use follow::follow;
pub use lines::{Options, write};
