//! What the other layers need of the processor: its counter, its caches and short loads.

use crate::os::{hot::HOT, processor};
use std::sync::atomic::Ordering;

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// Roughly a millisecond, on any processor. Only for deciding how often to do something.
pub const MILLISECOND: u64 = 3_000_000;

/// The time. Whatever follows this reading, on any thread, reads a later one.
#[inline(always)]
pub fn ticks() -> u64 {
    let counter = processor::counter();
    counter.wrapping_add(HOT.tick_offset.load(Ordering::Relaxed))
}

/// Moves what [`ticks`] gives from now on. The sum wraps around.
pub fn shift_ticks(by: u64) {
    HOT.tick_offset.fetch_add(by, Ordering::Relaxed);
}

/// Reads the counter no sooner than the lock before it was taken.
pub fn ordered_ticks() -> u64 {
    processor::finish_loads();
    ticks()
}

/// Marks a branch as rare, so that its code is kept out of the cache lines of the usual one.
#[cold]
#[inline(always)]
pub fn rare() {}

/// Starts to bring so many cache lines in. They may be anywhere, and unmapped.
#[inline(always)]
pub fn prefetch<T>(start: *const T, lines: usize) {
    for line in (0..lines).map(|line| start.cast::<u8>().wrapping_add(LINE * line)) {
        processor::prefetch_line(line);
    }
}

/// Reads a number of 1 to 8 bytes without a check, and without branching on its size.
///
/// # Safety
/// Those bytes must be readable.
#[inline(always)]
pub unsafe fn short_number(address: u64, size: u64) -> u64 {
    let before = (address % 8).min(8 - size);
    // SAFETY: the load stays within the aligned words that hold those bytes, so it cannot fault.
    // Rust itself may not read beside a value, hence the assembly.
    let word = unsafe { processor::load_word(address - before) };
    word << (8 * (8 - size - before)) >> (8 * (8 - size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_readings_of_the_counter_are_equal() {
        let readings: Vec<_> = (0..10_000).map(|_| ordered_ticks()).collect();
        assert!(readings.is_sorted_by(|earlier, later| earlier < later));
    }
}
