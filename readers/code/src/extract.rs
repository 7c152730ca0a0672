//! Writes the GPU code of a binary or of a traced process into a folder.

use crate::error::Error;
use crate::input::{Image, Input};
use crate::traced::Images;
use cuda_image::ImageKind;
use cuda_image::module_dump::{self, Written};
use std::path::Path;
use trace_format::read::Process;

/// What was written into one folder.
#[derive(Default)]
pub struct Extracted {
    /// The files and problems of each module.
    pub modules: Vec<Written>,
    /// A sentence on each part of the program's code that is broken.
    pub missing: Vec<String>,
}

/// Writes each fatbin of an input as a module. `advance` is given each one's bytes, and their sum.
pub fn binary(input: &Input, out: &Path, advance: impl Fn(u64, u64)) -> Result<Extracted, Error> {
    let image = input.load()?;
    if !is_known_format(&image) {
        return Err(Error::NotCode(input.name.clone()));
    }
    let mut split = cuda_image::split(image.bytes());
    if !split.images.is_empty() {
        make_folder(out)?;
    } else if !split.problems.is_empty() {
        return Err(Error::AllBroken(
            input.name.clone(),
            split.problems.remove(0),
        ));
    }
    let total = split.images.iter().map(|image| image.len() as u64).sum();
    let modules = (1..).zip(split.images).map(|(number, image)| {
        let written = module_dump::write(out, number, image);
        advance(image.len() as u64, total);
        written
    });
    Ok(Extracted {
        modules: modules.collect(),
        missing: split.problems.iter().map(ToString::to_string).collect(),
    })
}

/// Writes a process's modules, as the recorder does in text mode. `advance` is given each one's bytes.
/// `images` is left with those that the trace lacks.
pub fn process(
    process: &Process,
    out: &Path,
    images: &mut Images,
    advance: impl Fn(u64),
) -> Result<Extracted, Error> {
    make_folder(out)?;
    let mut all = Extracted::default();
    for module in process.catalog.modules.values() {
        match images.intact(process, module) {
            Some(path) => {
                let input = Input::named(&path)?;
                let written = module_dump::write(out, module.number, input.load()?.bytes());
                if module.problem.is_some() && written.problems.is_empty() {
                    all.missing.push(module.to_string());
                }
                all.modules.push(written);
            }
            None if module.bytes == 0 && !process.meta.options.no_modules => {
                all.missing.push(module.to_string())
            }
            None => {}
        }
        advance(module.bytes);
    }
    Ok(all)
}

/// The driver takes any text for PTX, but a user who names a script or a log has made a mistake.
fn is_known_format(image: &Image) -> bool {
    let has_version = || {
        let mut lines = image.bytes().split(|&byte| byte == b'\n');
        lines.any(|line| line.trim_ascii_start().starts_with(b".version"))
    };
    match cuda_image::classify(image.bytes()) {
        ImageKind::Ptx => image.named_ptx || has_version(),
        kind => kind != ImageKind::Unknown,
    }
}

fn make_folder(folder: &Path) -> Result<(), Error> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::MakeFolder(folder.into(), cause))
}
