//! Turns the processor's counter into real time, also across the places where it jumped.
//!
//! After a jump the recorder shifts the counter so that it goes on rising, and notes the anchors on
//! both sides. Each stretch between two jumps has a rate of its own.

use crate::block::{Anchor, FileHeader, PAGE};
use crate::varint::little_endian;

/// The most ticks by which a record follows the latest anchor.
pub const ANCHOR_TICKS: u64 = 300_000_000;

/// The last anchor before a jump of the counter, and the first after it.
#[derive(Clone, Copy, Debug)]
pub struct Jump {
    /// Where a stretch ends.
    pub before: Anchor,
    /// Where the next begins.
    pub after: Anchor,
}

impl Jump {
    const WORDS: usize = 6;

    /// The first word of a jump's place in the file's header, if that has room for so many.
    pub fn place(index: u64) -> Option<usize> {
        let at = FileHeader::JUMPS + 1 + Self::WORDS * index.min(PAGE as u64) as usize;
        (at + Self::WORDS <= PAGE / 8).then_some(at)
    }

    /// The jump as it is stored.
    pub fn words(self) -> impl Iterator<Item = u64> {
        self.before.words().into_iter().chain(self.after.words())
    }

    /// Those that a header's page lists.
    pub(crate) fn listed(page: &[u8; PAGE]) -> Vec<Self> {
        let words: Vec<_> = page.chunks(8).map(little_endian).collect();
        let places = (0..words[FileHeader::JUMPS]).map_while(Self::place);
        let read = |at| Self {
            before: Anchor::at(&words, at),
            after: Anchor::at(&words, at + 3),
        };
        places.map(read).collect()
    }
}

/// This allows a tick of 4 µs, and errs by under a nanosecond in two weeks at 3 GHz.
const FRACTION_BITS: u32 = 52;

/// One rate for all threads, so that they keep the order of the counter.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    start: Anchor,
    /// With [`FRACTION_BITS`] after the point.
    ns_per_tick: u64,
    /// Where the next stretch begins. No time in this one is later.
    end_ns: u64,
}

impl Stretch {
    fn new(start: Anchor, latest: Anchor) -> Self {
        let ns = latest.monotonic_ns.saturating_sub(start.monotonic_ns);
        Self {
            start,
            ns_per_tick: match latest.ticks.saturating_sub(start.ticks) {
                0 => 0,
                ticks => (u128::from(ns) << FRACTION_BITS)
                    .div_ceil(ticks.into())
                    .try_into()
                    .unwrap_or(u64::MAX),
            },
            end_ns: u64::MAX,
        }
    }

    #[inline]
    fn wall_ns(&self, ticks: u64) -> u64 {
        let elapsed = ticks.saturating_sub(self.start.ticks);
        let ns = (u128::from(elapsed) * u128::from(self.ns_per_tick)) >> FRACTION_BITS;
        (u128::from(self.start.wall_ns) + ns).min(self.end_ns.into()) as u64
    }
}

/// The clock of one process.
#[derive(Debug)]
pub(crate) struct Clock {
    earlier: Vec<Stretch>,
    last: Stretch,
}

impl Clock {
    pub fn new(mut start: Anchor, jumps: &[Jump], latest: Anchor) -> Self {
        let mut earlier = Vec::new();
        for &Jump { before, after } in jumps {
            let stretch = Stretch::new(start, before);
            start = after;
            // The new host's clock may be behind the old one's.
            if after.wall_ns < stretch.wall_ns(before.ticks) {
                start.wall_ns = stretch.wall_ns(before.ticks.saturating_add(ANCHOR_TICKS));
            }
            let end_ns = start.wall_ns;
            earlier.push(Stretch { end_ns, ..stretch });
        }
        let last = Stretch::new(start, latest);
        Self { earlier, last }
    }

    /// The latest stretch that had begun, or else the first.
    #[inline]
    fn stretch(&self, had_begun: impl Fn(&Anchor) -> bool) -> &Stretch {
        match self.earlier.first() {
            Some(first) if !had_begun(&self.last.start) => {
                (self.earlier.iter().rfind(|one| had_begun(&one.start))).unwrap_or(first)
            }
            _ => &self.last,
        }
    }

    /// The wall-clock time of a counter value.
    #[inline]
    pub fn of_ticks(&self, ticks: u64) -> u64 {
        self.stretch(|start| start.ticks <= ticks).wall_ns(ticks)
    }

    /// The wall-clock time of a value of `CLOCK_MONOTONIC`.
    pub fn of_monotonic(&self, ns: u64) -> u64 {
        let start = self.stretch(|start| start.monotonic_ns <= ns).start;
        (start.wall_ns).saturating_add(ns.saturating_sub(start.monotonic_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Ten seconds at 2 GHz from second 100, then ten at 4 GHz from `resumed`.
    fn moved(resumed: u64) -> Clock {
        let anchor = |ticks, monotonic, wall| Anchor {
            ticks: ticks * SECOND,
            monotonic_ns: monotonic * SECOND,
            wall_ns: wall * SECOND,
        };
        let (before, after) = (anchor(20, 10, 110), anchor(21, 11, resumed));
        let latest = anchor(61, 21, resumed + 10);
        Clock::new(anchor(0, 0, 100), &[Jump { before, after }], latest)
    }

    #[test]
    fn each_host_has_its_own_rate_and_the_pause_between_them_shows() {
        let clock = moved(500);
        let times = [10, 21, 41].map(|ticks| clock.of_ticks(ticks * SECOND) / SECOND);
        assert_eq!(times, [105, 500, 505]);
        let times = [5, 16].map(|seconds| clock.of_monotonic(seconds * SECOND) / SECOND);
        assert_eq!(times, [105, 505]);
    }

    #[test]
    fn a_host_whose_clock_is_behind_keeps_the_order() {
        let clock = moved(50);
        let ticks = [20 * SECOND, 20 * SECOND + 1000, 21 * SECOND, 41 * SECOND];
        let times = ticks.map(|ticks| clock.of_ticks(ticks));
        assert!(times.is_sorted_by(|a, b| a < b), "{times:?}");
        assert_eq!(times[3] - times[2], 5 * SECOND);
    }
}
