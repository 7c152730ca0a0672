//! Chooses the files of a trace that go into a bundle.

use crate::bundle::Relevance;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use trace_format::read::Process;
use trace_format::{CALLS_FILE, CATALOG_FILE, IMAGES_FOLDER, LOG_FILE, META_FILE, replayable};
use walkdir::WalkDir;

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
    /// A file, and how much of it there was. That of a running program grows.
    source: Option<(PathBuf, u64)>,
    /// What follows the file.
    text: Vec<u8>,
}

impl Member {
    pub(super) fn of_text(name: PathBuf, kind: Kind, text: Vec<u8>) -> Self {
        Self {
            name,
            kind,
            bytes: text.len() as u64,
            source: None,
            text,
        }
    }

    pub(super) fn append(&mut self, text: &[u8]) {
        self.text.extend_from_slice(text);
        self.bytes += text.len() as u64;
    }

    pub(super) fn open(&self) -> io::Result<io::Take<impl Read>> {
        let file: Box<dyn Read> = match &self.source {
            Some((path, bytes)) => Box::new(
                File::open(path)
                    .map_err(|cause| self.at(cause))?
                    .take(*bytes),
            ),
            None => Box::new(io::empty()),
        };
        Ok(file.chain(&self.text[..]).take(self.bytes))
    }

    /// Gives all of the contents to `copy`.
    pub(super) fn read_with(
        &self,
        copy: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut data = self.open()?;
        copy(&mut data).map_err(|cause| self.at(cause))?;
        match data.limit() {
            0 => Ok(()),
            _ => Err(self.at(io::Error::other("it shrank while it was read"))),
        }
    }

    fn at(&self, cause: io::Error) -> io::Error {
        io::Error::other(format!("at {}: {cause}", self.name.display()))
    }
}

/// The files of a bundle.
#[derive(Debug, Default)]
pub struct Contents {
    /// Those that go in.
    pub members: Vec<Member>,
    /// Those for which there is no room.
    pub left_out: Vec<(Relevance, Member)>,
    /// A sentence on each that should, and cannot.
    pub missing: Vec<String>,
}

/// Nothing for the text dump, which `cutape extract` writes again from the rest, nor for a
/// draft that a killed recorder left, which may hold the command line.
fn kind_of(relative: &Path) -> Option<Kind> {
    match &*relative.to_string_lossy() {
        CALLS_FILE | trace_format::marks::FILE => Some(Kind::Calls),
        // The checkpoints of `--keep` stand for the calls that it dropped.
        name if name.starts_with("allocations") => Some(Kind::Calls),
        CATALOG_FILE | analysis::ending::FILE => Some(Kind::Description),
        trace_format::buffers::INDEX_FILE | trace_format::buffers::CHUNKS_FILE => {
            Some(Kind::Buffers)
        }
        replayable::INDEX_FILE | replayable::CHUNKS_FILE => Some(Kind::Buffers),
        LOG_FILE | META_FILE | trace_format::late_images::FILE => None,
        trace_format::core_dump::PATTERN_FILE => None,
        name if name.ends_with(".part") => None,
        name if name.starts_with("module_") || relative.starts_with(IMAGES_FOLDER) => None,
        _ => Some(Kind::Other),
    }
}

/// `meta.json` is written anew, since what is not to be shared has been taken out. One that could
/// not be read stays unreadable.
fn meta_text(process: &Process) -> Vec<u8> {
    match process.meta.format_version {
        0 => Vec::new(),
        _ => serde_json::to_vec_pretty(&process.meta).unwrap_or_default(),
    }
}

impl Contents {
    /// Lists the files of some processes.
    pub fn of(processes: &[Process]) -> Self {
        let (mut contents, mut images) = (Self::default(), HashSet::new());
        for process in processes {
            let meta = Path::new(&process.name).join(META_FILE);
            (contents.members).push(Member::of_text(meta, Kind::Description, meta_text(process)));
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
            let modules = modules.filter(|module| !process.catalog.is_left_out(module));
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
                let (bytes, source) = (about.len(), Some((source.to_owned(), about.len())));
                return self.members.push(Member {
                    name,
                    kind,
                    bytes,
                    source,
                    text: Vec::new(),
                });
            }
            Ok(_) => "it is not a plain file".to_owned(),
            Err(cause) => cause.to_string(),
        };
        self.missing
            .push(format!("{} is left out: {cause}", source.display()));
    }
}
