//! The exported functions through which the libraries' stubs have their calls recorded.
//!
//! They are private to one build, since the stubs always come with their recorder.

use crate::entry::stand_ins::record_name;
use crate::entry::stubs::start;
use crate::record::{library, process};
use crate::{fast, os};
use cuda_api::library::Request;
use std::ffi::{CStr, c_char};

/// # Safety
/// The request must be of a call that is under way.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn cutape_library_call(request: &Request) -> u64 {
    fast::attach(start);
    // SAFETY: the caller's obligation.
    process::started().map_or_else(request.invoke, |process| unsafe {
        library::forward(process, request)
    })
}

/// Records a call of a function that has no declaration.
///
/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn cutape_library_name(name: *const c_char) {
    fast::attach(start);
    // SAFETY: the caller's obligation.
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    if let Some(process) = process::started().filter(|_| !os::pause::is_paused()) {
        process.with(|thread| {
            let filter = thread.tracker.settings.options.function_filter();
            if filter.is_empty() || os::uninterrupted(|| filter.passes(&[name])) {
                record_name(thread, name);
            }
        });
    }
}
