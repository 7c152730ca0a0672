//! Mapped pages of `calls.bin`.

use crate::os::mapping::Mapping;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use trace_format::block::{self, PAGE};

/// The bytes of the seal that ends a region.
pub const SEAL_BYTES: usize = 8;

/// Whole pages of the file, mapped. Blocks fill them from the start, and at every moment cover them.
pub struct Region {
    pub start: *mut u8,
    pub size: usize,
    /// Where the next block begins.
    pub used: usize,
    /// Where it lies in the file.
    pub offset: u64,
    /// Unmapped when the last region in it is dropped.
    mapping: Arc<Mapping>,
}

// SAFETY: a region is the only view of its part of the file, and has one owner at a time.
unsafe impl Send for Region {}

impl Region {
    /// Maps a part of the file, and makes it free.
    pub fn map(file: &File, offset: u64, size: usize) -> io::Result<Self> {
        let mapping = Arc::new(Mapping::of_file(file, offset, size)?);
        let region = Self {
            start: mapping.start as _,
            size,
            used: 0,
            offset,
            mapping,
        };
        region.populate_part(0, PAGE)?;
        region.populate_part(size - PAGE, PAGE)?;
        region.mark_rest_free();
        region.seal();
        Ok(region)
    }

    /// Keeps `size` bytes of an unused region, and gives the rest, if there is any.
    pub fn split_off(&mut self, size: usize) -> Option<Self> {
        let rest = self.size.checked_sub(size).filter(|&rest| rest > 0)?;
        self.populate_part(size - PAGE, 2 * PAGE).ok()?;
        let rest = Self {
            start: self.start.wrapping_add(size),
            size: rest,
            used: 0,
            offset: self.offset + size as u64,
            mapping: self.mapping.clone(),
        };
        rest.mark_rest_free();
        self.size = size;
        self.seal();
        self.mark_rest_free();
        Some(rest)
    }

    /// The bytes that the next block may have.
    pub fn room(&self) -> usize {
        self.size - SEAL_BYTES - self.used
    }

    fn seal(&self) {
        (self.word(self.size - SEAL_BYTES)).store(block::SEAL, Ordering::Release);
    }

    fn populate_part(&self, offset: usize, size: usize) -> io::Result<()> {
        self.mapping.populate(self.start.wrapping_add(offset), size)
    }

    /// Makes the pages writable, or fails if the disk is full.
    pub fn populate(&self) -> io::Result<()> {
        self.populate_part(0, self.size)
    }

    /// The word at a byte offset. A store to it is one step, even for a process being killed.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.size);
        // SAFETY: it is aligned and inside the mapping, which lasts as long as `self`.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }
    }

    /// Makes all from `used` on one free block.
    pub fn mark_rest_free(&self) {
        self.word(self.used).store(
            block::block_word(block::FREE, self.room()),
            Ordering::Release,
        );
        // A reader of the block that was here must not meet new records under its old header.
        fence(Ordering::Release);
    }
}

/// The pages stop counting as the process's memory, though other regions keep the mapping.
impl Drop for Region {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mapping) > 1 {
            self.mapping.evict(self.start, self.size);
        }
    }
}
