//! Finds the logs at a path.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use trace_format::LOG_FILE;
use trace_format::scratch;
use walkdir::WalkDir;

/// A file that may be a log.
#[derive(Debug)]
pub struct Log {
    /// Where it is.
    pub file: PathBuf,
    /// Whether the module files beside it are its own.
    pub(super) owns_folder: bool,
}

impl Log {
    /// What to call its process. The tracers name the folder of a `log.txt` after the program.
    pub(super) fn name(&self) -> String {
        let path = PathBuf::from(scratch::with_sources(self.file.display()));
        let folder = path.parent().filter(|_| path.ends_with(LOG_FILE));
        let name = folder.and_then(Path::file_name).or(path.file_name());
        name.map_or(LOG_FILE.into(), |name| name.display().to_string())
    }
}

/// A file itself, a folder's own log, or else those in the folders below it, the newest last. In
/// an unpacked archive they may lie at any depth, and have other names.
pub fn find(path: &Path) -> Vec<Log> {
    let log = |file: PathBuf| Log {
        owns_folder: file != path || file.ends_with(LOG_FILE),
        file,
    };
    if path.is_file() {
        return vec![log(path.to_owned())];
    } else if path.join(LOG_FILE).is_file() {
        return vec![log(path.join(LOG_FILE))];
    }
    let is_unpacked = scratch::holds(path);
    let walk = WalkDir::new(path).follow_links(true);
    let walk = walk.max_depth(if is_unpacked { usize::MAX } else { 2 });
    let entries = walk.into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    let (mut logs, others): (Vec<_>, Vec<_>) =
        (files.map(walkdir::DirEntry::into_path)).partition(|file| file.ends_with(LOG_FILE));
    if logs.is_empty() && is_unpacked {
        logs.extend(others.into_iter().filter(|file| is_named_like_text(file)));
    }
    // Copying gives all logs one time. The tracers then tell by the name: `app`, `app_1`, `app_10`.
    logs.sort_by_cached_key(|file| {
        let modified = file.metadata().and_then(|about| about.modified()).ok();
        let since = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let seconds = since.map(|since| since.as_secs());
        (seconds, file.as_os_str().len(), file.clone())
    });
    logs.into_iter().map(log).collect()
}

fn is_named_like_text(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let endings = [".txt", ".log", ".out", ".err"];
    !name.starts_with("module_") && endings.iter().any(|ending| name.ends_with(ending))
}
