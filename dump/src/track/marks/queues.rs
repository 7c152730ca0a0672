//! Knows whether each stream has a hardware queue to itself.
//!
//! A mark behind a running kernel holds up its whole queue, and so any other stream in it. Before a
//! launch that costs nothing, as the launch would hold it up too. After a launch it would.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The queues of a context, unless a variable asks for another number.
const USUAL: u32 = 8;
const MOST: u32 = 32;

pub struct Queues {
    count: AtomicU32,
    /// The streams that the process has had, not counting legacy ones.
    streams: AtomicU32,
}

impl Queues {
    pub const fn new() -> Self {
        Self {
            count: AtomicU32::new(0),
            streams: AtomicU32::new(0),
        }
    }

    /// Reads the variable, as the driver does in `cuInit`.
    pub fn count_them(&self) {
        let asked = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok();
        let count = asked.map_or(USUAL, |text| text.trim().parse().unwrap_or(1));
        let _ = (self.count).compare_exchange(0, count.clamp(1, MOST), Relaxed, Relaxed);
    }

    pub fn add_stream(&self) {
        let _ = (self.streams).fetch_update(Relaxed, Relaxed, |streams| streams.checked_add(1));
    }

    /// It leaves one for the legacy stream, and one for a stream that is yet to be made.
    #[inline]
    pub fn are_enough(&self) -> bool {
        self.streams.load(Relaxed).saturating_add(2) <= self.count.load(Relaxed)
    }
}
