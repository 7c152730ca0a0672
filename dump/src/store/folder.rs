//! Makes a process's folder, and writes the files in it that are not on the hot path.

use crate::os::{self, descriptors::Mark};
use crate::store::calls_file::CallsFile;
use crate::store::files::{append_whole, make_private, write_whole};
use crate::store::folder_name::{make_numbered, program_name};
use crate::store::images::Images;
use crate::store::kept_file::KeptFile;
use crate::store::settings::Settings;
use crate::store::space::{Claim, Space, on_disk};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use trace_format::block::{Anchor, PAGE};
use trace_format::catalog::Entry;
use trace_format::meta::Meta;
use trace_format::{CALLS_FILE, CATALOG_FILE, IMAGES_FOLDER, META_FILE};

/// The folder, that of its images, the header of its calls, and the first page of its catalog.
const FIRST_BYTES: u64 = 4 * PAGE as u64;

pub struct Folder {
    pub path: PathBuf,
    pub calls: CallsFile,
    /// Whatever is written in the folder is claimed from this first.
    pub space: Space,
    catalog: KeptFile,
    /// Open until it is complete.
    meta: KeptFile,
    images: Images,
}

impl Folder {
    pub fn create(out: &Path, settings: &Settings, meta: &Meta, start: Anchor) -> io::Result<Self> {
        make_private(out)?;
        let (space, json) = (Space::join(out, settings), meta_json(meta)?);
        let space = space.for_folder(FIRST_BYTES + on_disk(json.len() as u64))?;
        let name = program_name();
        let path = make_numbered(out, &name)?;
        let open = |name, options: &_, mark| KeptFile::open(path.join(name), options, mark);
        File::create_new(path.join(CATALOG_FILE))?;
        write_whole(&path.join(META_FILE), &[&json])?;
        Ok(Self {
            catalog: open(CATALOG_FILE, File::options().append(true), Mark::Catalog)?,
            meta: open(META_FILE, File::options().write(true), Mark::Meta)?,
            images: Images::new([out, &path, &out.join(name)], meta, space),
            // Readers know a process's folder by its file of calls, so that comes last.
            calls: CallsFile::create(path.join(CALLS_FILE), start, meta.options.keep, space)?,
            space,
            path,
        })
    }

    /// Takes no lock, so a forked child may call it.
    pub fn close(&self) {
        let files = [&self.calls.file, &self.catalog, &self.meta];
        (files.into_iter().chain(&self.images.late)).for_each(|file| file.descriptor.close());
    }

    /// Whether the folder's path still leads to it.
    pub fn is_in_reach(&self) -> bool {
        self.calls.file.check_path().is_ok()
    }

    /// Runs file operations in the folder, unless it was deleted and its name is now another's.
    pub fn write<R>(&self, work: impl FnOnce(&Path) -> io::Result<R>) -> io::Result<R> {
        os::uninterrupted(|| {
            self.calls.file.check_path()?;
            work(&self.path)
        })
    }

    /// Like [`Self::write`], and settles a claim by how much the files of these names grew or shrank.
    pub fn write_claimed<R>(
        &self,
        claim: Claim,
        names: &[&str],
        work: impl FnOnce(&Path) -> io::Result<R>,
    ) -> io::Result<R> {
        self.write(|path| {
            let size = |name| {
                path.join(name)
                    .metadata()
                    .map_or(0, |about| on_disk(about.len()))
            };
            let before: u64 = names.iter().map(size).sum();
            let result = work(path);
            let after: u64 = names.iter().map(size).sum();
            claim.settle(after.saturating_sub(before));
            self.space.give_back(before.saturating_sub(after));
            result
        })
    }

    /// Replaces `meta.json` with a longer one, once.
    pub fn complete_meta(&self, meta: &Meta) -> io::Result<()> {
        let json = meta_json(meta)?;
        let result = match self.is_in_reach() {
            true => self.write(|path| write_whole(&path.join(META_FILE), &[&json])),
            false => self.meta.with(|file| file.write_all_at(&json, 0)),
        };
        self.meta.descriptor.close();
        result
    }

    /// Appends a line to the catalog. The caller keeps other threads from doing so meanwhile.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.catalog.with(|file| {
            let length = file.metadata()?.len();
            let more = on_disk(length + line.len() as u64) - on_disk(length.max(1));
            let claim = self.space.claim_essential(more)?;
            append_whole(file, &[&line])?;
            claim.keep();
            Ok(())
        })
    }

    /// Saves an image under the hash of its contents, unless it is there already.
    pub fn store_image(&self, parts: &[&[u8]], extension: &str) -> io::Result<PathBuf> {
        match self.images.late.as_ref().filter(|_| !self.is_in_reach()) {
            Some(late) => (self.images.append(late, parts, extension))
                .map(|name| self.path.join(IMAGES_FOLDER).join(name)),
            None => self.write(|_| self.images.store(parts, extension)),
        }
    }
}

fn meta_json(meta: &Meta) -> io::Result<Vec<u8>> {
    let mut json = serde_json::to_vec_pretty(meta)?;
    json.push(b'\n');
    Ok(json)
}
