//! Finds capsules, and groups them by kernel.

use crate::error::Error;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use trace_format::capsule::{Capsule, Digest, EXTENSION, Launch, digest};
use walkdir::WalkDir;

/// How much of a kernel's name goes into a file's name.
const FILE_NAME_CHARACTERS: usize = 100;

/// The capsules of one build of one kernel.
pub struct Group {
    /// Its symbol.
    pub kernel: String,
    code: Digest,
    title: String,
    /// Each capsule's file and launch. There is at least one.
    pub(crate) launches: Vec<(PathBuf, Launch)>,
}

impl Group {
    /// The kernel's name for people.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// A file in `folder` for the kernel's PTX that is not one of `taken`.
    pub fn ptx_path(&self, folder: &Path, taken: &[PathBuf]) -> PathBuf {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let stem: String = self
            .kernel
            .chars()
            .take(FILE_NAME_CHARACTERS)
            .map(plain)
            .collect();
        Some(folder.join(format!("{stem}.ptx")))
            .filter(|path| !taken.contains(path))
            .unwrap_or_else(|| folder.join(format!("{stem}.{}.ptx", taken.len() + 1)))
    }
}

/// The capsules at any depth in a folder, by name.
pub fn under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    (entries.flatten().map(|entry| entry.into_path()))
        .filter(|path| path.extension().is_some_and(|end| end == EXTENSION))
        .collect()
}

/// The named files, and the capsules in the named folders.
pub fn named(names: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for name in names {
        match name.is_dir().then(|| under(name)) {
            Some(found) if found.is_empty() => return Err(Error::NoCapsule(name.clone())),
            Some(found) => paths.extend(found),
            None => paths.push(name.clone()),
        }
    }
    Ok(paths)
}

/// One group for each build of each kernel, in the order in which they first appear. `names_of` gives
/// the titles of different symbols.
pub fn group(
    paths: Vec<PathBuf>,
    names_of: impl Fn(&[&str]) -> Vec<String>,
) -> Result<Vec<Group>, Error> {
    let mut groups: Vec<Group> = Vec::new();
    for path in paths {
        let capsule = Capsule::open(&path)?;
        let (launch, code) = (capsule.launch().clone(), digest(&capsule.code()?));
        match (groups.iter_mut()).find(|g| g.kernel == launch.kernel && g.code == code) {
            Some(group) => group.launches.push((path, launch)),
            None => groups.push(Group {
                kernel: launch.kernel.clone(),
                code,
                title: String::new(),
                launches: vec![(path, launch)],
            }),
        }
    }
    let mut symbols: Vec<_> = groups.iter().map(|group| group.kernel.as_str()).collect();
    symbols.sort_unstable();
    symbols.dedup();
    let owned = symbols.iter().map(ToString::to_string);
    let titles: HashMap<_, _> = owned.zip(names_of(&symbols)).collect();
    for group in &mut groups {
        group.title.clone_from(&titles[&group.kernel]);
    }
    Ok(groups)
}
