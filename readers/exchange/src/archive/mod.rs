//! Unpacks what a stranger sent: a zip or tar archive, or a file compressed with gzip or Zstandard.

mod destination;
pub mod limits;

pub use destination::Allowance;

use destination::{Destination, refusal};
use limits::HEADER_BYTES;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use tar::EntryType;

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Zip,
    Tar,
    Gzip,
    Zstd,
    /// A format that is only recognised, to name it in the refusal.
    Unread(&'static str),
}

/// Each format's magic bytes, and where they lie. A file's name says nothing: ZLUDA's instructions
/// make a plain tar archive named `.tar.gz`.
const MAGIC: [(usize, &[u8], Packing); 11] = [
    (0, b"PK\x03\x04", Packing::Zip),
    (0, b"PK\x05\x06", Packing::Zip),
    (0, b"\x1f\x8b", Packing::Gzip),
    (0, b"\x28\xb5\x2f\xfd", Packing::Zstd),
    (0, b"\xfd7zXZ\0", Packing::Unread("xz")),
    (0, b"7z\xbc\xaf\x27\x1c", Packing::Unread("7-Zip")),
    (0, b"Rar!\x1a\x07", Packing::Unread("RAR")),
    (0, b"\x04\x22\x4d\x18", Packing::Unread("LZ4")),
    (4, b"1AY&SY", Packing::Unread("bzip2")),
    (257, b"ustar\0", Packing::Tar),
    (257, b"ustar  \0", Packing::Tar),
];

/// The oldest tar format has no magic bytes, only a checksum.
fn is_tar_header(block: &[u8]) -> bool {
    if block.len() != size_of::<tar::Header>() {
        return false;
    }
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok()
}

/// The format of a stream, and the stream again from its start.
fn recognise(mut input: impl Read) -> io::Result<(Option<Packing>, impl Read)> {
    let mut opening = Vec::new();
    (&mut input).take(512).read_to_end(&mut opening)?;
    let has = |at: usize, magic| {
        opening
            .get(at..)
            .is_some_and(|rest| rest.starts_with(magic))
    };
    let found = MAGIC.iter().find(|(at, magic, _)| has(*at, *magic));
    let packing = found.map(|(.., packing)| *packing);
    let packing = packing.or_else(|| is_tar_header(&opening).then_some(Packing::Tar));
    Ok((packing, io::Cursor::new(opening).chain(input)))
}

/// Whether a path is a plain file that holds an archive or compressed data.
pub fn is_packed(path: &Path) -> bool {
    path.is_file() && matches!(File::open(path).and_then(recognise), Ok((Some(_), _)))
}

/// Unpacks a file into an empty folder. Compressed data that is no archive becomes one file.
pub fn unpack(file: &Path, folder: &Path, allowance: &mut Allowance) -> io::Result<()> {
    let mut into = Destination { folder, allowance };
    let (packing, input) = recognise(BufReader::new(File::open(file)?))?;
    let data: Box<dyn Read> = match packing {
        Some(Packing::Zip) => return unzip(File::open(file)?, &mut into),
        Some(Packing::Tar) => return untar(input, &mut into),
        Some(Packing::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(input)),
        Some(Packing::Zstd) => Box::new(zstd::Decoder::new(input)?),
        Some(Packing::Unread(format)) => {
            return Err(io::Error::other(format!(
                "it is packed with {format}, which cutape does not read; unpack it first"
            )));
        }
        None => return Err(io::Error::other("it is no archive")),
    };
    match recognise(data)? {
        (Some(Packing::Tar), data) => untar(data, &mut into),
        (_, data) => into.stream(file.file_stem().unwrap_or_default().as_ref(), data),
    }
}

fn unzip(file: File, into: &mut Destination) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))
        .map_err(|cause| io::Error::other(format!("it is cut off or damaged: {cause}")))?;
    for index in 0..archive.len() {
        let member = archive.by_index(index)?;
        // Windows PowerShell separates folders with a backslash.
        let name = member.name()?.replace('\\', "/");
        if name.ends_with('/') || member.is_symlink() {
            into.pass_over(name.as_ref())?;
        } else {
            // Only the order of the times matters, and their packed form keeps it.
            let modified = member.last_modified().map_or(0, |time| {
                u64::from(time.datepart()) << 16 | u64::from(time.timepart())
            });
            into.file(name.as_ref(), member.size(), modified, member)?;
        }
    }
    Ok(())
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

fn untar(input: impl Read, into: &mut Destination) -> io::Result<()> {
    let allowed = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed {
        input,
        allowed: &allowed,
    });
    for entry in archive.entries()? {
        let entry = entry?;
        let name = entry.path()?.into_owned();
        match entry.header().entry_type() {
            // The oldest format marks a folder only by its name.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => into.pass_over(&name)?,
            EntryType::Regular | EntryType::GNUSparse => {
                allowed.set(entry.size());
                let modified = entry.header().mtime().unwrap_or(0);
                into.file(&name, entry.size(), modified, entry)?;
            }
            EntryType::Link => into.second_name(&name, &entry.link_name()?.unwrap_or_default())?,
            EntryType::Directory | EntryType::Symlink | EntryType::XGlobalHeader => {
                into.pass_over(&name)?
            }
            _ => return Err(refusal(&name, "is not a plain file")),
        }
        allowed.set(HEADER_BYTES);
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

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
        let (file, bytes) = (
            tempfile::NamedTempFile::new().unwrap(),
            bytes(scratch.path()),
        );
        fs::write(&file, &bytes).unwrap();
        let result = unpack(
            file.path(),
            &folder,
            &mut Allowance::new(bytes.len() as u64),
        );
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
            ("/../out", EntryType::Regular, b"x", "outside"),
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
        outcome(absolute).unwrap();
    }

    #[test]
    fn a_member_that_expands_absurdly_is_refused_by_its_header() {
        for (name, bytes) in [("junk", 1 << 30), ("calls.bin", 20 << 30)] {
            let mut header = tar::Header::new_gnu();
            header.set_path(name).unwrap();
            header.set_size(bytes);
            header.set_cksum();
            let error = outcome(|_| zstd::encode_all(&header.as_bytes()[..], 1).unwrap());
            assert!(error.unwrap_err().to_string().contains("1000 times"));
        }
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
