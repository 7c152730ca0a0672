//! Saves each image that the program loads, before the driver sees it.

use crate::os::{self, descriptors::to_high_number, lock, memory, pages};
use crate::store::{Store, folder::Folder, settings::Settings, space::on_disk};
use cuda_image::Located;
use cuda_image::module_dump::{self, Host, Problem, Written};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use trace_format::catalog::{Entry, Module, Param};

/// Unpacking and parsing a member takes up to about so many times its stored size.
pub const PARSING_FACTOR: usize = 32;

/// What an argument's address leads to.
#[derive(Clone, Copy)]
pub enum Source {
    /// An image, which must itself say where it ends.
    Memory,
    /// An image of this size.
    Sized(u64),
    /// The path of an image.
    File,
}

/// Why an image, or the rest of it, cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("its size is given as {0} bytes, but not that many can be read")]
    Size(u64),
    #[error(transparent)]
    Broken(cuda_image::Error),
    #[error("part of it cannot be read")]
    Unreadable,
    #[error("its file name cannot be read")]
    NoName,
    #[error("cannot read {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("the image of module {0} was not saved")]
    NotSaved(u32),
}

pub struct Modules {
    settings: &'static Settings,
    store: &'static Store,
    count: AtomicU32,
    saved: Mutex<BTreeMap<u32, Saved>>,
    keeps_unsaved: AtomicBool,
    /// The images that have no folder to be saved in.
    unsaved: Mutex<BTreeMap<u32, Arc<Vec<u8>>>>,
}

struct Saved {
    path: PathBuf,
    /// The kernels of the members that had to be read so far.
    kernels: BTreeMap<String, Vec<Param>>,
}

/// As much of an image as could be read, and why not more.
type Image<'a> = (Vec<Cow<'a, [u8]>>, Option<ImageError>);

fn read<'a>(address: u64, source: Source) -> Image<'a> {
    let view = |address, length: u64| {
        // SAFETY: the views are dropped before the program's call returns.
        unsafe { memory::checked(address, length as usize) }.map(Cow::Borrowed)
    };
    match source {
        Source::File => match read_file(address) {
            Ok(bytes) => (vec![Cow::Owned(bytes)], None),
            Err(problem) => (Vec::new(), Some(problem)),
        },
        Source::Sized(size) => match view(address, size) {
            Some(whole) => (vec![whole], None),
            None => (
                read(address, Source::Memory).0,
                Some(ImageError::Size(size)),
            ),
        },
        Source::Memory => {
            let Located { ranges, problem } = cuda_image::locate(&memory::Checked, address);
            let part = |range: &Range<u64>| view(range.start, range.end - range.start);
            let parts: Vec<_> = ranges.iter().map_while(part).collect();
            let unreadable = (parts.len() < ranges.len()).then_some(ImageError::Unreadable);
            (parts, problem.map(ImageError::Broken).or(unreadable))
        }
    }
}

