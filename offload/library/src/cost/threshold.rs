//! The size below which a call goes straight to the CPU, without asking the model.

use blas_shared::routines::Routine;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Products up to 128³ never pay for the copies, unless the program's BLAS proves to be slow.
const FOR_MATRICES: u64 = 128 * 128 * 128 + 1;
const LOWEST_FOR_MATRICES: u64 = 64 * 64 * 64;
const FOR_VECTORS: u64 = 1 << 16;

/// A call that takes the CPU less than the first never gains from the GPU; one above the second may.
const QUICK_NS: u64 = 40_000;
const SLOW_NS: u64 = 300_000;

pub struct Threshold {
    size: AtomicU64,
    adapts: bool,
}

impl Threshold {
    /// With `admits_all`, no call is small.
    pub fn new(routine: Routine, admits_all: bool) -> Self {
        let (size, adapts) = match (admits_all, routine.level()) {
            (true, _) => (0.into(), false),
            (false, 3) => (FOR_MATRICES.into(), true),
            (false, _) => (FOR_VECTORS.into(), false),
        };
        Self { size, adapts }
    }

    #[inline]
    pub fn is_small(&self, size: u64) -> bool {
        size < self.size.load(Relaxed)
    }

    /// Learns from a call on the CPU.
    pub fn learn(&self, size: u64, nanoseconds: u64) {
        let old = self.size.load(Relaxed);
        // A large call that ends at once had nothing to do, or bad arguments.
        let is_quick = nanoseconds < QUICK_NS && nanoseconds > size >> 11;
        if self.adapts && is_quick && (old..8 * FOR_MATRICES).contains(&size) {
            self.size.store(size + 1, Relaxed);
        } else if self.adapts && nanoseconds > SLOW_NS && (LOWEST_FOR_MATRICES..old).contains(&size)
        {
            self.size.store(size, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threshold(name: &str, admits_all: bool) -> Threshold {
        Threshold::new(Routine::named(name).unwrap(), admits_all)
    }

    #[test]
    fn it_follows_the_speed_of_the_cpu() {
        let (products, cube) = (threshold("dgemm", false), |n: u64| n * n * n);
        assert!(products.is_small(cube(128)) && !products.is_small(cube(129)));
        products.learn(cube(200), 100);
        assert!(!products.is_small(cube(200)), "that call did nothing");
        products.learn(cube(200), 30_000);
        assert!(products.is_small(cube(200)) && !products.is_small(cube(201)));
        products.learn(cube(100), 1_000_000);
        assert!(products.is_small(cube(99)) && !products.is_small(cube(100)));
        products.learn(cube(8), 1_000_000);
        assert!(products.is_small(cube(8)), "that thread was interrupted");
    }

    #[test]
    fn it_stays_for_vectors_and_where_all_calls_are_wanted() {
        for fixed in [threshold("daxpy", false), threshold("dgemm", true)] {
            fixed.learn(1 << 22, 30_000);
            assert!(!fixed.is_small(1 << 22));
        }
        assert!(!threshold("dgemm", true).is_small(0));
    }
}
