//! Measures the time between two events with no work between them, which is no part of any kernel's.

/// The median of so many samples counts.
const SAMPLES: usize = 15;
/// Once there are enough, one launch in so many gives another.
const SAMPLE_EVERY: u64 = 64;
/// What a launch adds to that, before its kernel starts: on an H200, 0.9 to 1.3 µs for most kernels.
const LAUNCH_NS: i64 = 1_000;

#[derive(Default)]
pub struct Overhead {
    launches: u64,
    /// The newest last.
    samples: Vec<i64>,
    median_ns: i64,
}

impl Overhead {
    /// Counts a launch that could give a sample, and says whether it should.
    pub fn is_due(&mut self) -> bool {
        self.launches += 1;
        self.samples.len() < SAMPLES || self.launches.is_multiple_of(SAMPLE_EVERY)
    }

    pub fn add(&mut self, sample_ns: i64) {
        if self.samples.len() == SAMPLES {
            self.samples.remove(0);
        }
        self.samples.push(sample_ns.max(0));
        let mut sorted = self.samples.clone();
        sorted.sort_unstable();
        self.median_ns = sorted[(sorted.len() - 1) / 2];
    }

    /// What remains of the time between two events.
    pub fn rest_of(&self, between_ns: i64) -> i64 {
        (between_ns - self.median_ns - self.median_ns.min(LAUNCH_NS)).max(0)
    }
}
