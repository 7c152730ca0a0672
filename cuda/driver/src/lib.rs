//! Finds the real CUDA driver, loads it and calls its functions through typed methods.

mod api;
mod search;

pub use api::{CallError, DriverApi, output};

use api::SYMBOLS;
use cuda_audit::protocol::{FOUND_DRIVER, UNREDIRECTED};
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
    /// The file that was named or found will not do.
    #[error("cannot use {} as the CUDA driver: {why}", path.display())]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        why: Flaw,
    },
    /// None was named, and none was found.
    #[error(
        "found no CUDA driver: no other {SONAME} is on the loader's path; name one with --driver or ZLUDA_CUDA_LIB"
    )]
    NotFound,
}

/// What is wrong with a file that was taken for the driver.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Flaw {
    #[error(transparent)]
    Unreachable(#[from] std::io::Error),
    #[error("it is a folder; name the library in it")]
    Folder,
    #[error("it is not a plain file")]
    Special,
    #[error("it is no library that can be loaded ({0})")]
    RefusedByLoader(String),
    #[error("it is cutape's own recorder, not a real driver")]
    Recorder,
    #[error("it is not a CUDA driver: it does not export cuInit")]
    NoDriver,
}

/// Whether there is a file that [`Driver::load`] would try. This loads nothing.
pub fn is_installed() -> bool {
    !search::candidates(None).is_empty()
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
            Some(path) => Self::open(path).map_err(unusable(path)),
            None => Self::search(None),
        }
    }

    /// Loads the driver that the program would have got in place of the recorder.
    ///
    /// Under `cutape run` the loader has found it. Otherwise it is looked for as the loader would,
    /// for the library that asked for it. `asker` gives an address in that library.
    pub fn load_behind_recorder(asker: impl FnOnce() -> Option<usize>) -> Result<Self, Error> {
        let alias = Path::new(OsStr::from_bytes(FOUND_DRIVER.to_bytes()));
        let found = Self::dlopen(alias).ok().and_then(|one| one.file());
        (found.and_then(|path| Self::unless_recorder(&path)))
            .unwrap_or_else(|| Self::search(asker()))
    }

    /// As for the loader, a driver that fails to load ends the search.
    fn search(asker: Option<usize>) -> Result<Self, Error> {
        let candidates = search::candidates(asker);
        (candidates
            .iter()
            .find_map(|path| Self::unless_recorder(path)))
        .unwrap_or(Err(Error::NotFound))
    }

    fn unless_recorder(path: &Path) -> Option<Result<Self, Error>> {
        match Self::open(path) {
            Err(Flaw::Recorder) => None,
            opened => Some(opened.map_err(unusable(path))),
        }
    }

    /// Loads `libcuda.so.1` by name, as a program does. Under `cutape run` that is the recorder.
    pub fn load_as_program() -> Result<Self, Error> {
        Self::dlopen(SONAME.as_ref()).map_err(unusable(SONAME.as_ref()))
    }

    fn dlopen(file: &Path) -> Result<Self, Flaw> {
        let name = CString::new(file.as_os_str().as_bytes()).map_err(std::io::Error::from)?;
        // SAFETY: the name is a C string. Running the library's constructors is what was asked for.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            let message = loader_error();
            let message = message.strip_prefix(UNREDIRECTED).unwrap_or(&message);
            return Err(Flaw::RefusedByLoader(message.to_owned()));
        }
        Ok(Self {
            handle: handle as usize,
            recorder: None,
            addresses: SYMBOLS.iter().map(|_| UNRESOLVED.into()).collect(),
            path: file.to_owned(),
        })
    }

    /// The file that the loader took for the name that it was given.
    fn file(&self) -> Option<PathBuf> {
        let mut link_map: *const [usize; 3] = std::ptr::null();
        // SAFETY: the handle came from `dlopen`. The third word of a `link_map` is an address in its file.
        let address = unsafe {
            let answer = (&raw mut link_map).cast();
            libc::dlinfo(self.handle as *mut c_void, libc::RTLD_DI_LINKMAP, answer);
            link_map.as_ref()?[2]
        };
        Some(library_of(address)?.1.components().collect())
    }

    fn open(path: &Path) -> Result<Self, Flaw> {
        let is_bare_name = !path.as_os_str().as_bytes().contains(&b'/');
        let mut driver = match path.metadata() {
            Ok(about) if about.is_dir() => return Err(Flaw::Folder),
            Ok(about) if !about.is_file() => return Err(Flaw::Special),
            Ok(_) => {
                let path = std::path::absolute(path)?;
                let name = [UNREDIRECTED.as_ref(), path.as_os_str()].join(OsStr::new(""));
                let opened = Self::dlopen(name.as_ref())?;
                Self { path, ..opened }
            }
            Err(_) if is_bare_name => {
                let opened = Self::dlopen(path)?;
                let path = opened.file().ok_or(Flaw::NoDriver)?;
                Self { path, ..opened }
            }
            Err(cause) => return Err(cause.into()),
        };
        driver.recorder = driver.any_symbol(RECORDER_MARK).and_then(base_of);
        match (driver.symbol(c"cuInit"), driver.any_symbol(c"cuInit")) {
            (Some(_), _) => Ok(driver),
            (None, Some(_)) => Err(Flaw::Recorder),
            (None, None) => Err(Flaw::NoDriver),
        }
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

fn unusable(path: &Path) -> impl FnOnce(Flaw) -> Error {
    let path = path.to_owned();
    |why| Error::Unusable { path, why }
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
