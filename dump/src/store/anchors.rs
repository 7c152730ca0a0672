//! Notes the time in the header of `calls.bin`, and keeps the counter rising when it jumps.

use crate::os::{clock, cpu, lock};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use trace_format::block::{Anchor, FileHeader};
use trace_format::clock::{ANCHOR_TICKS, Jump};

/// The counter and the monotonic clock may drift apart by this, and this share of the time.
const DRIFT_NS: f64 = 2e6;
const DRIFT_SHARE: f64 = 0.02;
/// How far apart an anchor's readings may be.
const ANCHOR_ERROR_NS: f64 = 50e3;
/// The ticks in a nanosecond on any processor.
const RATES: RangeInclusive<f64> = 0.1..=10.0;

pub struct Anchors {
    header: &'static [AtomicU64],
    stretch: Mutex<Stretch>,
}

/// The time since the last jump.
struct Stretch {
    start: Anchor,
    last: Anchor,
}

/// A moment that was noted.
pub struct Noted {
    /// The counter's values since the last jump, up to now.
    pub stretch: RangeInclusive<u64>,
    /// When the next is due.
    pub next: u64,
}

/// The ticks and nanoseconds from one anchor to another.
fn between(from: Anchor, to: Anchor) -> (f64, f64) {
    let signed = |from: u64, to: u64| to.wrapping_sub(from) as i64 as f64;
    (
        signed(from.ticks, to.ticks),
        signed(from.monotonic_ns, to.monotonic_ns),
    )
}

impl Stretch {
    /// If the counter jumped before `now`: by how many ticks it should have risen since the last anchor.
    fn jump_before(&self, now: Anchor) -> Option<u64> {
        let ((span_ticks, span_ns), (ticks, ns)) =
            (between(self.start, self.last), between(self.last, now));
        let (rate, error) = (
            span_ticks / span_ns,
            DRIFT_SHARE + ANCHOR_ERROR_NS / span_ns,
        );
        let (slowest, fastest) = match (0.0..0.5).contains(&error) {
            true => (rate * (1.0 - error), rate * (1.0 + error)),
            false => RATES.into_inner(),
        };
        let plausible = (ns - DRIFT_NS) * slowest..=(ns + DRIFT_NS) * fastest;
        (!plausible.contains(&ticks)).then_some((ns * rate.min(fastest)) as u64)
    }
}

impl Anchors {
    pub fn new(header: &'static [AtomicU64], start: Anchor) -> Self {
        let stretch = Mutex::new(Stretch { start, last: start });
        Self { header, stretch }
    }

    /// The longer the stretch, the better a reader knows the counter's rate, and the less often this is due.
    #[cold]
    pub fn note(&self) -> Noted {
        let stretch = &mut *lock(&self.stretch);
        let mut now = clock::anchor();
        if let Some(ticks) = stretch.jump_before(now) {
            // Later than any record so far, and than any thread's next anchor.
            let resumed = stretch.last.ticks + ticks.clamp(ANCHOR_TICKS + 1, 1 << 52);
            cpu::shift_ticks(resumed.wrapping_sub(now.ticks));
            now.ticks = resumed;
            self.list(Jump {
                before: stretch.last,
                after: now,
            });
            stretch.start = now;
        }
        stretch.last = now;
        let unused = (self.header[FileHeader::WHICH].load(Ordering::Relaxed) + 1) & 1;
        self.store(FileHeader::RECENT[unused as usize], now.words());
        self.header[FileHeader::WHICH].store(unused, Ordering::Release);
        let span = now.ticks.saturating_sub(stretch.start.ticks);
        Noted {
            stretch: stretch.start.ticks..=now.ticks,
            next: now.ticks + (span / 4).min(ANCHOR_TICKS),
        }
    }

    /// A jump for which the header has no room still keeps the order of the calls.
    fn list(&self, jump: Jump) {
        let count = &self.header[FileHeader::JUMPS];
        if let Some(at) = Jump::place(count.load(Ordering::Relaxed)) {
            self.store(at, jump.words());
            count.fetch_add(1, Ordering::Release);
        }
    }

    fn store(&self, at: usize, values: impl IntoIterator<Item = u64>) {
        for (word, value) in self.header[at..].iter().zip(values) {
            word.store(value, Ordering::Relaxed);
        }
    }
}
