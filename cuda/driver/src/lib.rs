//! Finds the real CUDA driver, loads it and looks up its functions.

mod search;

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The file name under which programs load the driver.
pub const SONAME: &str = "libcuda.so.1";

/// A symbol that only the recorder exports, by which any copy of it is recognised.
const RECORDER_MARK: &CStr = c"cutape_recorder";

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

/// A loaded driver. It is never unloaded.
#[derive(Debug)]
pub struct Driver {
    handle: usize,
    /// The file that it was loaded from.
    pub path: PathBuf,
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
        let name = CString::new(file.as_os_str().as_bytes())
            .map_err(|_| unusable("its name holds a NUL"))?;
        // SAFETY: the name is a C string. Running the library's constructors is what was asked for.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            return Err(unusable(&format!(
                "it is no library that can be loaded ({})",
                loader_error()
            )));
        }
        let mut driver = Self {
            handle: handle as usize,
            path: file,
        };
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

    /// The address of one of the driver's functions.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        self.symbols([name]).next()?
    }

    /// The addresses of several of the driver's functions.
    ///
    /// A driver that itself links to `libcuda.so.1` has the recorder among its dependencies. What
    /// is found there does not count, or a call would be forwarded to itself.
    pub fn symbols(
        &self,
        names: impl IntoIterator<Item: AsRef<CStr>>,
    ) -> impl Iterator<Item = Option<usize>> {
        let base = |address| library_of(address).map(|found| found.0);
        let recorder = self.any_symbol(RECORDER_MARK).and_then(base);
        let is_real = move |address: &usize| recorder.is_none() || base(*address) != recorder;
        names
            .into_iter()
            .map(move |name| self.any_symbol(name.as_ref()).filter(is_real))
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
