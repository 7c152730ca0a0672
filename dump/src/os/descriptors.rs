//! Keeps our descriptors away from the program's numbers, and never writes to a number that it reused.

use crate::os::processor::system_call;
use crate::os::stack::uninterrupted;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::sync::atomic::{AtomicI32, Ordering};

/// High enough that the program's own files get the numbers that they would get untraced. The
/// first use makes the kernel enlarge its table, which takes a threaded program about 20 ms.
const FIRST: u64 = 500;

/// A second descriptor for a file, with a high number, if one is free.
fn high_copy(file: &File) -> Option<File> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a local, the descriptor is open, and the new one is ours alone.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        let first = FIRST.min(limit.rlim_cur / 4 * 3) as i32;
        let copy = libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, first);
        (copy >= 0).then(|| File::from_raw_fd(copy))
    }
}

/// Moves a file that was just opened to a high number. Another thread of the program may close the
/// low one while we work, and open a file of its own there.
pub fn to_high_number(file: File) -> File {
    high_copy(&file).unwrap_or(file)
}

/// Standard error, as long as it is the file that it was when recording began.
#[derive(Clone, Copy, PartialEq)]
pub struct Stderr(Option<(u64, u64)>);

impl Stderr {
    pub fn now() -> Self {
        // SAFETY: the pointer is to a local, for which zeros are valid.
        unsafe {
            let mut about: libc::stat = std::mem::zeroed();
            let is_open = libc::fstat(libc::STDERR_FILENO, &mut about) == 0;
            Self(is_open.then_some((about.st_dev, about.st_ino)))
        }
    }

    pub fn write(self, bytes: &[u8]) {
        // A program that closed it may have given its number to a file that we must not touch.
        if self == Self::now() {
            let _ = uninterrupted(|| Descriptor(libc::STDERR_FILENO).write_all(bytes));
        }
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

/// Writes to a file that was opened to append, which on Linux ignores the offset. Giving one spares
/// the lock of the descriptor's own. Gives what is left.
#[inline(always)]
fn append(descriptor: i32, bytes: &[u8]) -> &[u8] {
    let arguments = [descriptor as usize, bytes.as_ptr() as usize, bytes.len(), 0];
    // SAFETY: the pointer and length are a slice's.
    let written = unsafe { system_call(libc::SYS_pwrite64, arguments) };
    bytes.get(written as usize..).unwrap_or(bytes)
}

/// We mark each descriptor that we keep with a signal number, which is never sent for a plain file.
/// Reading the mark back is the cheapest way to learn that the number is still that file's.
#[derive(Clone, Copy)]
pub enum Mark {
    Images = 57,
    Meta,
    Catalog,
    Calls,
    Log,
}

const F_SETSIG: i32 = 10;
const F_GETSIG: usize = 11;

/// A write beyond such a limit would give the program a signal.
#[inline(always)]
fn file_size_is_limited() -> bool {
    let mut limits = [0u64; 2];
    let arguments = [libc::RLIMIT_FSIZE as usize, &raw mut limits as usize, 0, 0];
    // SAFETY: the pointer is to a local of the size that the kernel fills.
    unsafe { system_call(libc::SYS_getrlimit, arguments) };
    limits[0] != libc::RLIM_INFINITY
}

/// A descriptor that stays open, unless the program closes it.
pub struct KeptDescriptor {
    number: AtomicI32,
    mark: Mark,
}

impl KeptDescriptor {
    pub fn closed(mark: Mark) -> Self {
        let number = AtomicI32::new(-1);
        Self { number, mark }
    }

    #[inline(always)]
    fn is_ours(&self, descriptor: i32) -> bool {
        // SAFETY: the request only reads, and fails for a closed descriptor.
        let mark = unsafe { system_call(libc::SYS_fcntl, [descriptor as usize, F_GETSIG, 0, 0]) };
        mark == self.mark as isize
    }

    /// Appends with one write, if that can raise no signal. Gives what is left, unless all is done.
    #[inline(always)]
    pub fn append_quickly<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let number = self.number.load(Ordering::Relaxed);
        // The descriptor is checked last, so that another thread has least time to replace it.
        match !file_size_is_limited() && self.is_ours(number) {
            true => Some(append(number, bytes)).filter(|rest| !rest.is_empty()),
            false => Some(bytes),
        }
    }

    /// The file, unless the descriptor is closed or has become the program's.
    pub fn file(&self) -> Option<ManuallyDrop<File>> {
        let number = self.number.load(Ordering::Relaxed);
        // SAFETY: it is open, and the file never closes it.
        (self.is_ours(number)).then(|| ManuallyDrop::new(unsafe { File::from_raw_fd(number) }))
    }

    /// Keeps a copy of a file that was just opened, if it can and no other thread was quicker.
    pub fn keep_copy(&self, file: &File) {
        let old = self.number.load(Ordering::Relaxed);
        // SAFETY: the descriptor is open.
        let mark =
            |file: &File| unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, self.mark as i32) };
        if !self.is_ours(old)
            && let Some(copy) = high_copy(file)
            && mark(&copy) == 0
            && (self.number)
                .compare_exchange(old, copy.as_raw_fd(), Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
        {
            let _ = copy.into_raw_fd();
        }
    }

    /// Takes no lock, so a forked child may call it.
    pub fn close(&self) {
        let number = self.number.swap(-1, Ordering::Relaxed);
        if self.is_ours(number) {
            // SAFETY: it is ours, and nothing else holds its number.
            unsafe { system_call(libc::SYS_close, [number as usize, 0, 0, 0]) };
        }
    }
}
