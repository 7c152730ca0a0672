//! The names that the auditor, the recorder and `cutape run` agree on.

use core::ffi::CStr;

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
