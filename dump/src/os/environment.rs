//! Adds a variable to the environment of a process whose other threads may be reading it.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Adds `NAME=VALUE`. Unlike `setenv`, this never frees the old list. It adds nothing if another
/// thread replaces the list meanwhile.
pub fn add(entry: &'static CStr) {
    // SAFETY: the variable is an aligned pointer that lasts as long as the process.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let old = list.load(Ordering::Acquire);
    // SAFETY: a list that is not null ends with a null pointer, and reading stops there.
    let item = |index| (!old.is_null()).then(|| unsafe { *old.add(index) });
    let entries = (0..).map_while(item).take_while(|item| !item.is_null());
    let new = Vec::leak(entries.chain([entry.as_ptr(), std::ptr::null()]).collect());
    _ = list.compare_exchange(old, new.as_mut_ptr(), Ordering::Release, Ordering::Relaxed);
}
