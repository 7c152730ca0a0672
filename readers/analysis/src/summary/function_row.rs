//! The calls of one function, whether the driver's or a library's.

use serde::Serialize;
use trace_model::Event;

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

impl FunctionRow {
    #[inline(always)]
    pub(super) fn add(&mut self, event: &Event) {
        self.calls += 1;
        self.failed += u64::from(event.failed());
        if let Some(duration) = event.raw.duration_ns {
            self.timed += 1;
            self.total_ns = self.total_ns.saturating_add(duration);
            self.max_ns = self.max_ns.max(duration);
        }
    }
}
