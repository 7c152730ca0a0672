//! Turns the module files beside a log back into images.

use cuda_image::MemberKind;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};
use trace_format::IMAGES_FOLDER;
use trace_format::catalog::{self, Catalog, Module};

/// The files of each module, by its number.
#[derive(Default)]
pub struct ModuleFiles(BTreeMap<u32, Vec<(PathBuf, MemberKind)>>);

/// The module that a name such as `module_0002_01.ptx` belongs to.
pub fn module_number(file_name: &str) -> Option<u32> {
    let numbers = file_name.strip_prefix("module_")?;
    numbers.split(['_', '.']).next()?.parse().ok()
}

impl ModuleFiles {
    /// A link could lead to any of the user's files, so it is not followed.
    pub fn beside(log: &Path) -> io::Result<Self> {
        let mut files = Self::default();
        for entry in fs::read_dir(log.with_file_name("."))? {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            let kind = match name.rsplit('.').next() {
                Some("ptx") => MemberKind::Ptx,
                Some("elf" | "cubin") => MemberKind::Elf,
                Some("ltoir") => MemberKind::LtoIr,
                Some("bin") => MemberKind::Unknown(0),
                _ => continue,
            };
            if let (Some(number), true) = (module_number(&name), entry.file_type()?.is_file()) {
                (files.0.entry(number).or_default()).push((entry.path(), kind));
            }
        }
        Ok(files)
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Saves an image for each module in a process's folder. One that no call loaded is added.
    pub fn save(self, catalog: &mut Catalog, process: &Path) -> io::Result<()> {
        let folder = process.join(IMAGES_FOLDER);
        fs::create_dir(&folder)?;
        for (number, mut files) in self.0 {
            files.sort_by_cached_key(|(file, _)| (file.as_os_str().len(), file.clone()));
            let module = catalog.modules.entry(number).or_insert(Module {
                number,
                ..Module::default()
            });
            let image = match image_of(&files) {
                Ok(image) => image,
                Err(cause) => {
                    module.problem = Some(format!("its files cannot be read: {cause}"));
                    continue;
                }
            };
            let kind = cuda_image::classify(&image).extension();
            let name = catalog::image_name(&[&image], kind);
            fs::write(folder.join(&name), &image)?;
            module.image = Some(name);
            if matches!(&*module.kind, "" | "unknown") {
                module.kind = kind.to_owned();
            }
            if module.bytes == 0 {
                module.bytes = image.len() as u64;
            }
        }
        Ok(())
    }
}

fn image_of(files: &[(PathBuf, MemberKind)]) -> io::Result<Vec<u8>> {
    let sizes = files.iter().map(|(file, _)| Ok(file.metadata()?.len()));
    if sizes.sum::<io::Result<u64>>()? > cuda_image::limits::MEMBER_BYTES {
        return Err(io::Error::other(
            "they are over the limit on a module's size",
        ));
    }
    let members = files
        .iter()
        .map(|(file, kind)| Ok((*kind, fs::read(file)?)));
    let mut members: Vec<_> = members.collect::<io::Result<_>>()?;
    Ok(match &mut members[..] {
        [(kind, only)] if *kind != MemberKind::LtoIr => std::mem::take(only),
        all => cuda_image::fatbin_of(all),
    })
}
