//! Maps shared pages, and reads and changes the protection of the process's own.

use crate::os::pages;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Shared, writable pages, which are unmapped when this is dropped.
pub struct Mapping {
    /// The first byte that was asked for, which need not be the first of a page.
    pub start: usize,
    size: usize,
}

impl Mapping {
    /// Maps space that the file has, at any offset. Two mappings may then share a page.
    pub fn of_file(file: &File, offset: u64, size: usize) -> io::Result<Self> {
        Self::new(0, file.as_raw_fd(), offset, size).map_err(|cause| match cause.raw_os_error() {
            Some(libc::ENODEV) => io::Error::other(
                "its file system cannot map files for writing; choose a folder on another",
            ),
            _ => cause,
        })
    }

    /// Zeroed pages that stay the same pages after a `fork`.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        Self::new(libc::MAP_ANONYMOUS, -1, 0, size)
    }

    fn new(flags: i32, descriptor: i32, offset: u64, size: usize) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        let lead = offset as usize % pages::size();
        let first = offset as i64 - lead as i64;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        match unsafe { libc::mmap(0 as _, lead + size, access, flags, descriptor, first) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            page => Ok(Self {
                start: page as usize + lead,
                size,
            }),
        }
    }

    /// Makes pages writable. One request costs less than a fault for each page. It also fails
    /// politely where a fault would raise SIGBUS, as on a full file system that cannot reserve space.
    pub fn populate(&self, start: *mut u8, size: usize) -> io::Result<()> {
        match self.advise(
            pages::around(start as usize, size),
            libc::MADV_POPULATE_WRITE,
        ) {
            Err(cause) if cause.raw_os_error() == Some(libc::EFAULT) => {
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }

    /// Stops the whole pages in a range counting as the process's memory. Their contents stay.
    pub fn evict(&self, start: *mut u8, size: usize) {
        let (start, page) = (start as usize, pages::size());
        let inside = start.next_multiple_of(page)..(start + size) / page * page;
        if !inside.is_empty() {
            let _ = self.advise(inside, libc::MADV_DONTNEED);
        }
    }

    fn advise(&self, range: Range<usize>, advice: i32) -> io::Result<()> {
        let ours = pages::around(self.start, self.size);
        assert!(ours.start <= range.start && range.end <= ours.end);
        // SAFETY: the range is ours, and neither advice changes what a shared mapping holds.
        match unsafe { libc::madvise(range.start as _, range.len(), advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let ours = pages::around(self.start, self.size);
        // SAFETY: the mapping is ours, and nothing points into it any more.
        unsafe { libc::munmap(ours.start as _, ours.len()) };
    }
}

/// Reserves disk space, so that a store to its mapping cannot fail.
pub fn reserve(file: &File, offset: u64, size: usize) -> io::Result<()> {
    loop {
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as i64, size as i64) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// The process's mappings at one moment, each with its `PROT_` bits.
pub struct Protections(Vec<(Range<u64>, i32)>);

impl Protections {
    pub fn read() -> io::Result<Self> {
        let parse = |line: &str| {
            let mut fields = line.split(['-', ' ']);
            let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
            let range = address()?..address()?;
            let bits = line.split(' ').nth(1)?.chars().map(|letter| match letter {
                'r' => libc::PROT_READ,
                'w' => libc::PROT_WRITE,
                'x' => libc::PROT_EXEC,
                _ => 0,
            });
            Some((range, bits.sum()))
        };
        let maps = std::fs::read("/proc/self/maps")?;
        Ok(Self(
            String::from_utf8_lossy(&maps)
                .lines()
                .filter_map(parse)
                .collect(),
        ))
    }

    fn at(&self, address: u64) -> i32 {
        let found = self.0.iter().find(|(range, _)| range.contains(&address));
        found.map_or(0, |found| found.1)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.at(address) & libc::PROT_EXEC != 0
    }

    /// Stores a word, even in a page that the loader made read-only.
    ///
    /// # Safety
    /// `address` must be an aligned, mapped word that may hold `value`.
    pub unsafe fn overwrite(&self, address: u64, value: usize) -> io::Result<()> {
        let (page, access) = (pages::around(address as usize, 1), self.at(address));
        let read_only = access & libc::PROT_WRITE == 0;
        let writable = access | libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the word is aligned and mapped. The page only gains a right, and then loses it again.
        unsafe {
            if read_only && libc::mprotect(page.start as _, page.len(), writable) != 0 {
                return Err(io::Error::last_os_error());
            }
            AtomicUsize::from_ptr(address as _).store(value, Ordering::Release);
            if read_only {
                libc::mprotect(page.start as _, page.len(), access);
            }
        }
        Ok(())
    }
}
