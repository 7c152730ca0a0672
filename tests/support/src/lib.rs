//! What the tests of every crate share: how a test is skipped, and where compiled GPU code lies.

mod data;
mod skipping;

pub use data::{Image, Row, images, index, own_data, public_data};
pub use skipping::skip;
