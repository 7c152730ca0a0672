//! Ties the processor's counter to the system's clocks, and sleeps.

use crate::os::cpu::ticks;
use std::time::Duration;
use trace_format::block::Anchor;

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The host's monotonic clock.
pub fn now_ns() -> i64 {
    read(libc::CLOCK_MONOTONIC) as i64
}

/// Sleeps for less than a second. Unlike the library's sleep, this is no cancellation point.
pub fn sleep(time: Duration) {
    let time = [0, i64::from(time.subsec_nanos())];
    // SAFETY: the pointer is to a local with the layout of a `timespec`.
    unsafe { libc::syscall(libc::SYS_nanosleep, &time, 0usize) };
}

pub fn anchor() -> Anchor {
    let attempt = |_| {
        let before = ticks();
        let (monotonic_ns, wall_ns) = (read(libc::CLOCK_MONOTONIC), read(libc::CLOCK_REALTIME));
        let anchor = Anchor {
            ticks: before,
            monotonic_ns,
            wall_ns,
        };
        (ticks().wrapping_sub(before), anchor)
    };
    // The quickest attempt is the one that was not interrupted.
    (0..3).map(attempt).min().unwrap_or_default().1
}
