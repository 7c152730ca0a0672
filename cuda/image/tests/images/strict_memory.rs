//! A `Memory` that notices every read outside the bytes that it was given.

use cuda_image::{Located, Memory, locate};
use std::cell::Cell;

#[derive(Default)]
pub struct StrictMemory {
    regions: Vec<(u64, Vec<u8>)>,
    pub refused: Cell<u32>,
    pub bytes_read: Cell<usize>,
}

impl StrictMemory {
    pub fn with(mut self, address: u64, bytes: &[u8]) -> Self {
        self.regions.push((address, bytes.to_vec()));
        self
    }

    fn get(&self, address: u64, size: u64) -> Option<&[u8]> {
        self.regions.iter().find_map(|(start, bytes)| {
            bytes
                .get(address.checked_sub(*start)? as usize..)?
                .get(..size as usize)
        })
    }

    /// What a recorder would store. Fails if a range is empty or not readable.
    pub fn stored(&self, located: &Located) -> Vec<u8> {
        assert!(located.ranges.iter().all(|range| !range.is_empty()));
        let parts = located.ranges.iter().map(|range| {
            self.get(range.start, range.end - range.start)
                .expect("a readable range")
        });
        parts.collect::<Vec<_>>().concat()
    }

    /// The image at `address`. Fails on a problem or an over-read.
    pub fn whole_image(&self, address: u64) -> Vec<u8> {
        let located = locate(self, address);
        assert_eq!(located.problem, None);
        assert_eq!(self.refused.get(), 0, "read past the end");
        self.stored(&located)
    }
}

impl Memory for StrictMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Some(bytes) = self.get(address, into.len() as u64) else {
            self.refused.set(self.refused.get() + 1);
            return false;
        };
        self.bytes_read.set(self.bytes_read.get() + into.len());
        into.copy_from_slice(bytes);
        true
    }
}
