//! Unpacks a bundle that a stranger sent. Only plain files are made, and only inside the folder.

use crate::bundle::limits::{DEPTH, ENTRIES, HEADER_BYTES, UNPACKED_BYTES};
use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};

/// Whether a file that starts with these bytes is to be taken for a bundle.
pub fn is_bundle(opening: &[u8]) -> bool {
    opening.starts_with(b"\x28\xb5\x2f\xfd")
}

/// Keeps the archive's reader from holding a header of any length in memory.
struct Rationed<'a, R> {
    input: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(bytes)?;
        let left = self.allowed.get().checked_sub(count as u64);
        self.allowed
            .set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}

/// Unpacks into an empty folder.
pub fn unpack(input: impl Read, folder: &Path) -> io::Result<()> {
    let allowed = Cell::new(HEADER_BYTES);
    let input = zstd::Decoder::new(input)?;
    let mut archive = tar::Archive::new(Rationed {
        input,
        allowed: &allowed,
    });
    let mut total = 0u64;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let refuse = |why: &str| {
            Err(io::Error::other(format!(
                "its member {} {why}",
                name.display()
            )))
        };
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let (kind, size) = (entry.header().entry_type(), entry.size());
        total = total.saturating_add(size);
        if !name.components().all(stays) {
            return refuse("would lie outside the bundle's folder");
        } else if count >= ENTRIES || total > UNPACKED_BYTES || name.components().count() > DEPTH {
            return refuse("takes it past the limits on size, files or depth");
        } else if kind.is_file() {
            let path = folder.join(&name);
            allowed.set(size);
            let mut write = || {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                io::copy(&mut entry, &mut File::create_new(&path)?)
            };
            match write() {
                Ok(written) if written == size => {}
                Ok(_) => return refuse("is cut off"),
                Err(cause) => return refuse(&format!("cannot be unpacked: {cause}")),
            }
        } else if !kind.is_dir() {
            return refuse("is not a plain file");
        }
        allowed.set(HEADER_BYTES);
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tar::EntryType;

    fn archive(name: &str, kind: EntryType, data: &[u8]) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_cksum();
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header, data).unwrap();
        zstd::encode_all(&builder.into_inner().unwrap()[..], 1).unwrap()
    }

    /// What unpacking into a folder said, after making sure that nothing appeared beside it.
    fn outcome(bytes: impl FnOnce(&Path) -> Vec<u8>) -> io::Result<()> {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("inner");
        fs::create_dir(&folder).unwrap();
        let result = unpack(&bytes(scratch.path())[..], &folder);
        assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
        result
    }

    #[test]
    fn nothing_but_plain_files_inside_the_folder_is_made() {
        outcome(|_| archive("a/b", EntryType::Regular, b"x")).unwrap();
        let long = vec![b'a'; 1 << 20];
        for (name, kind, data, cause) in [
            ("../out", EntryType::Regular, &b"x"[..], "outside"),
            ("a/../../out", EntryType::Regular, b"x", "outside"),
            ("link", EntryType::Symlink, b"", "not a plain file"),
            ("link", EntryType::Link, b"", "not a plain file"),
            ("pipe", EntryType::Fifo, b"", "not a plain file"),
            ("name", EntryType::GNULongName, &long, "too long"),
        ] {
            let error = outcome(|_| archive(name, kind, data))
                .unwrap_err()
                .to_string();
            assert!(error.contains(cause), "{name}: {error}");
        }
        let absolute = |beside: &Path| {
            archive(
                beside.join("out").to_str().unwrap(),
                EntryType::Regular,
                b"x",
            )
        };
        assert!(outcome(absolute).is_err());
    }

    #[test]
    fn a_cut_bundle_is_refused_and_a_damaged_one_does_not_panic() {
        let whole = archive("a/b", EntryType::Regular, &[7; 3000]);
        let mut random = fastrand::Rng::with_seed(1);
        for length in 1..whole.len() {
            assert!(outcome(|_| whole[..length].to_vec()).is_err(), "{length}");
            let mut damaged = whole.clone();
            damaged[length] = random.u8(..);
            let _ = outcome(|_| damaged);
        }
    }
}
