//! Decides which launches are pinned by default, that is, get a mark on each side.
//!
//! A mark takes about 1 µs of the host's time and 2 µs of its stream's. So time is to spare only
//! while neither is in a hurry: marks are earned by the time that passes.
//!
//! Threads may lose each other's updates, which only shifts the budget a little.

use crate::os::cpu::MILLISECOND;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Elsewhere, a stream gets a mark after so many launches.
pub const GROUP: u32 = trace_format::marks::GROUP as u32;
/// The marks that a process starts with, which cost a few milliseconds in all.
const ALLOWANCE: u32 = 2048;
/// The time that earns a mark.
const PRICE: u64 = MILLISECOND / 2;
/// How many can be saved up for any launches, and for those of a stream that lags behind the host.
const SAVINGS: [u64; 2] = [32, 1024];
/// A stream lags if so many launches are queued.
pub const LAG: u32 = 3 * GROUP;
/// How far the balance of own and other launches remembers.
const BALANCE: i32 = 4096;

pub struct Budget {
    /// For each kind of savings: the time up to which it is spent.
    spent_until: [AtomicU64; 2],
    allowance: AtomicU32,
    /// The launches of the program's own kernels, less the others.
    balance: AtomicI32,
}

impl Budget {
    pub const fn new() -> Self {
        Self {
            spent_until: [const { AtomicU64::new(0) }; 2],
            allowance: AtomicU32::new(ALLOWANCE),
            balance: AtomicI32::new(0),
        }
    }

    /// Counts a launch, and says whether it is to be pinned.
    #[inline(always)]
    pub fn pins(&self, is_own: bool, stream_lags: bool, now: u64) -> bool {
        let balance = self.balance.load(Relaxed) + if is_own { 1 } else { -1 };
        self.balance
            .store(balance.clamp(-BALANCE, BALANCE), Relaxed);
        // Half of them is not yet most, in whatever order they come.
        (is_own && balance <= BALANCE / 16)
            || self.allowance.load(Relaxed) > 0
            || now >= self.spent_until[usize::from(stream_lags)].load(Relaxed) + PRICE
    }

    /// Takes a mark that was placed for any reason. There are no debts.
    #[inline]
    pub fn spend(&self, now: u64) {
        (self.allowance).store(self.allowance.load(Relaxed).saturating_sub(1), Relaxed);
        for (spent_until, most) in self.spent_until.iter().zip(SAVINGS) {
            let from = spent_until
                .load(Relaxed)
                .max(now.saturating_sub(most * PRICE));
            spent_until.store(now.min(from + PRICE), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the last 10,000 launches of a long run are pinned.
    fn pinned(apart_us: u64, lags: bool, is_own: fn(u64) -> bool) -> usize {
        let budget = Budget::new();
        let is_pinned = |launch: u64| {
            let now = launch * apart_us * MILLISECOND / 1000;
            let pins = budget.pins(is_own(launch), lags, now);
            if pins || launch.is_multiple_of(GROUP.into()) {
                budget.spend(now);
            }
            pins
        };
        let all = Vec::from_iter((0..30_000).map(is_pinned));
        all[20_000..].iter().filter(|pins| **pins).count()
    }

    #[test]
    fn a_host_in_a_hurry_pins_only_own_kernels_that_are_not_most() {
        assert_eq!(pinned(40, false, |_| false), 0);
        assert_eq!(pinned(40, false, |launch| launch % 2 == 0), 5000);
        assert_eq!(pinned(40, false, |launch| launch % 4 != 0), 0);
    }

    #[test]
    fn slow_launches_are_all_pinned() {
        assert_eq!(pinned(600, false, |_| false), 10_000);
        assert_eq!(pinned(600, true, |_| true), 10_000);
    }
}
