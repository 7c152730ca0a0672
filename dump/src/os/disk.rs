//! Asks about free space and rights, and locks a file.

use crate::os::clock;
use crate::os::descriptors::to_high_number;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

fn checked(result: i32) -> io::Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The bytes that an ordinary user may still write on a folder's file system, if it says.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path ends with a NUL, and the other pointer is to a local, for which zeros are valid.
    let about = unsafe {
        let mut about: libc::statvfs = std::mem::zeroed();
        checked(libc::statvfs(path.as_ptr(), &mut about)).ok()?;
        about
    };
    (about.f_blocks > 0).then(|| about.f_bavail.saturating_mul(about.f_frsize))
}

/// The user that owns the files that we make.
pub fn user() -> u32 {
    // SAFETY: the call has no arguments.
    unsafe { libc::geteuid() }
}

/// The process group, which a script shares with its commands.
pub fn process_group() -> i32 {
    // SAFETY: the call has no arguments.
    unsafe { libc::getpgrp() }
}

/// Whether the process has the right to become another user, or to change its root.
pub fn is_privileged() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const SETUID_OR_CHROOT: u32 = 1 << 7 | 1 << 18;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: the pointers are to locals of the sizes that this version reads and fills.
    unsafe {
        libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets);
        sets[1] & SETUID_OR_CHROOT != 0 || libc::getuid() != user()
    }
}

/// Opens or makes a private file, in a folder in which others may have put anything.
pub fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    let file = to_high_number(options.custom_flags(libc::O_NOFOLLOW).open(path)?);
    let about = file.metadata()?;
    match about.is_file() && about.nlink() == 1 && about.uid() == user() {
        true => Ok(file),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// Takes a shared lock, which lasts as long as the file is open or mapped. If nobody else holds
/// one, or there are no locks, `if_alone` runs first. It waits a tenth of a second at most.
pub fn share(file: &File, if_alone: impl FnOnce()) {
    let is_refused = |kind| {
        // SAFETY: the descriptor is open.
        let result = checked(unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) });
        result.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
    };
    if !is_refused(libc::LOCK_EX) {
        if_alone();
    }
    for _ in (0..100).take_while(|_| is_refused(libc::LOCK_SH)) {
        clock::sleep(Duration::from_millis(1));
    }
}
