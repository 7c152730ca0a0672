//! Saves images under the hashes of their contents, each only once.

use crate::os::descriptors::Mark;
use crate::os::{self, disk, helpers};
use crate::store::files::{append_whole, fill, make_private, write_whole};
use crate::store::kept_file::KeptFile;
use crate::store::space::{Space, on_disk};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use trace_format::catalog::image_name;
use trace_format::meta::Meta;
use trace_format::{IMAGES_FOLDER, atomic_file, late_images};

/// Hashing this much takes a few times as long as starting a thread.
const LARGE_BYTES: u64 = 1 << 20;

pub struct Images {
    folder: PathBuf,
    /// That of the first process of the same name, whose images can often be linked to.
    earlier: PathBuf,
    space: Space,
    /// The sizes of the large images so far.
    sizes: Mutex<BTreeSet<u64>>,
    /// Where images go when their folder is out of reach.
    pub late: Option<KeptFile>,
    /// Those that it holds.
    late_names: Mutex<BTreeSet<String>>,
}

/// Makes the file to which a process can add images as any user and under any root.
fn open_late(path: PathBuf) -> io::Result<KeptFile> {
    File::create_new(&path)?;
    KeptFile::open(path, File::options().append(true), Mark::Images)
}

fn size(parts: &[&[u8]]) -> u64 {
    parts.iter().map(|part| part.len() as u64).sum()
}

impl Images {
    /// Takes the folders of the run, of this process and of the first one of its name.
    pub fn new([run, own, first]: [&Path; 3], meta: &Meta, space: Space) -> Self {
        let may_lose_path = !meta.options.no_modules && disk::is_privileged();
        let late = may_lose_path.then(|| open_late(own.join(late_images::FILE)).ok());
        Self {
            folder: if meta.rank.is_some() { run } else { own }.join(IMAGES_FOLDER),
            earlier: first.join(IMAGES_FOLDER),
            space,
            sizes: Mutex::default(),
            late: late.flatten(),
            late_names: Mutex::default(),
        }
    }

    fn within_bound<R>(&self, size: u64, write: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
        let claim = self.space.claim_bulk(on_disk(size))?;
        write().inspect(|_| claim.keep())
    }

    /// Gives the image's path.
    pub fn store(&self, parts: &[&[u8]], extension: &str) -> io::Result<PathBuf> {
        let (size, is_only_folder) = (size(parts), self.folder == self.earlier);
        let name = || image_name(parts, extension);
        make_private(&self.folder)?;
        if size >= LARGE_BYTES && is_only_folder && os::lock(&self.sizes).insert(size) {
            // It cannot be there already, so writing need not wait for its name.
            let write = |file| {
                let (name, filled) = helpers::both(name, || fill(file, parts));
                let path = self.folder.join(name);
                filled.map(|()| (path.clone(), path))
            };
            let draft = self.folder.join("new");
            return self.within_bound(size, || {
                atomic_file::write_and_name(&draft, atomic_file::ORDINARY, write)
            });
        }
        let name = name();
        let path = self.folder.join(&name);
        if !path.exists() {
            fs::hard_link(self.earlier.join(name), &path)
                .or_else(|_| self.within_bound(size, || write_whole(&path, parts)))?;
        }
        Ok(path)
    }

    /// Adds an image to the [late](Self::late) file, and gives its name.
    pub fn append(&self, late: &KeptFile, parts: &[&[u8]], extension: &str) -> io::Result<String> {
        let (name, size) = (image_name(parts, extension), size(parts));
        let mut names = os::lock(&self.late_names);
        if !names.contains(&name) {
            let head = late_images::head(&name, size);
            let parts = [&[head.as_bytes()], parts].concat();
            self.within_bound(size, || late.with(|file| append_whole(file, &parts)))?;
            names.insert(name.clone());
        }
        Ok(name)
    }
}
