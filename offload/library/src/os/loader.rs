//! Asks the dynamic loader what is loaded, and what it defines.

use super::fork_guard::ForkGuard;
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A loaded library, or with an empty path the program.
pub struct Object {
    pub path: PathBuf,
    pub span: Range<usize>,
}

/// All objects, in the order of their loading.
pub fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(about: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, and `all` is the vector below.
        unsafe {
            let about = &*about;
            let headers = std::slice::from_raw_parts(about.dlpi_phdr, about.dlpi_phnum.into());
            let loaded = || headers.iter().filter(|part| part.p_type == libc::PT_LOAD);
            let place = |offset: Option<u64>| about.dlpi_addr.wrapping_add(offset.unwrap_or(0));
            let start = place(loaded().map(|part| part.p_vaddr).min());
            let end = place(loaded().map(|part| part.p_vaddr + part.p_memsz).max());
            (*all.cast::<Vec<Object>>()).push(Object {
                path: OsStr::from_bytes(CStr::from_ptr(about.dlpi_name).to_bytes()).into(),
                span: start as usize..end as usize,
            });
        }
        0
    }
    let mut all = Vec::new();
    let _guard = ForkGuard::hold();
    // SAFETY: the callback expects this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

pub fn object_at(address: usize) -> Option<Object> {
    objects()
        .into_iter()
        .find(|object| object.span.contains(&address))
}

/// The loader's last error. Taking it also keeps it from the program's next `dlerror`.
fn last_error() -> String {
    // SAFETY: `dlerror` gives null or a C string that lasts until this thread's next loader call.
    unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) }
        .map(|text| text.to_string_lossy().into_owned())
        .unwrap_or_default()
}

/// Why a library cannot be loaded, in the loader's words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

/// Where names are looked up: a library and all that it depends on.
#[derive(Clone, Copy)]
pub struct Scope(usize);

impl Scope {
    /// The libraries after this one that everyone sees.
    pub const NEXT: Self = Self(usize::MAX);

    fn open_with(path: &Path, flags: c_int) -> Result<Self, LoadError> {
        let name =
            CString::new(path.as_os_str().as_bytes()).map_err(|why| LoadError(why.to_string()))?;
        // SAFETY: the name is a C string. Running the library's constructors is what was asked for.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        if handle.is_null() {
            return Err(LoadError(last_error()));
        }
        Ok(Self(handle as usize))
    }

    /// Loads a library for good.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Self::open_with(path, libc::RTLD_LOCAL)
    }

    pub fn find(self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) };
        if address.is_null() {
            last_error();
        }
        (!address.is_null()).then_some(address as usize)
    }
}

/// Looks a name up in a library that is already loaded, and in its dependencies.
pub fn find_in(library: &Path, name: &str) -> Option<usize> {
    if library.as_os_str().is_empty() {
        return None;
    }
    let _guard = ForkGuard::hold();
    let scope = Scope::open_with(library, libc::RTLD_NOLOAD).ok()?;
    let found = scope.find(name);
    // SAFETY: the handle was opened above.
    unsafe { close(scope.0 as *mut c_void) };
    found
}

/// The real `dlclose`.
///
/// # Safety
/// The handle must be open, and nothing may use the library if this unloads it.
pub unsafe fn close(handle: *mut c_void) -> c_int {
    // SAFETY: the C library defines it, with this signature.
    unsafe {
        let real: unsafe extern "C" fn(*mut c_void) -> c_int =
            std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"dlclose".as_ptr()));
        real(handle)
    }
}
