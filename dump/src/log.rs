//! Writes `log.txt`, or the same lines to standard error.

use crate::folder::Folder;
use crate::shelter::{self, lock};
use cuda_api::{Call, CudaDisplay, Style, text};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};
use trace_format::record;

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
        self.write(format!("cutape: {}\n", text::harmless(message)).as_bytes());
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

/// The same for a file that was opened to append, which on Linux ignores the offset. Giving one
/// spares the lock of the descriptor's own.
struct Appending(i32);

impl Write for Appending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (start, length) = (bytes.as_ptr(), bytes.len());
        // SAFETY: the pointer and length are a slice's.
        let written = unsafe { libc::syscall(libc::SYS_pwrite64, self.0, start, length, 0i64) };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
const F_GETSIG: i32 = 11;
/// High enough that the program's own files get the numbers that they would get untraced.
const FIRST_DESCRIPTOR: i32 = 500;

fn is_ours(descriptor: i32) -> bool {
    // SAFETY: the request only reads, and fails for a closed descriptor.
    unsafe { libc::fcntl(descriptor, F_GETSIG) == MARK }
}

fn file_size_is_limited() -> bool {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::syscall(libc::SYS_getrlimit, libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur != libc::RLIM_INFINITY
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

    /// Appends whole lines with one system call, so that threads do not mix and a kill loses none.
    pub fn write(&self, folder: Option<&Folder>, lines: &[u8]) -> io::Result<()> {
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
            let write = || Appending(number).write_all(lines);
            return if file_size_is_limited() {
                shelter::files(write)
            } else {
                write()
            };
        }
        folder.write(|path| {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(path.join(trace_format::LOG_FILE))?;
            let _alone = lock(opening);
            // SAFETY: the descriptor is open. If either request fails, each line opens the file.
            unsafe {
                if !is_ours(descriptor.load(Ordering::Relaxed))
                    && libc::fcntl(file.as_raw_fd(), F_SETSIG, MARK) == 0
                {
                    let kept =
                        libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
                    descriptor.store(kept, Ordering::Relaxed);
                }
            }
            file.write_all(lines)
        })
    }
}

/// A thread's recent lines. Most calls were made a moment ago too.
#[derive(Default)]
pub struct Lines {
    recent: [Line; 16],
    /// By the slot that remembers the query.
    queries: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Line {
    /// The bodies of the call and its return, unless the text holds remarks too.
    record: Vec<u8>,
    text: Vec<u8>,
}

impl Lines {
    /// Keeps the text of a query that is being remembered.
    pub fn keep_query(&mut self, slot: usize, call: &[u8], outcome: &[u8]) {
        self.queries.resize(record::SLOTS, Vec::new());
        self.queries[slot] = self.of(call, outcome, &[]).to_vec();
    }

    /// The text of a remembered query.
    pub fn of_query(&self, slot: usize) -> &[u8] {
        &self.queries[slot]
    }

    /// The text for the bodies of a call and its return.
    pub fn of(&mut self, call: &[u8], outcome: &[u8], remarks: &[String]) -> &[u8] {
        const LONGEST_REMEMBERED: usize = 64;
        let short = remarks.is_empty() && call.len() + outcome.len() <= LONGEST_REMEMBERED;
        // All long lines share one buffer, so that only it grows.
        let index = record::function_id(call)
            .filter(|_| short)
            .map_or(0, |id| 1 + usize::from(id) % (self.recent.len() - 1));
        let Line { record, text } = &mut self.recent[index];
        if record.strip_prefix(call) != Some(outcome) {
            record.clear();
            text.clear();
            Call::decode(call, Some(outcome))
                .iter()
                .for_each(|call| format(text, call, remarks));
            if short {
                record.extend(call.iter().chain(outcome));
            }
        }
        text
    }
}

/// Formats a finished call, and the remarks that follow it.
fn format(out: &mut Vec<u8>, call: &Call, remarks: &[String]) {
    out.extend_from_slice(call.function.name.as_bytes());
    call.write(out, Style::TEXT);
    out.extend_from_slice(b" -> ");
    call.status
        .iter()
        .for_each(|status| status.write(out, Style::TEXT));
    out.push(b'\n');
    for line in remarks.iter().flat_map(|remark| remark.lines()) {
        out.extend_from_slice(b"    ");
        text::plain(out, line.as_bytes());
        out.push(b'\n');
    }
}
