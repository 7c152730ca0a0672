//! Finds the real CUDA driver, loads it and calls its functions through typed methods.

mod api;
mod search;

pub use api::{CallError, DriverApi, output};

use api::SYMBOLS;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The file name under which programs load the driver.
pub const SONAME: &str = "libcuda.so.1";

/// A symbol that only the recorder exports, by which any copy of it is recognised.
const RECORDER_MARK: &CStr = c"cutape_recorder";

/// In the cache of addresses, a function that has not been looked up yet.
const UNRESOLVED: usize = usize::MAX;

/// Why there is no driver to use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The named file will not do.
    #[error("cannot use {} as the CUDA driver: {why}", path.display())]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// None was named, and none was found.
    #[error(
        "found no CUDA driver: no other {SONAME} is on the loader's path; name one with --driver or ZLUDA_CUDA_LIB"
    )]
    NotFound,
}

/// A loaded driver. It is never unloaded. Each function is looked up at its first call.
#[derive(Debug)]
pub struct Driver {
    handle: usize,
    /// The base address of a recorder whose functions must not be taken for the driver's.
    ///
    /// A driver that itself links to `libcuda.so.1` has the recorder among its dependencies. What
    /// is found there does not count, or a call would be forwarded to itself.
    recorder: Option<usize>,
    /// By function id: an address, 0 if the driver lacks the function, or `UNRESOLVED`.
    addresses: Box<[AtomicUsize]>,
    /// The file that it was loaded from.
    pub path: PathBuf,
}

// SAFETY: each address is that of the driver's export with the function's name.
unsafe impl DriverApi for Driver {
    fn address(&self, id: u16) -> Option<usize> {
        let cached = &self.addresses[usize::from(id)];
        let mut address = cached.load(Ordering::Relaxed);
        if address == UNRESOLVED {
            address = self.symbol(SYMBOLS[usize::from(id)]).unwrap_or(0);
            cached.store(address, Ordering::Relaxed);
        }
        (address != 0).then_some(address)
    }
}

impl Driver {
    /// Loads the named driver, or else the first on the loader's path that is not the recorder.
    pub fn load(named: Option<&Path>) -> Result<Self, Error> {
        match named {
            Some(path) => Self::open(path),
            None => search::candidates()
                .iter()
                .find_map(|path| Self::open(path).ok())
                .ok_or(Error::NotFound),
        }
    }

    /// Loads `libcuda.so.1` by name, as a program does. Under `cutape run` that is the recorder.
    pub fn load_as_program() -> Result<Self, Error> {
        Self::dlopen(Path::new(SONAME)).map_err(|why| Error::Unusable {
            path: SONAME.into(),
            why,
        })
    }

    fn dlopen(file: &Path) -> Result<Self, String> {
        let name = CString::new(file.as_os_str().as_bytes()).map_err(|_| "its name holds a NUL")?;
        // SAFETY: the name is a C string. Running the library's constructors is what was asked for.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            return Err(format!(
                "it is no library that can be loaded ({})",
                loader_error()
            ));
        }
        Ok(Self {
            handle: handle as usize,
            recorder: None,
            addresses: SYMBOLS.iter().map(|_| UNRESOLVED.into()).collect(),
            path: file.to_owned(),
        })
    }

    fn open(path: &Path) -> Result<Self, Error> {
        let unusable = |why: &str| Error::Unusable {
            path: path.to_owned(),
            why: why.to_owned(),
        };
        let is_bare_name = !path.as_os_str().as_bytes().contains(&b'/');
        let file = match path.metadata() {
            Ok(about) if about.is_dir() => {
                return Err(unusable("it is a folder; name the library in it"));
            }
            Ok(about) if !about.is_file() => return Err(unusable("it is not a plain file")),
            Ok(_) => std::path::absolute(path).map_err(|cause| unusable(&cause.to_string()))?,
            Err(_) if is_bare_name => path.to_owned(),
            Err(cause) => return Err(unusable(&cause.to_string())),
        };
        let mut driver = Self::dlopen(&file).map_err(|why| unusable(&why))?;
        driver.recorder = driver.any_symbol(RECORDER_MARK).and_then(base_of);
        match (driver.symbol(c"cuInit"), driver.any_symbol(c"cuInit")) {
            (Some(init), _) if is_bare_name => {
                driver.path = library_of(init).map_or(driver.path, |found| found.1)
            }
            (Some(_), _) => {}
            (None, Some(_)) => {
                return Err(unusable("it is cutape's own recorder, not a real driver"));
            }
            (None, None) => {
                return Err(unusable(
                    "it is not a CUDA driver: it does not export cuInit",
                ));
            }
        }
        Ok(driver)
    }

    /// Looks up every function now, so that no later call enters the dynamic loader or takes its lock.
    pub fn resolve_all(&self) {
        (0..SYMBOLS.len() as u16).for_each(|id| _ = self.address(id));
    }

    /// The address of one of the driver's exports, which the header need not declare.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        self.any_symbol(name)
            .filter(|&address| self.recorder.is_none() || base_of(address) != self.recorder)
    }

    fn any_symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle came from `dlopen` and is never closed.
        let address = unsafe { libc::dlsym(self.handle as *mut c_void, name.as_ptr()) };
        if address.is_null() {
            // Otherwise the program's next `dlerror` would report our failure.
            loader_error();
        }
        (!address.is_null()).then_some(address as usize)
    }
}

fn base_of(address: usize) -> Option<usize> {
    library_of(address).map(|found| found.0)
}

fn loader_error() -> String {
    // SAFETY: `dlerror` gives null or a C string that lasts until this thread's next loader call.
    unsafe {
        libc::dlerror()
            .as_ref()
            .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
    .unwrap_or_default()
}

/// The base address and the file of the library that holds an address.
pub fn library_of(address: usize) -> Option<(usize, PathBuf)> {
    // SAFETY: `dladdr` accepts any address, and on success fills in a C string for the file.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null()).then(
            || {
                (
                    info.dli_fbase as usize,
                    OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into(),
                )
            },
        )
    }
}
