//! A count of bytes, with its peak.

use serde::{Deserialize, Serialize};

/// How much memory a process holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Bytes now.
    pub held: u64,
    /// The most bytes at one time.
    pub peak: u64,
}

impl Usage {
    #[inline]
    pub(crate) fn change(&mut self, change: Change, size: u64) {
        self.held = change(self.held, size);
        self.peak = self.peak.max(self.held);
    }
}

/// Adds or subtracts.
pub(crate) type Change = fn(u64, u64) -> u64;
