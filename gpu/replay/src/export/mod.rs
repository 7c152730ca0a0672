//! Writes a capsule out as a C program with its data, for someone who does not have cutape.

mod header;

use crate::code::Code;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use trace_format::capsule::{Capsule, Resource, When};

/// Why a capsule was not exported.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot be read.
    #[error(transparent)]
    Capsule(#[from] crate::Error),
    /// It needs more than the short program can do.
    #[error("the exported program cannot repeat {0}; `cutape replay` can")]
    Unsupported(&'static str),
    /// The folder holds something already.
    #[error("{} is not empty; name a new folder", .0.display())]
    NotEmpty(PathBuf),
    /// The system refused.
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

/// Fills a new or empty folder. A new one is private to its owner, as a capsule is.
pub fn export(capsule: &Capsule, folder: &Path) -> Result<(), Error> {
    let launch = capsule.launch();
    if launch
        .objects
        .iter()
        .any(|object| matches!(object.resource, Resource::Mipmap(_)))
    {
        return Err(Error::Unsupported("a launch with a mipmapped texture"));
    }
    if launch.parameters.is_empty() && !launch.arguments.is_empty() {
        return Err(Error::Unsupported(
            "a launch whose parameter layout is unknown",
        ));
    }
    let code = Code::recorded(capsule)?;
    let module = format!("module.{}", cuda_image::classify(code.image()).extension());

    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let entries = made.and_then(|()| folder.read_dir());
    if entries
        .map_err(|cause| Error::Write(folder.to_owned(), cause))?
        .next()
        .is_some()
    {
        return Err(Error::NotEmpty(folder.to_owned()));
    }
    let header = header::text(capsule, &module);
    let whole_files = [
        ("Makefile", &include_bytes!("Makefile")[..]),
        ("replay.c", include_bytes!("replay.c")),
        ("launch.h", header.as_bytes()),
        (&module, code.image()),
    ];
    for (name, bytes) in whole_files {
        write(&folder.join(name), [Ok(bytes)])?;
    }
    for index in 0..capsule.buffers().len() {
        let sides = if capsule.changed_bytes(index) > 0 {
            2
        } else {
            1
        };
        for &when in &[When::Before, When::After][..sides] {
            if let Some(name) = header::data_file(capsule, index, when) {
                write(&folder.join(name), capsule.contents(index, when))?;
            }
        }
    }
    Ok(())
}

fn write(
    path: &Path,
    blocks: impl IntoIterator<Item = Result<impl AsRef<[u8]>, trace_format::capsule::Error>>,
) -> Result<(), Error> {
    let refused = |cause| Error::Write(path.to_owned(), cause);
    let mut file = File::create_new(path).map_err(refused)?;
    for block in blocks {
        file.write_all(block.map_err(crate::Error::from)?.as_ref())
            .map_err(refused)?;
    }
    Ok(())
}
