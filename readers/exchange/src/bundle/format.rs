//! Writes a bundle's archive, in the format that its name asks for.

use crate::bundle::{Contents, Member, SUMMARY_FILE};
use flate2::Compression;
use flate2::write::GzEncoder;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use zip::write::SimpleFileOptions;

const LEVEL: u32 = 6;
const PRIVATE: u32 = 0o600;
/// GitHub takes attachments of up to 25 MB.
const ATTACHMENT_BYTES: u64 = 24_000_000;

/// A kind of archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `.zip`.
    Zip,
    /// `.tgz` or `.tar.gz`.
    TarGzip,
    /// `.tar`.
    Tar,
    /// `.tar.zst`, and any other name.
    TarZstd,
}

impl Format {
    /// By a file's extension.
    pub fn of(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("zip") => Self::Zip,
            Some("tgz" | "gz") => Self::TarGzip,
            Some("tar") => Self::Tar,
            _ => Self::TarZstd,
        }
    }

    /// The formats that issue trackers take are made to fit them.
    pub fn default_limit(self) -> Option<u64> {
        matches!(self, Self::Zip | Self::TarGzip).then_some(ATTACHMENT_BYTES)
    }

    /// At most what a member takes in an archive, if its contents pack to `bytes` by themselves.
    pub(super) fn with_headers(self, name: &Path, bytes: u64) -> u64 {
        let headers = if self == Self::Tar { 2048 } else { 256 };
        bytes + bytes / 256 + headers + 2 * name.as_os_str().len() as u64
    }

    /// What a member takes in an archive. Measuring stops once that is known to be over `most`.
    pub(super) fn measure(self, member: &Member, most: u64) -> io::Result<u64> {
        let data = member.open()?;
        let packed: Box<dyn Read> = match self {
            Self::Tar => return Ok(self.with_headers(&member.name, member.bytes)),
            Self::TarZstd => Box::new(zstd::stream::read::Encoder::new(data, LEVEL as i32)?),
            _ => Box::new(flate2::read::DeflateEncoder::new(
                data,
                Compression::new(LEVEL),
            )),
        };
        let bytes = io::copy(&mut packed.take(most), &mut io::sink())?;
        Ok(self.with_headers(&member.name, bytes))
    }

    /// Whether the archive, with an empty summary, really takes at most `limit`.
    pub(super) fn packs_within(self, contents: &Contents, limit: u64) -> io::Result<bool> {
        let mut gauge = Gauge {
            position: 0,
            end: 0,
            limit,
        };
        match self.write(contents, "", &mut gauge, |_| {}) {
            _ if gauge.end > limit => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Writes the archive. `progress` is told the size of each file that is done.
    pub fn write(
        self,
        contents: &Contents,
        summary: &str,
        out: &mut (impl Write + Seek),
        progress: impl Fn(u64),
    ) -> io::Result<()> {
        let summary = Member::of_text(
            SUMMARY_FILE.into(),
            super::Kind::Description,
            summary.into(),
        );
        let members = std::iter::once(&summary).chain(&contents.members);
        let members = members.inspect(|member| progress(member.bytes));
        match self {
            Self::Zip => zip(members, out),
            Self::Tar => tar(members, out).map(drop),
            Self::TarGzip => {
                let encoder = GzEncoder::new(out, Compression::new(LEVEL));
                tar(members, encoder)?.finish().map(drop)
            }
            Self::TarZstd => {
                let mut encoder = zstd::Encoder::new(out, LEVEL as i32)?;
                encoder.include_checksum(true)?;
                tar(members, encoder)?.finish().map(drop)
            }
        }
    }
}

/// A file that keeps only its length. It fails the write that passes `limit`, and no later one,
/// since a zip writer that cannot finish prints a complaint.
struct Gauge {
    position: u64,
    end: u64,
    limit: u64,
}

impl Write for Gauge {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let was_within = self.end <= self.limit;
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        match was_within && self.end > self.limit {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Gauge {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

fn zip<'a>(members: impl Iterator<Item = &'a Member>, out: impl Write + Seek) -> io::Result<()> {
    let mut archive = zip::ZipWriter::new(out);
    for member in members {
        let options = SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Deflated)
            .compression_level(Some(LEVEL.into()))
            .unix_permissions(PRIVATE)
            .large_file(member.bytes > i32::MAX as u64);
        archive.start_file(member.name.display(), options)?;
        member.read_with(|data| io::copy(data, &mut archive).map(drop))?;
    }
    archive.finish()?.flush()
}

/// The headers have no owner and no time.
fn tar<'a, W: Write>(members: impl Iterator<Item = &'a Member>, out: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(out);
    for member in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(member.bytes);
        header.set_mode(PRIVATE);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        member.read_with(|data| archive.append_data(&mut header, &member.name, data))?;
        // The next member starts a block of its own, as it did when it was measured.
        archive.get_mut().flush()?;
    }
    archive.into_inner()
}
