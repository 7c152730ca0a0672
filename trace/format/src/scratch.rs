//! Temporary folders, which are removed when the command ends, also by a signal.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU};
use signal_hook::iterator::Signals;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use tempfile::TempDir;

/// Each temporary folder, and what the user knows it as.
static FOLDERS: Mutex<Vec<(TempDir, String)>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<(TempDir, String)>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A private folder that stands for `source` until [`remove_all`].
pub fn make(source: &Path) -> io::Result<PathBuf> {
    static WATCHING: Once = Once::new();
    // A command that cannot watch for signals can still do its job.
    WATCHING.call_once(|| _ = remove_on_signals());
    let source = with_sources(source.display());
    let mut folders = folders();
    let folder = tempfile::Builder::new()
        .prefix("cutape-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let path = folder.path().to_owned();
    folders.push((folder, source));
    Ok(path)
}

/// Whether a path lies in a temporary folder.
pub fn holds(path: &Path) -> bool {
    (folders().iter()).any(|(folder, _)| path.starts_with(folder))
}

/// Removes the temporary folders.
pub fn remove_all() {
    folders().clear();
}

/// A text with each temporary folder's path replaced by that of its source.
pub fn with_sources(text: impl ToString) -> String {
    folders()
        .iter()
        .fold(text.to_string(), |text, (folder, source)| {
            text.replace(&*folder.path().to_string_lossy(), source)
        })
}

/// A bit for each signal that the process ignores, as under `nohup`.
fn ignored_signals() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = (status.lines()).find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

/// The process still ends by the signal, so that a shell sees what happened.
fn remove_on_signals() -> io::Result<()> {
    const ATTEMPTS: usize = 100;
    let ignored = ignored_signals().unwrap_or(0);
    let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU].into_iter();
    let mut signals = Signals::new(fatal.filter(|signal| ignored >> (signal - 1) & 1 == 0))?;
    let watch = move || {
        for signal in signals.forever() {
            // The lock is held to the end, so the command reports no error about missing files.
            let folders = folders();
            for (folder, _) in folders.iter() {
                // The command may be adding files meanwhile.
                _ = (0..ATTEMPTS).find(|_| fs::remove_dir_all(folder).is_ok());
            }
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}
