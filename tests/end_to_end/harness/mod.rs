//! Builds what the tests need, runs it in scratch folders, and reads the results.

/// Asserts that a text holds each of the pieces.
macro_rules! assert_has {
    ($text:expr, $($piece:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains($piece), "{:?} is not in:\n{text}", $piece);)+
    }};
}

/// Asserts that a text holds none of the pieces.
macro_rules! assert_lacks {
    ($text:expr, $($piece:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(!text.contains($piece), "{:?} is in:\n{text}", $piece);)+
    }};
}

/// Makes a test of each name, which passes the name and any further arguments to `$body`.
macro_rules! test_each {
    ($body:ident: $($name:ident $(($($argument:expr),*))?),+ $(,)?) => {
        $(#[test]
        fn $name() {
            $body(stringify!($name) $($(, $argument)*)?);
        })+
    };
}

pub mod build;
mod case;
pub mod images;
mod process;
mod reading;

pub use case::{Case, Mode};
pub use process::{Outcome, Running};
pub use reading::*;
pub use serde_json::{Value, json};
pub use test_support::skip;

/// A seeded source of numbers (SplitMix64).
pub struct Seeded(pub u64);

impl Seeded {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }
}
