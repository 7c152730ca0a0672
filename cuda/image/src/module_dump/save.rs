//! Writes a file without ever replacing other contents.

use crate::module_dump::Problem;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

/// Succeeds if `path` holds `bytes` afterwards, whether or not it did before.
pub(crate) fn save(path: PathBuf, bytes: &[u8], place: fn(File) -> File) -> Result<(), Problem> {
    let holds_bytes = match File::create_new(&path).map(place) {
        Ok(mut file) => file.write_all(bytes).map(|()| true).inspect_err(|_| {
            // Half a member would pass for a whole one, and would block the next attempt.
            let _ = fs::remove_file(&path);
        }),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => holds(&path, bytes),
        Err(error) => Err(error),
    };
    match holds_bytes {
        Ok(true) => Ok(()),
        Ok(false) => Err(Problem::Occupied { path }),
        Err(error) => Err(Problem::Unwritable { path, error }),
    }
}

fn holds(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // Opening a FIFO would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() != bytes.len() as u64 {
        return Ok(false);
    }
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 64 << 10];
    for expected in bytes.chunks(buffer.len()) {
        let found = &mut buffer[..expected.len()];
        file.read_exact(found)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
