//! Opens whatever a reader is given. A bundle or a text log becomes a temporary trace folder.

use crate::{bundle, text_log};
use cuda_api::text::counted;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tempfile::TempDir;
use trace_format::LOG_FILE;
use trace_format::read::{self, Runs, Trace, is_trace};

/// Why a path gave no trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is nowhere to unpack it.
    #[error("cannot make a temporary folder; TMPDIR says where")]
    Scratch(#[source] io::Error),
    /// The file cannot be read, or is no log.
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] text_log::Error),
    /// The bundle is damaged or refused.
    #[error("cannot unpack {}", .0.display())]
    Unpack(PathBuf, #[source] io::Error),
    /// Its redacted copy cannot be written.
    #[error("cannot write a redacted copy into {}", .0.display())]
    Redact(PathBuf, #[source] io::Error),
    /// The folder holds no readable trace.
    #[error(transparent)]
    Trace(#[from] read::Error),
}

/// Each temporary folder, and what the user knows it as.
static FOLDERS: Mutex<Vec<(TempDir, String)>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<(TempDir, String)>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A private folder that stands for `source` until [`remove_all`].
pub fn scratch(source: &Path) -> Result<PathBuf, Error> {
    let folder = tempfile::Builder::new()
        .prefix("cutape-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .map_err(Error::Scratch)?;
    let path = folder.path().to_owned();
    folders().push((folder, source.display().to_string()));
    Ok(path)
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

/// Whether a path is a bundle's file.
pub fn is_bundle(path: &Path) -> bool {
    let mut opening = [0; 4];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut opening))
            .is_ok()
        && bundle::is_bundle(&opening)
}

/// The log in a folder, or else the newest in the folders below it, and how many there are.
fn log_in(folder: &Path) -> Option<(PathBuf, usize)> {
    let own = folder.join(LOG_FILE);
    if own.is_file() {
        return Some((own, 1));
    }
    let logs = fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|entry| entry.path().join(LOG_FILE));
    let logs: Vec<_> = logs.filter(|log| log.is_file()).collect();
    let newest = logs
        .iter()
        .max_by_key(|log| (log.metadata().and_then(|about| about.modified()).ok(), *log))?;
    Some((newest.clone(), logs.len()))
}

/// The folder to read for a path. A path that is neither a bundle nor a log is given back.
pub fn as_folder(path: &Path, notes: &mut Vec<String>) -> Result<PathBuf, Error> {
    let is_stream = path
        .metadata()
        .is_ok_and(|about| about.is_file() || about.file_type().is_fifo());
    let file = if is_stream {
        path.to_owned()
    } else if let Some((log, count)) = log_in(path).filter(|_| !is_trace(path)) {
        notes.extend((count > 1).then(|| {
            format!(
                "{} holds {count} logs; reading the newest, {}",
                path.display(),
                log.display()
            )
        }));
        log
    } else {
        return Ok(path.to_owned());
    };
    let cannot_read = |cause| Error::Read(file.clone(), text_log::Error::Read(cause));
    let mut input = BufReader::new(File::open(&file).map_err(cannot_read)?);
    let folder = scratch(&file)?;
    if bundle::is_bundle(input.fill_buf().map_err(cannot_read)?) {
        bundle::unpack(input, &folder).map_err(|cause| Error::Unpack(file.clone(), cause))?;
        return Ok(folder);
    }
    // The tracers name the folder of a log after the program.
    let named = file
        .parent()
        .filter(|_| file.ends_with(LOG_FILE))
        .and_then(Path::file_name);
    let name = named.or(file.file_name()).unwrap_or(LOG_FILE.as_ref());
    let skipped = text_log::import(input, &folder.join(name))
        .map_err(|cause| Error::Read(file.clone(), cause))?;
    if skipped.lines > 0 {
        notes.push(format!(
            "{}: skipped {} with no call, the first at line {}",
            file.display(),
            counted(skipped.lines, "line"),
            skipped.first
        ));
    }
    Ok(folder)
}

/// Opens a trace folder, a bundle or a log. `notes` gets a sentence on whatever was passed over.
pub fn open(path: &Path, runs: Runs, notes: &mut Vec<String>) -> Result<Trace, Error> {
    let trace = Trace::open(&as_folder(path, notes)?, runs)?;
    if trace.other_runs > 0 {
        let (path, runs) = (path.display(), counted(trace.other_runs as u64 + 1, "run"));
        notes.push(format!(
            "{path} holds {runs}; reading the newest (--all-runs reads all)"
        ));
    }
    Ok(trace)
}

/// A redacted copy of the trace that was opened from `source`.
pub fn redacted(trace: &Trace, source: &Path) -> Result<Trace, Error> {
    let folder = scratch(source)?;
    bundle::redact(&trace.processes, &folder)
        .map_err(|cause| Error::Redact(folder.clone(), cause))?;
    Ok(Trace::open(&folder, Runs::All)?)
}
