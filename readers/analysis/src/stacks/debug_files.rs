//! Finds an ELF file's debug information where it is kept apart, and unpacks compressed sections.

use object::read::elf::ElfFile64;
use object::{CompressionFormat, Endianness, Object, ObjectSection, ReadCache};
use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A larger section of debug information is not read. Symbols still name the functions.
const SECTION_BYTES: u64 = 512 << 20;
/// Where distributions install debug files.
const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub type Contents = ReadCache<File>;
pub type Elf<'a> = ElfFile64<'a, Endianness, &'a Contents>;

/// The path comes from the trace, and opening a pipe would never return.
fn open_plain(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn digits(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn build_id(elf: &Elf) -> Option<String> {
    elf.build_id().ok().flatten().map(digits)
}

/// An ELF file, if it has this build id, or like it none.
pub fn open(path: &Path, id: Option<&str>) -> Option<Contents> {
    let contents = ReadCache::new(open_plain(path)?);
    let fits = build_id(&Elf::parse(&contents).ok()?).as_deref() == id;
    fits.then_some(contents)
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (head, rest) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{head}/{rest}.debug").into())
}

fn checksum(path: &Path) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(open_plain(path)?);
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}

/// The file that holds what was stripped from this one, in the places where GDB looks for it.
pub fn separate(path: &Path, elf: &Elf) -> Option<(PathBuf, Contents)> {
    let id = build_id(elf);
    let try_path = |path: PathBuf| open(&path, id.as_deref()).map(|contents| (path, contents));
    let installed = id.as_deref().and_then(by_build_id).and_then(try_path);
    installed.or_else(|| {
        let (name, sum) = elf.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?;
        let path = path.canonicalize().ok()?;
        let folder = path.parent()?;
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
        let places = [folder.to_owned(), folder.join(".debug"), mirrored];
        (places.into_iter().map(|place| place.join(name)))
            .filter(|found| *found != path && (id.is_some() || checksum(found) == Some(sum)))
            .find_map(try_path)
    })
}

/// The file to which `dwz` has moved what this one shares with others.
pub fn supplement(path: &Path, elf: &Elf) -> Option<Contents> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let (id, path) = (digits(id), path.canonicalize().ok()?);
    let named = path.with_file_name(OsStr::from_bytes(name));
    open(&named, Some(&id)).or_else(|| open(&by_build_id(&id)?, Some(&id)))
}

/// A section's bytes, unpacked. Nothing if it is missing, damaged or too large.
pub fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let old_name = || name.replacen(".debug", ".zdebug", 1);
    let section = (elf.section_by_name(name)).or_else(|| elf.section_by_name(&old_name()))?;
    (section.size() <= SECTION_BYTES).then_some(())?;
    let stored = section.compressed_data().ok()?;
    let unpacked: Box<dyn Read + 'a> = match stored.format {
        CompressionFormat::None => return Some(stored.data.into()),
        _ if stored.uncompressed_size > SECTION_BYTES => return None,
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored.data).ok()?),
        _ => return None,
    };
    let mut bytes = Vec::new();
    (unpacked
        .take(stored.uncompressed_size)
        .read_to_end(&mut bytes))
    .ok()?;
    Some(bytes.into())
}
