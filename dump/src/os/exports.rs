//! Finds what the program and its global libraries export.

use std::ffi::{CStr, c_void};

/// The address of a symbol. Its library then stays loaded. This takes the loader's lock.
pub fn address(name: &CStr) -> Option<u64> {
    // SAFETY: that handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }.map(|found| found as u64)
}

/// # Safety
/// The handle must be open.
pub(super) unsafe fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string. A failure's message is taken, or the program would find it.
    unsafe {
        let found = libc::dlsym(handle, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        (!found.is_null()).then_some(found as usize)
    }
}
