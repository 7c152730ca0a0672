//! Keeps our descriptors away from the numbers that the program uses.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

/// High enough that the program's own files get the numbers that they would get untraced. The
/// first use makes the kernel enlarge its table, which takes a threaded program about 20 ms.
const FIRST: u64 = 500;

/// A second descriptor for a file, with a high number, if one is free.
pub fn high_copy(file: &File) -> Option<File> {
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
pub fn aside(file: File) -> File {
    high_copy(&file).unwrap_or(file)
}
