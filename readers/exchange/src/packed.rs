//! Opens whatever a reader is given. An archive or a text log becomes a temporary trace folder.

pub use trace_format::scratch::{remove_all, with_sources};

use crate::archive::{self, Allowance, limits};
use crate::bundle;
use crate::text_log::{self, Log};
use cuda_api::text::counted;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use trace_format::read::{self, Runs, Trace, is_trace};
use trace_format::scratch;
use trace_format::{CALLS_FILE, LOG_FILE};
use walkdir::WalkDir;

/// Why a path gave no trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is nowhere to unpack it.
    #[error("cannot make a temporary folder; TMPDIR says where")]
    Scratch(#[source] io::Error),
    /// The file cannot be read, or is no log.
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] text_log::Error),
    /// The archive is damaged or refused.
    #[error("cannot unpack {}", .0.display())]
    Unpack(PathBuf, #[source] io::Error),
    /// Its redacted copy cannot be written.
    #[error("cannot write a redacted copy into {}", .0.display())]
    Redact(PathBuf, #[source] io::Error),
    /// The folder holds no readable trace.
    #[error(transparent)]
    Trace(#[from] read::Error),
}

/// A private folder that stands for `source` until [`remove_all`].
pub fn scratch(source: &Path) -> Result<PathBuf, Error> {
    scratch::make(source).map_err(Error::Scratch)
}

/// What an archive holds: its trace's folder, its only file unless that is a `log.txt`, or else the
/// folder of all its files. Any other path is given back.
pub fn unpacked(path: &Path) -> Result<PathBuf, Error> {
    let mut allowance = Allowance::new(path.metadata().map_or(0, |about| about.len()));
    let mut inner = path.to_owned();
    for _ in 0..=limits::LAYERS {
        if archive::is_packed(&inner) {
            let folder = scratch(&inner)?;
            archive::unpack(&inner, &folder, &mut allowance)
                .map_err(|cause| Error::Unpack(inner, cause))?;
            inner = contents(folder);
            continue;
        }
        // Only our own copy may be changed.
        let archives = if inner == path {
            Vec::new()
        } else {
            archives_to_try(&inner)
        };
        if archives.is_empty() {
            return Ok(inner);
        }
        for file in archives {
            unpack_in_place(&file, &mut allowance).map_err(|cause| Error::Unpack(file, cause))?;
        }
        inner = contents(inner);
    }
    let cause = io::Error::other("its archives are nested too deeply");
    Err(Error::Unpack(path.to_owned(), cause))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(walkdir::DirEntry::into_path).collect()
}

/// The archives in a folder, unless the folder has calls without them.
fn archives_to_try(folder: &Path) -> Vec<PathBuf> {
    let mut files = files_in(folder);
    // Other files are zip archives too, such as wheels and checkpoints.
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        matches!(
            extension.to_str(),
            Some("zip" | "tar" | "tgz" | "gz" | "zst")
        ) && archive::is_packed(file)
    });
    let has_calls =
        || is_trace(folder) || text_log::find(folder).iter().any(text_log::holds_a_call);
    if !files.is_empty() && has_calls() {
        files.clear();
    }
    files
}

/// Replaces an archive by a folder of its name, and `log.txt.gz` by `log.txt`.
fn unpack_in_place(file: &Path, allowance: &mut Allowance) -> io::Result<()> {
    let folder = tempfile::tempdir_in(file.with_file_name(""))?;
    archive::unpack(file, folder.path(), allowance)?;
    fs::remove_file(file)?;
    let plain = file.with_extension("");
    match &files_in(folder.path())[..] {
        [only] if only.file_name() == plain.file_name() && !plain.exists() => {
            fs::rename(only, plain)
        }
        _ => fs::rename(folder.path(), file),
    }
}

fn contents(folder: PathBuf) -> PathBuf {
    let files = files_in(&folder);
    let calls = files.iter().filter(|file| file.ends_with(CALLS_FILE));
    let nearest = calls.min_by_key(|file| (file.components().count(), *file));
    let above = nearest.and_then(|file| file.ancestors().nth(2));
    match (above.filter(|above| above.starts_with(&folder)), &files[..]) {
        (Some(trace), _) => trace.to_owned(),
        (None, [only]) if !only.ends_with(LOG_FILE) => only.clone(),
        _ => folder,
    }
}

/// A copy of what a pipe gives, since a pipe can be read only once. Any other path is given back.
fn rereadable(path: &Path) -> Result<PathBuf, Error> {
    if !(path.metadata()).is_ok_and(|about| about.file_type().is_fifo()) {
        return Ok(path.to_owned());
    }
    let folder = scratch(path.parent().unwrap_or(path))?;
    let copy = folder.join(path.file_name().unwrap_or_default());
    let spool = || {
        let mut pipe = File::open(path)?.take(limits::UNPACKED_BYTES);
        io::copy(&mut pipe, &mut File::create_new(&copy)?)
    };
    spool().map_err(|cause| Error::Read(path.to_owned(), text_log::Error::Read(cause)))?;
    Ok(copy)
}

/// Opens a trace or logs, packed or not. `notes` gets a sentence on whatever was passed over.
pub fn open(path: &Path, runs: Runs, notes: &mut Vec<String>) -> Result<Trace, Error> {
    let inner = unpacked(&rereadable(path)?)?;
    let logs = match is_trace(&inner) {
        true => Vec::new(),
        false => text_log::find(&inner),
    };
    let trace = match logs.is_empty() {
        true => Trace::open(&inner, runs)?,
        false => open_logs(&logs, path, runs, notes)?,
    };
    if trace.other_runs > 0 {
        let runs = counted(trace.other_runs as u64 + 1, "run");
        notes.push(format!(
            "{} holds {runs}; reading the newest (--all-runs reads all)",
            with_sources(path.display())
        ));
    }
    Ok(trace)
}

/// Each log is a run, and the newest comes last. One with no call is passed over.
fn open_logs(
    logs: &[Log],
    source: &Path,
    runs: Runs,
    notes: &mut Vec<String>,
) -> Result<Trace, Error> {
    let folder = scratch(source)?;
    let (mut refusals, mut is_read) = (Vec::new(), false);
    for (place, log) in logs.iter().enumerate().rev() {
        let name = with_sources(log.file.display());
        match text_log::import(log, place as u64, &folder) {
            Ok(skipped) => {
                let is_wanted = !is_read || !matches!(runs, Runs::Newest);
                notes.extend((is_wanted && skipped.lines > 0).then(|| {
                    let (lines, first) = (counted(skipped.lines, "line"), skipped.first);
                    format!("{name}: skipped {lines} with no call, the first at line {first}")
                }));
                is_read = true;
            }
            Err(cause @ text_log::Error::NoCalls) => refusals.push((name, cause)),
            Err(cause) => return Err(Error::Read(log.file.clone(), cause)),
        }
    }
    if !is_read {
        let (name, cause) = refusals.swap_remove(0);
        return Err(Error::Read(name.into(), cause));
    }
    notes.extend((refusals.iter()).map(|(name, _)| format!("{name} holds no call")));
    Ok(Trace::open(&folder, runs)?)
}

/// A redacted copy of the trace that was opened from `source`.
pub fn redacted(trace: &Trace, source: &Path) -> Result<Trace, Error> {
    let folder = scratch(source)?;
    bundle::redact(&trace.processes, &folder)
        .map_err(|cause| Error::Redact(folder.clone(), cause))?;
    Ok(Trace::open(&folder, Runs::All)?)
}
