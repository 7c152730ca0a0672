//! Replaces the calls that close a range of descriptors, so that the driver keeps its own.

use crate::os::descriptors::around_drivers;
use std::ffi::{c_int, c_uint};

/// # Safety
/// Nothing may use those descriptors afterwards.
unsafe fn close_all(first: u32, last: u32, flags: c_int) -> c_int {
    // SAFETY: it takes any numbers.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
    // SAFETY: the program gives them up.
    around_drivers(first, last, |from, to| unsafe {
        close_all(from, to, flags)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn closefrom(first: c_int) {
    // SAFETY: the program gives them up.
    let close = |from, to: u32| unsafe {
        // Linux has that call since 5.9.
        if close_all(from, to, 0) != 0 {
            let limit = libc::sysconf(libc::_SC_OPEN_MAX) as u32;
            (from..=to.min(limit)).for_each(|number| _ = libc::close(number as c_int));
        }
        0
    };
    around_drivers(first.max(0) as u32, u32::MAX, close);
}
