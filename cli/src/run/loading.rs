//! Sets the variables that have a program's loader put the recorder in front of its driver.

use super::options::Settings;
use crate::embedded;
use anyhow::Result;
use cuda_audit::protocol::{self, PROBE_VARIABLE, RECORDER_VARIABLE};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use trace_options::environment::NVTX_VARIABLE;

/// These put their own folder first on `LD_LIBRARY_PATH`, and the real driver is often in it.
const MPI_LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];

/// Tells whether the auditor is used. Without it, only the library path leads to the recorder.
pub fn arrange(program: &mut Command, settings: &Settings) -> Result<bool> {
    let (driver_is_named, preload) = (settings.driver.is_some(), settings.preload);
    let folder = embedded::recorder_folder()?;
    let recorder = folder.join(cuda_driver::SONAME);
    let auditor = embedded::auditor()?;
    settings
        .libraries
        .as_ref()
        .map(|_| embedded::place_library_stubs())
        .transpose()?;
    // Nothing else reaches the libraries, so for them it is worth what it costs on an old loader.
    let is_audited = settings.libraries.is_some() || suits_loader(&auditor);
    if is_audited {
        // That of an outer `cutape run` would redirect our answers.
        let inherited = std::env::var_os("LD_AUDIT").unwrap_or_default();
        let others = std::env::split_paths(&inherited)
            .filter(|path| path.file_name().is_some_and(|name| name != protocol::FILE));
        let all = std::env::join_paths([auditor].into_iter().chain(others))?;
        (program.env("LD_AUDIT", all)).env(RECORDER_VARIABLE, &recorder);
    }
    // Where there is no driver, a process without the auditor must not find one.
    let has_driver = driver_is_named || cuda_driver::is_installed();
    if has_driver {
        prepend(program, "LD_LIBRARY_PATH", &folder);
    }
    let command = Path::new(program.get_program()).file_name();
    let command = command.unwrap_or_default().to_string_lossy();
    let is_mpi = MPI_LAUNCHERS.iter().any(|mpi| command.starts_with(mpi));
    if preload || (is_mpi && has_driver && !is_audited) {
        prepend(program, "LD_PRELOAD", &recorder);
        // AddressSanitizer wants to be first, lest a library replace what it intercepts. We replace none of that.
        prepend(program, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    }
    Ok(is_audited)
}

/// Makes the recorder NVTX's tool, unless another tool is.
pub fn claim_nvtx(program: &mut Command, is_audited: bool) {
    if std::env::var_os(NVTX_VARIABLE).is_none() {
        match is_audited {
            true => program.env(NVTX_VARIABLE, &*protocol::NVTX_TOOL.to_string_lossy()),
            false => program.env(NVTX_VARIABLE, cuda_driver::SONAME),
        };
    }
}

/// Asks the loader itself, since distributions have given old versions the fixes of glibc 2.35.
fn suits_loader(auditor: &Path) -> bool {
    let mut probe = Command::new("/proc/self/exe");
    (probe.env("LD_AUDIT", auditor).env(PROBE_VARIABLE, "1")).stderr(Stdio::null());
    // SAFETY: the handler that is put back is the one that was there. Ignored, it would cost the status.
    unsafe {
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let status = probe.stdin(Stdio::null()).stdout(Stdio::null()).status();
        libc::signal(libc::SIGCHLD, on_child);
        status.is_ok_and(|status| status.success())
    }
}

/// Puts an entry first in a variable that is a list with colons.
pub fn prepend(program: &mut Command, variable: &str, path: &Path) {
    let mut list = OsString::from(path);
    // An empty entry would stand for the current folder.
    if let Some(others) = std::env::var_os(variable).filter(|others| !others.is_empty()) {
        list.push(":");
        list.push(others);
    }
    program.env(variable, list);
}
