//! Knows which descriptors the driver opened for us, since the program does not and may close them.

use super::process::{identity, lock};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A descriptor's number, and its file's device and inode.
type Open = (i32, (u64, u64));

/// By number.
static DRIVERS: Mutex<Vec<Open>> = Mutex::new(Vec::new());
/// The process that they serve. A child, even one of `vfork`, has no use for them.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn all_open() -> Vec<Open> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let numbers: Vec<i32> = entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    // By now the folder's own descriptor is closed.
    let about = |number| Some((number, identity(number)?));
    let mut all: Vec<_> = numbers.into_iter().filter_map(about).collect();
    all.sort_unstable();
    all
}

fn is_still_open(open: &Open) -> bool {
    identity(open.0) == Some(open.1)
}

/// Runs a step of the driver's start, and notes the descriptors that it leaves open.
pub fn noting<T>(step: impl FnOnce() -> T) -> T {
    // Else the driver could get the number of a closed standard stream, and all that is printed to it.
    let plugs = std::iter::from_fn(|| File::open("/dev/null").ok());
    let _plugs: Vec<_> = plugs.take_while(|it| it.as_raw_fd() <= 2).collect();
    let before = all_open();
    let result = step();
    let mut fresh = all_open();
    fresh.retain(|open| before.binary_search(open).is_err());
    let mut noted = lock(&DRIVERS);
    noted.extend(fresh);
    noted.sort_unstable();
    OWNER.store(std::process::id(), SeqCst);
    result
}

/// Whether the program has closed them. One alone may have been another thread's, opened meanwhile.
pub fn are_lost() -> bool {
    let noted = lock(&DRIVERS);
    !noted.is_empty() && !noted.iter().any(is_still_open)
}

/// Calls `close` for the parts of a range that lie between the driver's descriptors, until it fails.
pub fn around_drivers(mut first: u32, last: u32, close: impl Fn(u32, u32) -> i32) -> i32 {
    if first > last || OWNER.load(SeqCst) != std::process::id() {
        return close(first, last);
    }
    for open in lock(&DRIVERS).iter() {
        let number = open.0 as u32;
        if (first..=last).contains(&number) && is_still_open(open) {
            if first < number && close(first, number - 1) != 0 {
                return -1;
            }
            first = number + 1;
        }
    }
    if first <= last { close(first, last) } else { 0 }
}
