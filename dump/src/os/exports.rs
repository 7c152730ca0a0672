//! Finds what the program and its global libraries export.

use std::ffi::CStr;

/// The address of a symbol. Its library then stays loaded. This takes the loader's lock.
pub fn address(name: &CStr) -> Option<u64> {
    // SAFETY: the name is a C string. A failure's message is taken, or the program would find it.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        (!found.is_null()).then_some(found as u64)
    }
}
