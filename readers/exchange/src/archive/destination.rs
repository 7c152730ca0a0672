//! Makes the members of an archive: only plain files, only inside one folder, and only so many.

use crate::archive::limits::*;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use trace_format::{CALLS_FILE, size};

/// How much an archive, and the archives inside it, may still unpack to.
pub struct Allowance {
    packed_bytes: u64,
    /// What is left by the limit on expansion.
    expansion: u64,
    bytes: u64,
    entries: usize,
}

impl Allowance {
    /// For an archive of this size.
    pub fn new(packed_bytes: u64) -> Self {
        Self {
            packed_bytes,
            expansion: (packed_bytes.saturating_mul(EXPANSION)).max(ALWAYS_ALLOWED_BYTES),
            bytes: UNPACKED_BYTES,
            entries: ENTRIES,
        }
    }

    fn spend(&mut self, name: &Path, bytes: u64) -> io::Result<()> {
        let counted = match name.ends_with(CALLS_FILE) {
            true => bytes / CALLS_EXPANSION,
            false => bytes,
        };
        let Some(expansion) = self.expansion.checked_sub(counted.max(ENTRY_BYTES)) else {
            let packed = size::format(self.packed_bytes);
            return Err(refusal(
                name,
                &format!(
                    "takes it past {EXPANSION} times its own size of {packed}; if you trust it, unpack it yourself"
                ),
            ));
        };
        let left = (self.bytes.checked_sub(bytes)).zip(self.entries.checked_sub(1));
        (self.bytes, self.entries) =
            left.ok_or_else(|| refusal(name, "takes it past the limits on size or files"))?;
        self.expansion = expansion;
        Ok(())
    }
}

pub fn refusal(name: &Path, why: &str) -> io::Error {
    io::Error::other(format!("its member {} {why}", name.display()))
}

/// What macOS adds to the files that it packs.
fn is_clutter(name: &Path) -> bool {
    name.iter().any(|part| {
        part == "__MACOSX" || part == ".DS_Store" || part.as_encoded_bytes().starts_with(b"._")
    })
}

/// `tar -P` stores names with a leading `/`.
fn relative(name: &Path) -> &Path {
    name.strip_prefix("/").unwrap_or(name)
}

/// An empty folder that is being filled.
pub struct Destination<'a> {
    pub folder: &'a Path,
    pub allowance: &'a mut Allowance,
}

impl Destination<'_> {
    fn path(&self, name: &Path) -> io::Result<PathBuf> {
        let name = relative(name);
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !name.components().all(stays) {
            Err(refusal(name, "would lie outside the archive's folder"))
        } else if name.components().count() > DEPTH {
            Err(refusal(name, "is nested too deeply"))
        } else {
            Ok(self.folder.join(name))
        }
    }

    /// Makes the folders above a member. Never the outermost, which a signal may have removed.
    fn place(&mut self, name: &Path) -> io::Result<PathBuf> {
        let path = self.path(name)?;
        let mut folder = self.folder.to_owned();
        for part in relative(name).parent().into_iter().flatten() {
            folder.push(part);
            if !folder.is_dir() {
                self.allowance.spend(name, 0)?;
                fs::create_dir(&folder).map_err(|cause| cannot_unpack(name, cause))?;
            }
        }
        Ok(path)
    }

    /// Counts a member that is not made.
    pub fn pass_over(&mut self, name: &Path) -> io::Result<()> {
        self.allowance.spend(name, 0)
    }

    /// Makes a file of a stated size, which is refused before a byte of it is read.
    pub fn file(
        &mut self,
        name: &Path,
        bytes: u64,
        modified_s: u64,
        data: impl Read,
    ) -> io::Result<()> {
        self.allowance.spend(name, bytes)?;
        // Reading on to the end makes the archive's reader test its checksum.
        let mut data = data.take(bytes.saturating_add(1));
        if is_clutter(name) {
            return io::copy(&mut data, &mut io::sink()).map(drop);
        }
        let path = self.place(name)?;
        let mut write = || {
            let mut file = File::create_new(&path)?;
            let written = io::copy(&mut data, &mut file)?;
            // The time tells which of several logs is the newest.
            file.set_modified(UNIX_EPOCH + Duration::from_secs(modified_s.min(u32::MAX.into())))?;
            Ok(written)
        };
        match write().map_err(|cause| cannot_unpack(name, cause))? {
            written if written == bytes => Ok(()),
            written if written < bytes => Err(refusal(name, "is cut off")),
            _ => Err(refusal(name, "is longer than it states")),
        }
    }

    /// Makes a file whose size shows only as it is read.
    pub fn stream(&mut self, name: &Path, data: impl Read) -> io::Result<()> {
        let room = self.allowance.expansion.min(self.allowance.bytes);
        let mut file = File::create_new(self.place(name)?)?;
        let written = io::copy(&mut data.take(room + 1), &mut file)?;
        self.allowance.spend(Path::new("data"), written)
    }

    /// Gives an earlier member a second name, as the processes of a trace do with an image.
    pub fn second_name(&mut self, name: &Path, first: &Path) -> io::Result<()> {
        let first = self.path(first)?;
        let about = first.metadata().ok().filter(fs::Metadata::is_file);
        about.ok_or_else(|| refusal(name, "is not a plain file"))?;
        self.pass_over(name)?;
        fs::hard_link(first, self.place(name)?).map_err(|cause| cannot_unpack(name, cause))
    }
}

fn cannot_unpack(name: &Path, cause: io::Error) -> io::Error {
    refusal(name, &format!("cannot be unpacked: {cause}"))
}
