//! Makes a process's folder, and writes the files in it that are not on the hot path.
//!
//! None of these keeps a descriptor open: the program may close it, and give its number to a file of its own.

use crate::os::{self, descriptors::to_high_number};
use crate::store::calls_file::CallsFile;
use cuda_api::text::escape;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use trace_format::block::Anchor;
use trace_format::catalog::Entry;
use trace_format::meta::Meta;
use trace_format::{CALLS_FILE, CATALOG_FILE, IMAGES_FOLDER, META_FILE, atomic_file};

pub struct Folder {
    pub path: PathBuf,
    pub calls: CallsFile,
    images: PathBuf,
    /// The images of the first process of the same name, which can often be linked to.
    earlier_images: PathBuf,
}

/// Makes a folder and its missing parents, all private to their owner.
pub fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path
        .file_name()
        .map_or("program".into(), |name| name.to_string_lossy());
    let name = name.trim_end_matches(" (deleted)").chars().take(50);
    let harmless = |one: char| match escape(&one.to_string()).starts_with(one) {
        true => one,
        false => '_',
    };
    match name.map(harmless).collect::<String>() {
        // Ranks keep their images under that name.
        name if name == IMAGES_FOLDER => name + "_0",
        name => name,
    }
}

impl Folder {
    /// Takes the first free name. `mkdir` settles which of several processes gets it.
    pub fn create(out: &Path, meta: &Meta, start: Anchor) -> io::Result<Self> {
        make_private(out)?;
        let name = program_name();
        let mut path = out.join(&name);
        for attempt in 1.. {
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = out.join(format!("{name}_{attempt}"))
                }
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        // Readers know a process's folder by its file of calls, so that comes last.
        File::create_new(path.join(CATALOG_FILE))?;
        write_meta(&path, meta)?;
        Ok(Self {
            calls: CallsFile::create(path.join(CALLS_FILE), start, meta.options.keep)?,
            images: if meta.rank.is_some() { out } else { &path }.join(IMAGES_FOLDER),
            earlier_images: out.join(name).join(IMAGES_FOLDER),
            path,
        })
    }

    /// Runs file operations in the folder, unless it was deleted and its name is now another's.
    pub fn write<R>(&self, work: impl FnOnce(&Path) -> io::Result<R>) -> io::Result<R> {
        os::uninterrupted(|| {
            self.calls
                .check_identity(fs::metadata(self.path.join(CALLS_FILE))?)?;
            work(&self.path)
        })
    }

    pub fn write_meta(&self, meta: &Meta) -> io::Result<()> {
        self.write(|path| write_meta(path, meta))
    }

    /// Appends a line to the catalog. The caller keeps other threads from doing so meanwhile.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.write(|path| {
            let mut file =
                to_high_number(File::options().append(true).open(path.join(CATALOG_FILE))?);
            let length = file.metadata()?.len();
            file.write_all(&line)
                .inspect_err(|_| _ = file.set_len(length))
        })
    }

    /// Saves an image under the hash of its contents, unless it is there already.
    pub fn store_image(&self, parts: &[&[u8]], extension: &str) -> io::Result<PathBuf> {
        let mut hasher = blake3::Hasher::new();
        parts.iter().for_each(|part| _ = hasher.update(part));
        let name = format!("{}.{extension}", &hasher.finalize().to_hex()[..32]);
        let path = self.images.join(&name);
        self.write(|_| {
            if !path.exists() {
                make_private(&self.images)?;
                fs::hard_link(self.earlier_images.join(&name), &path)
                    .or_else(|_| write_whole(&path, parts))?;
            }
            Ok(path)
        })
    }
}

/// Writes a file that is seen either whole or not at all.
pub fn write_whole(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    atomic_file::write(path, atomic_file::ORDINARY, |file| {
        let mut file = to_high_number(file);
        parts.iter().try_for_each(|part| file.write_all(part))
    })
}

fn write_meta(folder: &Path, meta: &Meta) -> io::Result<()> {
    write_whole(
        &folder.join(META_FILE),
        &[&serde_json::to_vec_pretty(meta)?, b"\n"],
    )
}
