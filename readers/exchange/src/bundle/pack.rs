//! Chooses the files of a trace that go into a bundle, and writes the archive.

use crate::bundle::SUMMARY_FILE;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use trace_format::read::Process;
use trace_format::{CALLS_FILE, CATALOG_FILE, IMAGES_FOLDER, LOG_FILE, META_FILE};
use walkdir::WalkDir;

const LEVEL: i32 = 6;

/// What a file gives away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The calls.
    Calls,
    /// What the process was, and the names of its modules and kernels.
    Description,
    /// A module's image.
    Code,
    /// The contents of buffers.
    Buffers,
    /// Anything else in a process's folder, such as a capsule.
    Other,
}

/// A file that goes into a bundle.
#[derive(Debug)]
pub struct Member {
    /// Its path in the archive.
    pub name: PathBuf,
    /// What it holds.
    pub kind: Kind,
    /// Its size.
    pub bytes: u64,
    source: PathBuf,
}

/// The files of a bundle.
#[derive(Debug, Default)]
pub struct Contents {
    /// Those that go in.
    pub members: Vec<Member>,
    /// A sentence on each that should, and cannot.
    pub missing: Vec<String>,
}

/// Nothing for the text dump, which `cutape extract` writes again from the rest.
fn kind_of(relative: &Path) -> Option<Kind> {
    match &*relative.to_string_lossy() {
        CALLS_FILE => Some(Kind::Calls),
        META_FILE | CATALOG_FILE | analysis::ending::FILE => Some(Kind::Description),
        trace_format::buffers::INDEX_FILE | trace_format::buffers::CHUNKS_FILE => {
            Some(Kind::Buffers)
        }
        LOG_FILE => None,
        name if name.starts_with("module_") || relative.starts_with(IMAGES_FOLDER) => None,
        _ => Some(Kind::Other),
    }
}

impl Contents {
    /// Lists the files of some processes.
    pub fn of(processes: &[Process]) -> Self {
        let (mut contents, mut images) = (Self::default(), HashSet::new());
        for process in processes {
            for entry in WalkDir::new(&process.folder)
                .min_depth(1)
                .sort_by_file_name()
            {
                let entry = match entry {
                    Ok(entry) if entry.file_type().is_dir() => continue,
                    Ok(entry) => entry,
                    Err(error) => {
                        contents.missing.push(error.to_string());
                        continue;
                    }
                };
                let relative = entry
                    .path()
                    .strip_prefix(&process.folder)
                    .unwrap_or(entry.path());
                if let Some(kind) = kind_of(relative) {
                    contents.add(entry.path(), Path::new(&process.name).join(relative), kind);
                }
            }
            let modules = process.catalog.modules.values();
            for path in modules.filter_map(|module| process.image_path(module)) {
                let name = Path::new(IMAGES_FOLDER).join(path.file_name().unwrap_or_default());
                if images.insert(name.clone()) {
                    contents.add(&path, name, Kind::Code);
                }
            }
        }
        contents
    }

    /// A link could lead to any of the user's files, so it is not followed.
    fn add(&mut self, source: &Path, name: PathBuf, kind: Kind) {
        let cause = match source.symlink_metadata() {
            Ok(about) if about.is_file() => {
                let (bytes, source) = (about.len(), source.to_owned());
                return self.members.push(Member {
                    name,
                    kind,
                    bytes,
                    source,
                });
            }
            Ok(_) => "it is not a plain file".to_owned(),
            Err(cause) => cause.to_string(),
        };
        self.missing
            .push(format!("{} is left out: {cause}", source.display()));
    }
}

/// A header with no owner and no time.
fn header(bytes: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Writes the archive. `progress` is told the size of each file that is done.
pub fn pack(
    contents: &Contents,
    summary: &str,
    out: impl Write,
    mut progress: impl FnMut(u64),
) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(out, LEVEL)?;
    encoder.include_checksum(true)?;
    let mut archive = tar::Builder::new(encoder);
    archive.append_data(
        &mut header(summary.len() as u64),
        SUMMARY_FILE,
        summary.as_bytes(),
    )?;
    for member in &contents.members {
        let mut append = || {
            // The file of a running program grows meanwhile.
            let mut file = File::open(&member.source)?.take(member.bytes);
            archive.append_data(&mut header(member.bytes), &member.name, &mut file)?;
            match file.limit() {
                0 => Ok(()),
                _ => Err(io::Error::other("it shrank while it was read")),
            }
        };
        append().map_err(|cause| {
            io::Error::other(format!("at {}: {cause}", member.source.display()))
        })?;
        progress(member.bytes);
    }
    archive.into_inner()?.finish()?.flush()
}
