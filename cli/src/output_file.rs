//! Writes a command's output file, so that it is there whole or not at all.

use anyhow::{Context, Result, ensure};
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use trace_format::read::Trace;
use trace_format::{CALLS_FILE, CATALOG_FILE, LOG_FILE, META_FILE, atomic_file};
use walkdir::WalkDir;

const PRIVATE: u32 = 0o600;

/// Refuses an output that is one of `inputs`, under any name.
pub fn spare(out: &Path, inputs: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let identity = |path: &Path| {
        let about = path.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((about.dev(), about.ino()))
    };
    let Some(target) = identity(out) else {
        return Ok(());
    };
    for input in inputs {
        ensure!(
            identity(&input) != Some(target),
            "cannot write {}: that would destroy the input {}",
            out.display(),
            input.display()
        );
    }
    Ok(())
}

/// Refuses an output that is a file of the trace that was opened from `source`.
pub fn spare_trace(out: &Path, source: &Path, trace: &Trace) -> Result<()> {
    let paths = |walk: WalkDir| walk.into_iter().flatten().map(|entry| entry.into_path());
    let own = trace.processes.iter().flat_map(|process| {
        let modules = process.catalog.modules.values();
        paths(WalkDir::new(&process.folder))
            .chain(modules.filter_map(|module| process.image_path(module)))
    });
    // Text logs, and the runs that are not being read.
    let names = [LOG_FILE, CALLS_FILE, CATALOG_FILE, META_FILE];
    let others = paths(WalkDir::new(source).max_depth(2))
        .filter(|path| names.iter().any(|name| path.ends_with(name)));
    spare(
        out,
        [source.to_owned()].into_iter().chain(own).chain(others),
    )
}

/// Makes missing folders. What is not a plain file, such as `/dev/stdout`, is written in place.
pub fn write<R>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<R>,
) -> Result<R> {
    write_with_mode(path, atomic_file::ORDINARY, fill)
}

/// [`write`], for a file that reveals as much as a trace does: only its owner may read it.
pub fn write_private<R>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<R>,
) -> Result<R> {
    write_with_mode(path, PRIVATE, fill)
}

fn write_with_mode<R>(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<R>,
) -> Result<R> {
    let write_to = |file: File| {
        let mut out = BufWriter::with_capacity(1 << 20, file);
        let result = fill(&mut out)?;
        out.into_inner()?;
        Ok(result)
    };
    let attempt = || -> io::Result<R> {
        if path.symlink_metadata().is_ok_and(|about| !about.is_file()) {
            let file = File::create(path)?;
            // A link may lead to a plain file. One that is another user's stays as it is.
            if mode == PRIVATE && file.metadata()?.is_file() {
                _ = file.set_permissions(Permissions::from_mode(mode));
            }
            return write_to(file);
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        atomic_file::write(path, mode, write_to)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