/// Unlike most allocations, this one fails with an error.
fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    to_high_number(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn joined(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut whole = Vec::new();
    whole.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

fn read_file(name_at: u64) -> Result<Vec<u8>, ImageError> {
    let name = memory::text(name_at, memory::MAX_PATH_BYTES).ok_or(ImageError::NoName)?;
    let path = Path::new(OsStr::from_bytes(&name));
    let read = || match path.metadata()? {
        // Reading a pipe would take the image away from the driver.
        about if !about.is_file() => Err(io::Error::other("it is not a plain file")),
        about if about.len() > memory::MAX_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
        _ => read_whole(path),
    };
    read().map_err(|cause| ImageError::File(path.into(), cause))
}

/// Writes the members of an image beside the log, if the run has room for them.
fn dump_members(folder: &Folder, number: u32, parts: &[&[u8]]) -> io::Result<Written> {
    /// Compressed members seldom grow more than this.
    const EXPANSION: u64 = 8;
    let image = match *parts {
        [only] => Cow::Borrowed(only),
        _ => Cow::Owned(joined(parts)?),
    };
    let host = Host {
        place: to_high_number,
        has_room: pages::has_room,
    };
    let claim = folder.space.claim_bulk(EXPANSION * image.len() as u64)?;
    let written = folder.write(|path| Ok(module_dump::write_in(host, path, number, &image)))?;
    claim.settle(written.files.iter().map(|file| on_disk(file.bytes)).sum());
    Ok(written)
}

impl Modules {
    pub fn new(settings: &'static Settings, store: &'static Store) -> Self {
        Self {
            settings,
            store,
            count: AtomicU32::new(0),
            saved: Mutex::default(),
            keeps_unsaved: AtomicBool::new(false),
            unsaved: Mutex::default(),
        }
    }

    /// Has the images that are not saved kept in memory. Only at start-up.
    pub fn keep_unsaved(&self) {
        self.keeps_unsaved.store(true, Ordering::Relaxed);
    }

    /// Numbers and saves the image that an address leads to. Gives the number, and lines for the log.
    #[cold]
    pub fn add(&self, address: u64, source: Source) -> (u32, Vec<String>) {
        let number = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let save = || self.save(number, read(address, source));
        (number, os::uninterrupted(save))
    }

    fn save(&self, number: u32, (parts, problem): Image) -> Vec<String> {
        let parts: Vec<&[u8]> = parts.iter().map(AsRef::as_ref).collect();
        let kind = cuda_image::classify(parts.first().copied().unwrap_or_default());
        let mut module = Module {
            number,
            kind: kind.extension().to_owned(),
            bytes: parts.iter().map(|part| part.len() as u64).sum(),
            image: None,
            problem: problem.map(|problem| problem.to_string()),
        };
        let is_wanted = module.bytes > 0 && !self.settings.options.no_modules;
        let folder = self.store.folder.as_ref().filter(|_| is_wanted);
        match folder.map(|folder| folder.store_image(&parts, &module.kind)) {
            Some(Ok(path)) => {
                module.image = path.file_name().map(|name| name.display().to_string());
                let kernels = BTreeMap::new();
                lock(&self.saved).insert(number, Saved { path, kernels });
            }
            Some(Err(cause)) => {
                self.store.cannot_write(&cause);
                let problem = format!("it could not be saved: {cause}");
                module.problem.get_or_insert(problem);
            }
            None if self.keeps_unsaved.load(Ordering::Relaxed) => {
                lock(&self.unsaved).extend(joined(&parts).map(|image| (number, Arc::new(image))));
            }
            None => {}
        }
        let mut notes = vec![module.to_string()];
        self.store.catalog(&Entry::Module(module));

        // After `setuid` or `chroot` the members are left to `extract`.
        if let Some(folder) = folder.filter(|folder| self.store.has_log && folder.is_in_reach()) {
            match dump_members(folder, number, &parts) {
                Ok(written) => notes.extend(self.describe(written)),
                Err(cause) => self.store.cannot_write(&cause),
            }
        }
        notes
    }

    fn describe(&self, written: Written) -> Vec<String> {
        let names = Vec::from_iter(written.files.iter().map(|file| file.name.as_str()));
        let mut notes =
            Vec::from_iter((!names.is_empty()).then(|| format!("dumped as {}", names.join(", "))));
        for file in &written.files {
            let Some(errors) = &file.ptx_errors else {
                continue;
            };
            let (name, first) = (&file.name, &errors.first);
            let (line, column, message) = (first.line, first.column, &first.message);
            let more = |log| format!(" ({} in all, see {log})", errors.count);
            let more = errors.log.as_ref().map(more).unwrap_or_default();
            notes.push(format!("{name}:{line}:{column}: error: {message}{more}"));
        }
        for problem in written.problems {
            match problem {
                Problem::Broken { .. } => notes.push(problem.to_string()),
                _ => self.store.cannot_write(&problem),
            }
        }
        notes
    }

    /// The image of a module that is still loaded.
    pub fn image(&self, number: u32) -> Result<Arc<Vec<u8>>, ImageError> {
        if let Some(image) = lock(&self.unsaved).get(&number) {
            return Ok(image.clone());
        }
        let path = lock(&self.saved).get(&number).map(|one| one.path.clone());
        let path = path.ok_or(ImageError::NotSaved(number))?;
        let image = read_whole(&path).map_err(|cause| ImageError::File(path, cause))?;
        Ok(Arc::new(image))
    }

    /// Gives back what was kept of an image from which no kernel can come any more.
    pub fn forget(&self, number: Option<u32>) {
        if let Some(number) = number {
            lock(&self.saved).remove(&number);
            lock(&self.unsaved).remove(&number);
        }
    }

    /// A kernel's parameters, read from the saved image. For drivers that cannot say.
    pub fn parameters(&self, number: u32, name: &str) -> Option<Vec<Param>> {
        let mut saved = lock(&self.saved);
        let Saved { path, kernels } = saved.get_mut(&number)?;
        if !kernels.contains_key(name) {
            let image = read_whole(path).ok()?;
            for member in &cuda_image::members(&image).members {
                pages::has_room(PARSING_FACTOR * member.raw().len()).then_some(())?;
                kernels.extend(member.kernel_params());
                if kernels.contains_key(name) {
                    break;
                }
            }
        }
        kernels.get(name).cloned()
    }
}
