//! The names that the auditor, the recorder and `cutape run` agree on.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;

/// The auditor's file name.
pub const FILE: &str = "libcutape_audit.so";

/// The variable that holds the recorder's path. Without it, the auditor redirects nothing.
pub const RECORDER_VARIABLE: &str = "CUTAPE_RECORDER";

/// With this variable set, the auditor ends the process at once, with 0 if the loader suits it.
pub const PROBE_VARIABLE: &str = "CUTAPE_PROBE_LOADER";

/// Put before an absolute path, this gets the file itself and never the recorder.
pub const UNREDIRECTED: &str = "/.";

/// A name that no file can have, for NVTX to ask for. The auditor answers it with the recorder, and
/// leaves the choice of a driver to the program's own request.
pub const NVTX_TOOL: &CStr = c"/dev/null/cutape-nvtx";

/// Another such name. The auditor answers it with the driver that the loader found.
///
/// It is also the recorder's `DT_RPATH`, which the auditor turns into a `DT_NEEDED`.
pub const FOUND_DRIVER: &CStr = c"/dev/null/cutape-driver";

/// The variable of `--libraries`.
pub const LIBRARIES_VARIABLE: &str = "CUTAPE_LIBRARIES";

/// The file, beside the recorder, with the libraries' stubs and tables.
pub const STUBS_FILE: &str = "libcutape_libraries.so";

/// The name under which that exports its [`Enter`].
pub const ENTER_SYMBOL: &CStr = c"cutape_enter_library";

/// Is told of a call that is about to be made, and gives the address that gets its arguments.
pub type Enter = unsafe extern "C" fn(&'static Export) -> usize;

/// A function that a loaded library exports.
#[repr(C)]
pub struct Export {
    /// Its name, as a C string in the library.
    pub name: *const c_char,
    /// Its own address.
    pub real: usize,
    /// The row in the table of families whose header describes the library, if there is one.
    pub family: usize,
    /// For the stubs to keep what they have found out. It starts as 0.
    pub known: AtomicUsize,
}

impl Export {
    #[allow(clippy::declare_interior_mutable_const, reason = "it fills an array")]
    pub(crate) const NONE: Self = Self {
        name: core::ptr::null(),
        real: 0,
        family: 0,
        known: AtomicUsize::new(0),
    };

    pub(crate) fn new(name: &'static CStr, real: usize, family: Option<usize>) -> Self {
        Self {
            name: name.as_ptr(),
            real,
            family: family.unwrap_or(usize::MAX),
            ..Self::NONE
        }
    }
}
