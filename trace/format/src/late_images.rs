//! The images of a process that can no longer make files, as after `setuid` or `chroot`.
//!
//! They are appended to one file that stays open. An open folder would lead out of a `chroot`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// The file, in the process's folder.
pub const FILE: &str = "images.bin";
const LONGEST_HEAD: u64 = 256;

/// The line before an image's bytes.
pub fn head(name: &str, bytes: u64) -> String {
    format!("{name} {bytes}\n")
}

/// Writes each image as a file, up to the first damage. Its hash shows whether one is whole.
pub(crate) fn unpack(file: File, folder: &Path) -> io::Result<()> {
    let mut file = BufReader::new(file);
    loop {
        let mut line = String::new();
        file.by_ref().take(LONGEST_HEAD).read_line(&mut line)?;
        let Some((name, bytes)) = (line.trim_end().split_once(' '))
            .and_then(|(name, bytes)| Path::new(name).file_name().zip(bytes.parse().ok()))
        else {
            return Ok(());
        };
        io::copy(
            &mut file.by_ref().take(bytes),
            &mut File::create(folder.join(name))?,
        )?;
    }
}
