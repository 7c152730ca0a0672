//! Writes `log.txt`, or the same lines to standard error.

use crate::descriptors::{aside, high_copy};
use crate::folder::Folder;
use crate::shelter::{self, lock};
use cuda_api::text;
use std::arch::asm;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

/// Standard error, as long as it is the file that it was when recording began.
#[derive(Clone, Copy, PartialEq)]
pub struct Stderr(Option<(u64, u64)>);

impl Stderr {
    pub fn now() -> Self {
        // SAFETY: the pointer is to a local, for which zeros are valid.
        unsafe {
            let mut about: libc::stat = std::mem::zeroed();
            Self(
                (libc::fstat(libc::STDERR_FILENO, &mut about) == 0)
                    .then_some((about.st_dev, about.st_ino)),
            )
        }
    }

    fn write(self, bytes: &[u8]) {
        // A program that closed it may have given its number to a file that we must not touch.
        if self == Self::now() {
            let _ = shelter::files(|| Descriptor(libc::STDERR_FILENO).write_all(bytes));
        }
    }

    pub fn say(self, message: &str) {
        self.write(format!("cutape: {}\n", text::escape(message)).as_bytes());
    }
}

/// Writes without the lock of the standard library, and without being a cancellation point.
struct Descriptor(i32);

impl Write for Descriptor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the pointer and length are a slice's.
        let written =
            unsafe { libc::syscall(libc::SYS_write, self.0, bytes.as_ptr(), bytes.len()) };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes a system call, which is no cancellation point and leaves `errno` alone. A failure is
/// negative. It is made in place, because each return after one is mispredicted.
///
/// # Safety
/// The arguments must be valid for it.
#[inline(always)]
unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack))
    };
    result
}

/// Writes to a file that was opened to append, which on Linux ignores the offset. Giving one spares
/// the lock of the descriptor's own. Gives what is left.
#[inline(always)]
fn append(descriptor: i32, bytes: &[u8]) -> &[u8] {
    let arguments = [descriptor as usize, bytes.as_ptr() as usize, bytes.len(), 0];
    // SAFETY: the pointer and length are a slice's.
    let written = unsafe { system_call(libc::SYS_pwrite64, arguments) };
    bytes.get(written as usize..).unwrap_or(bytes)
}

pub enum Log {
    Stderr(Stderr),
    /// The one descriptor that stays open, because opening it for each line costs too much.
    File {
        descriptor: AtomicI32,
        opening: Mutex<()>,
    },
}

/// We mark our descriptor with a signal number, which is never sent for a plain file. Reading the
/// mark back is the cheapest way to learn that the number is still ours.
const MARK: i32 = 61;
const F_SETSIG: i32 = 10;
const F_GETSIG: usize = 11;

#[inline(always)]
fn is_ours(descriptor: i32) -> bool {
    // SAFETY: the request only reads, and fails for a closed descriptor.
    unsafe { system_call(libc::SYS_fcntl, [descriptor as usize, F_GETSIG, 0, 0]) == MARK as isize }
}

/// A write beyond such a limit would give the program a signal.
#[inline(always)]
fn file_size_is_limited() -> bool {
    let mut limits = [0u64; 2];
    let arguments = [libc::RLIMIT_FSIZE as usize, &raw mut limits as usize, 0, 0];
    // SAFETY: the pointer is to a local of the size that the kernel fills.
    unsafe { system_call(libc::SYS_getrlimit, arguments) };
    limits[0] != libc::RLIM_INFINITY
}

impl Log {
    pub fn in_folder(folder: &Folder) -> Self {
        let log = Self::File {
            descriptor: AtomicI32::new(-1),
            opening: Mutex::default(),
        };
        // A failure comes again with the first line, and is reported then.
        let _ = log.write(Some(folder), b"");
        log
    }

    /// In a forked child, closes the descriptor of the parent's log.
    pub fn abandon(&self) {
        if let Self::File { descriptor, .. } = self
            && let number = descriptor.swap(-1, Ordering::Relaxed)
            && is_ours(number)
        {
            // SAFETY: it is ours, and nothing else holds its number.
            unsafe { system_call(libc::SYS_close, [number as usize, 0, 0, 0]) };
        }
    }

    /// Appends whole lines with one system call, so that threads do not mix and a kill loses none.
    #[inline(always)]
    pub fn write(&self, folder: Option<&Folder>, mut lines: &[u8]) -> io::Result<()> {
        if let Self::File { descriptor, .. } = self {
            let number = descriptor.load(Ordering::Relaxed);
            // The descriptor is checked last, so that another thread has least time to replace it.
            if !file_size_is_limited() && is_ours(number) {
                lines = append(number, lines);
                if lines.is_empty() {
                    return Ok(());
                }
            }
        }
        self.write_with_care(folder, lines)
    }

    #[cold]
    fn write_with_care(&self, folder: Option<&Folder>, lines: &[u8]) -> io::Result<()> {
        let (descriptor, opening, folder) = match (self, folder) {
            (
                Self::File {
                    descriptor,
                    opening,
                },
                Some(folder),
            ) => (descriptor, opening, folder),
            (Self::Stderr(stderr), _) => {
                stderr.write(lines);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let number = descriptor.load(Ordering::Relaxed);
        if is_ours(number) {
            return shelter::files(|| Descriptor(number).write_all(lines));
        }
        folder.write(|path| {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(path.join(trace_format::LOG_FILE))
                .map(aside)?;
            let _alone = lock(opening);
            // SAFETY: the descriptor is open.
            let mark = || unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, MARK) } == 0;
            // If either request fails, each line opens the file.
            if !is_ours(descriptor.load(Ordering::Relaxed))
                && mark()
                && let Some(kept) = high_copy(&file)
            {
                descriptor.store(kept.into_raw_fd(), Ordering::Relaxed);
            }
            file.write_all(lines)
        })
    }
}
