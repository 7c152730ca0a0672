//! The calls of one function, whether the driver's or a library's.

use serde::Serialize;

/// The calls of one function.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FunctionRow {
    /// Its name.
    pub name: String,
    /// How many there were.
    pub calls: u64,
    /// How many failed.
    pub failed: u64,
    /// How many have a duration. Repeated queries do not.
    pub timed: u64,
    /// The sum of those durations.
    pub total_ns: u64,
    /// The longest.
    pub max_ns: u64,
}
