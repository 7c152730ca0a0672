//! Finds the recorder, and hands calls to it.

use cuda_api::library::Request;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy)]
struct Recorder {
    call: unsafe extern "C-unwind" fn(&Request) -> u64,
    name_only: unsafe extern "C" fn(*const c_char),
}

fn get() -> Option<Recorder> {
    static FOUND: OnceLock<Recorder> = OnceLock::new();
    FOUND.get().copied().or_else(|| {
        let found = load()?;
        Some(*FOUND.get_or_init(|| found))
    })
}

/// Asks for the driver as the library is about to. If there is none, the program may yet load one by its path.
#[cold]
fn load() -> Option<Recorder> {
    static WAS_MISSING: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_LOADING: Cell<bool> = const { Cell::new(false) });
    if IS_LOADING.replace(true) {
        return None;
    }
    let only_if_loaded = if WAS_MISSING.load(Relaxed) {
        libc::RTLD_NOLOAD
    } else {
        0
    };
    // SAFETY: the names are C strings, under which the recorder of this build has these functions. A
    // failure's message is taken, or the program would find it.
    let found = unsafe {
        let handle = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | only_if_loaded);
        let symbol = |name: &CStr| {
            let address = (!handle.is_null()).then(|| libc::dlsym(handle, name.as_ptr()));
            address.filter(|address| !address.is_null())
        };
        let both = symbol(c"cutape_library_call").zip(symbol(c"cutape_library_name"));
        libc::dlerror();
        both.map(|(call, name_only)| Recorder {
            call: std::mem::transmute::<*mut libc::c_void, unsafe extern "C-unwind" fn(&Request) -> u64>(call),
            name_only: std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn(*const c_char)>(name_only),
        })
    };
    WAS_MISSING.fetch_or(found.is_none(), Relaxed);
    IS_LOADING.set(false);
    found
}

/// Makes a call, and has it recorded if there is a recorder.
///
/// # Safety
/// The request must be of a call that is under way.
pub unsafe fn call(request: &Request) -> u64 {
    // SAFETY: the caller's obligation.
    get().map_or_else(request.invoke, |recorder| unsafe {
        (recorder.call)(request)
    })
}

/// Records that a function without a declaration is called.
pub fn name_only(name: &CStr) {
    if let Some(recorder) = get() {
        // SAFETY: that is a C string.
        unsafe { (recorder.name_only)(name.as_ptr()) };
    }
}
