//! The memory in which all of the program's processes count their calls, even those that crash.

use anyhow::{Context, Result};
use blas_shared::tally::{FILE_NAME, Tally};
use memmap2::MmapRaw;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

pub struct Shared {
    file: File,
    map: MmapRaw,
}

impl Shared {
    pub fn new() -> Result<Self> {
        let make = || {
            let name = CString::new(FILE_NAME)?;
            // SAFETY: the name is a C string, and a descriptor that comes back is ours alone.
            let file = unsafe {
                match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
                    -1 => return Err(io::Error::last_os_error()),
                    descriptor => File::from_raw_fd(descriptor),
                }
            };
            file.set_len(size_of::<Tally>() as u64)?;
            let map = MmapRaw::map_raw(&file)?;
            Ok(Self { file, map })
        };
        make().context("cannot make the memory to count calls in")
    }

    /// The program opens it by name, so that it inherits no descriptor.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    pub fn tally(&self) -> &Tally {
        // SAFETY: the mapping has its size, zeros are a valid tally, and all its fields are atomic.
        unsafe { &*self.map.as_ptr().cast() }
    }
}
