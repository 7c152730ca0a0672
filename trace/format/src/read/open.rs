//! Opens one process's folder, and notes the damage that shows before its calls are read.

use super::process::{Process, open_plain, read_header, read_meta};
use super::{Error, growing::read_steady, index, zeroed};
use crate::block::PAGE;
use crate::catalog::Catalog;
use crate::clock::{Clock, Jump};
use crate::meta::Meta;
use crate::{CALLS_FILE, CATALOG_FILE, META_FILE, VERSION};
use std::io::BufReader;
use std::path::Path;
use std::sync::Mutex;

impl Process {
    /// Opens a folder. Damage that leaves something to read goes to [`Self::problems`].
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let (file, header) = read_header(folder)?;
        let mut problems = Vec::new();
        let mut note = |name: &str, what: String| {
            problems.push(format!("{} {what}", folder.join(name).display()))
        };

        let length = file.metadata().map_or(0, |about| about.len());
        if length < header.length {
            note(
                CALLS_FILE,
                format!("is cut off: it stops at byte {length} of {}", header.length),
            );
        }
        let index = index::scan(&file, &header, length);
        let may_hide_zeros =
            header.version == 1 && length >= header.length && index.damage.is_none();
        (index.damage.into_iter()).for_each(|what| note(CALLS_FILE, what));
        let mut page = [0; PAGE];
        let jumps = read_steady(&file, &mut page, 0).map_or(Vec::new(), |()| Jump::listed(&page));

        let meta = read_meta(folder).unwrap_or_else(|cause| {
            note(META_FILE, format!("cannot be read: {cause}"));
            Meta::default()
        });
        if u64::from(meta.format_version) > VERSION.into() {
            return Err(Error::TooNew {
                path: folder.join(META_FILE),
                version: meta.format_version.into(),
            });
        }
        let (catalog, damaged_line) = match open_plain(&folder.join(CATALOG_FILE)) {
            Ok(file) => Catalog::read(BufReader::new(file)),
            Err(cause) => {
                note(
                    CATALOG_FILE,
                    format!("cannot be read, so kernels and modules have no names: {cause}"),
                );
                Default::default()
            }
        };
        if let Some(line) = damaged_line {
            note(CATALOG_FILE, format!("is damaged at line {line}"));
        }

        let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let process = Self {
            folder: folder.to_owned(),
            name: real
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            clock: Clock::new(header.start, &jumps, header.latest),
            unpacked: Default::default(),
            meta,
            catalog,
            header,
            threads: index.threads,
            problems: Mutex::new(problems),
        };
        if may_hide_zeros && zeroed::has_zeroed_tail(&process, index.end) {
            process.report(index::zeros_at(index.end));
        }
        Ok(process)
    }
}
