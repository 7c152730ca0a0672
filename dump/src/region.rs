//! Mapped pages of `calls.bin`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use trace_format::block;

/// Unmapped when the last region in it is dropped.
struct Mapping {
    start: usize,
    size: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it any more.
        unsafe { libc::munmap(self.start as _, self.size) };
    }
}

/// Whole pages of the file, mapped. Blocks fill them from the start.
pub struct Region {
    pub start: *mut u8,
    pub size: usize,
    /// Where the next block begins.
    pub used: usize,
    /// Where it lies in the file.
    pub offset: u64,
    mapping: Arc<Mapping>,
}

// SAFETY: a region is the only view of its part of the file, and has one owner at a time.
unsafe impl Send for Region {}

impl Region {
    pub fn map(file: &File, offset: u64, size: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping of space that the file has.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                size,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                offset as i64,
            )
        };
        if start == libc::MAP_FAILED {
            let cause = io::Error::last_os_error();
            return Err(match cause.raw_os_error() {
                Some(libc::ENODEV) => io::Error::other(
                    "its file system cannot map files for writing; choose a folder on another",
                ),
                _ => cause,
            });
        }
        Ok(Self {
            start: start.cast(),
            size,
            used: 0,
            offset,
            mapping: Arc::new(Mapping {
                start: start as usize,
                size,
            }),
        })
    }

    /// Keeps `size` bytes of an unused region, and gives the rest, if there is any.
    pub fn split_off(&mut self, size: usize) -> Option<Self> {
        let rest = self.size.checked_sub(size).filter(|&rest| rest > 0)?;
        self.size = size;
        Some(Self {
            start: self.start.wrapping_add(size),
            size: rest,
            used: 0,
            offset: self.offset + size as u64,
            mapping: self.mapping.clone(),
        })
    }

    /// Makes the pages writable. One request costs less than a fault for each page. It also fails
    /// politely where a fault would raise SIGBUS, as on a full file system that cannot reserve space.
    pub fn populate(&self) -> io::Result<()> {
        // SAFETY: the range is mapped, and its contents stay as they are.
        if unsafe { libc::madvise(self.start.cast(), self.size, libc::MADV_POPULATE_WRITE) } != 0
            && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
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
            block::block_word(block::FREE, self.size - self.used),
            Ordering::Release,
        );
    }
}

/// The pages stop counting as the process's memory, though other regions keep the mapping.
impl Drop for Region {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mapping) > 1 {
            // SAFETY: the range is mapped, and the file keeps what was written to a shared mapping.
            unsafe { libc::madvise(self.start.cast(), self.size, libc::MADV_DONTNEED) };
        }
    }
}
