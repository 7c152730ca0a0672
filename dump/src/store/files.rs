//! Makes folders, and writes to files so that readers see all of a write or none.

use crate::os::descriptors::to_high_number;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use trace_format::atomic_file;

/// Makes a folder and its missing parents, all private to their owner.
pub fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a file that is seen either whole or not at all.
pub fn write_whole(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    atomic_file::write(path, atomic_file::ORDINARY, |file| fill(file, parts))
}

/// Appends all of the parts, or none.
pub fn append_whole(mut file: &File, parts: &[&[u8]]) -> io::Result<()> {
    let length = file.metadata()?.len();
    let written = parts.iter().try_for_each(|part| file.write_all(part));
    written.inspect_err(|_| _ = file.set_len(length))
}

pub fn fill(file: File, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = to_high_number(file);
    parts.iter().try_for_each(|part| file.write_all(part))
}
