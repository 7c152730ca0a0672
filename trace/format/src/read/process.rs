//! The trace of one process, and the files that it is read from.

use super::Error;
use super::growing::read_steady;
use super::index::Block;
use crate::block::FileHeader;
use crate::catalog::{Catalog, Module};
use crate::clock::Clock;
use crate::meta::{Meta, ProcessId, host_name};
use crate::{CALLS_FILE, IMAGES_FOLDER, META_FILE, VERSION, late_images, limits, scratch};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

/// The trace of one process.
#[derive(Debug)]
pub struct Process {
    /// Its folder.
    pub folder: PathBuf,
    /// The folder's name, which labels the process.
    pub name: String,
    /// What the process was.
    pub meta: Meta,
    /// Its modules and kernels.
    pub catalog: Catalog,
    /// The header of its file of calls.
    pub header: FileHeader,
    pub(super) threads: Vec<Vec<Block>>,
    pub(super) clock: Clock,
    /// Where its [late images](late_images) were unpacked, once one was asked for.
    pub(super) unpacked: OnceLock<Option<PathBuf>>,
    pub(super) problems: Mutex<Vec<String>>,
}

/// Opens a plain file. Opening a pipe of the same name would never return.
pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    File::open(path)
}

pub(super) fn read_header(folder: &Path) -> Result<(File, FileHeader), Error> {
    let path = folder.join(CALLS_FILE);
    let file = match open_plain(&path) {
        Ok(file) => file,
        Err(cause) => return Err(Error::Io { path, cause }),
    };
    let mut bytes = [0; 8 * FileHeader::WORDS];
    let header = read_steady(&file, &mut bytes, 0)
        .ok()
        .and_then(|()| FileHeader::decode(&bytes));
    match header {
        None => Err(Error::NotCalls(path)),
        Some(FileHeader { version, .. }) if version > VERSION.into() => {
            Err(Error::TooNew { path, version })
        }
        Some(header) => Ok((file, header)),
    }
}

pub(super) fn read_meta(folder: &Path) -> io::Result<Meta> {
    let file = open_plain(&folder.join(META_FILE))?;
    Ok(serde_json::from_reader(BufReader::new(
        file.take(limits::JSON_BYTES),
    ))?)
}

impl Process {
    /// The wall-clock time of a counter value, in nanoseconds since 1970.
    #[inline]
    pub fn wall_ns(&self, ticks: u64) -> u64 {
        self.clock.of_ticks(ticks)
    }

    /// Whether calls were dropped to keep the size: the oldest with `--keep`, else those in the middle.
    pub fn cut(&self) -> bool {
        self.header.horizon != 0
    }

    /// About how many bytes its calls take. Each thread's last block is left out, since it may be nearly empty.
    pub fn calls_bytes(&self) -> u64 {
        let last_blocks = self.threads.iter().filter_map(|blocks| blocks.last());
        let unfilled = last_blocks.map(|block| block.length as u64).sum();
        let file = self.folder.join(CALLS_FILE).metadata();
        file.map_or(0, |about| about.len()).saturating_sub(unfilled)
    }

    /// Whether the process is running on this host now.
    pub fn is_running(&self) -> bool {
        let now = ProcessId::running(self.meta.pid).map(|(id, _)| id);
        now.is_some() && now.as_ref() == self.meta.lineage.first() && self.meta.host == host_name()
    }

    /// The file that holds a module's image, if it was saved. It may since have been deleted.
    pub fn image_path(&self, module: &Module) -> Option<PathBuf> {
        // The name comes from the trace, and must not lead out of it.
        let name = Path::new(module.image.as_ref()?).file_name()?;
        let own = self.folder.join(IMAGES_FOLDER).join(name);
        let shared = self.folder.join("..").join(IMAGES_FOLDER).join(name);
        let late = std::iter::once_with(|| Some(self.late_images()?.join(name))).flatten();
        let mut places = [own.clone(), shared].into_iter().chain(late);
        Some(places.find(|path| path.exists()).unwrap_or(own))
    }

    fn late_images(&self) -> Option<&Path> {
        let unpack = || {
            let file = open_plain(&self.folder.join(late_images::FILE)).ok()?;
            (file.metadata().ok()?.len() > 0).then_some(())?;
            let folder = scratch::make(&self.folder.join(late_images::FILE)).ok()?;
            _ = late_images::unpack(file, &folder);
            Some(folder)
        };
        self.unpacked.get_or_init(unpack).as_deref()
    }

    /// The damage met so far, each a sentence that names the file.
    pub fn problems(&self) -> Vec<String> {
        self.problems
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub(super) fn report(&self, what: String) {
        let text = format!("{} {what}", self.folder.join(CALLS_FILE).display());
        let mut problems = self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        if problems.len() < limits::PROBLEMS && !problems.contains(&text) {
            problems.push(text);
        }
    }
}
