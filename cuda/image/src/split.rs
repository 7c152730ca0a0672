//! Finds the separate images in a host binary, an archive or a run of fatbins.

use crate::error::note;
use crate::fatbin::{self, Entry, Header};
use crate::memory::tail;
use crate::{Error, ImageKind, classify, host_sections};
use object::read::archive::ArchiveFile;

/// What [`split`] found.
#[derive(Clone, Debug, Default)]
pub struct Split<'a> {
    /// Each fatbin, bare cubin or PTX text, in the order of the input. Broken ones are here too,
    /// and stray bytes stay with the fatbin before them, so that they can be kept;
    /// [`members`](crate::members) says what is wrong.
    pub images: Vec<&'a [u8]>,
    /// What is wrong with the host binary or the archive around them.
    pub problems: Vec<Error>,
}

/// Cuts `bytes` into single images. Anything but a host binary, an archive or a run of fatbins
/// is one image.
pub fn split(bytes: &[u8]) -> Split<'_> {
    let mut found = Split::default();
    let outcome = match classify(bytes) {
        ImageKind::HostBinary => host_binary(bytes, &mut found.images),
        ImageKind::Archive => archive(bytes, &mut found),
        ImageKind::Fatbin => {
            fatbins(bytes, &mut found.images);
            Ok(())
        }
        ImageKind::Ptx | ImageKind::Cubin | ImageKind::Unknown => {
            found.images.push(bytes);
            Ok(())
        }
    };
    if let Err(error) = outcome {
        note(&mut found.problems, error);
    }
    found
}

fn fatbins<'a>(mut bytes: &'a [u8], into: &mut Vec<&'a [u8]>) {
    while !bytes.is_empty() {
        let mut size = fatbin_size(bytes);
        let mut rest = skip_padding(&bytes[size..]);
        if !rest.is_empty() && !rest.starts_with(&fatbin::MAGIC) {
            size = next_fatbin(bytes, size);
            rest = &bytes[size..];
        }
        into.push(&bytes[..size]);
        bytes = rest;
    }
}

/// Linkers put zeros between the contributions of different object files.
fn skip_padding(bytes: &[u8]) -> &[u8] {
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    &bytes[zeros..]
}

/// The size of the fatbin that `bytes` begin with: at least 1, and at most all of them.
fn fatbin_size(bytes: &[u8]) -> usize {
    let Ok(header) = Header::of(bytes) else {
        return next_fatbin(bytes, 1);
    };
    if header.total <= bytes.len() as u64 {
        return header.total as usize;
    }
    // The size is false or the input is cut off. Either way, a later fatbin may still be whole.
    let mut rest = tail(bytes, header.entries_at);
    while !rest.starts_with(&fatbin::MAGIC)
        && let Ok((_, after)) = Entry::parse(rest)
    {
        rest = after;
    }
    next_fatbin(bytes, bytes.len() - rest.len())
}

fn next_fatbin(bytes: &[u8], from: usize) -> usize {
    memchr::memmem::find_iter(&bytes[from..], &fatbin::MAGIC)
        .map(|position| from + position)
        .find(|&start| Header::of(&bytes[start..]).is_ok())
        .unwrap_or(bytes.len())
}

fn host_binary<'a>(bytes: &'a [u8], into: &mut Vec<&'a [u8]>) -> Result<(), Error> {
    // Sections that overlap would make the work quadratic.
    let mut room = bytes.len();
    let mut outcome = Ok(());
    host_sections::with_fatbins(bytes, |data| {
        room = room
            .checked_sub(data.len())
            .ok_or_else(|| Error::invalid("the host binary", "its sections overlap"))?;
        let data = skip_padding(data);
        let start = match data.starts_with(&fatbin::MAGIC) {
            true => 0,
            false => next_fatbin(data, 0),
        };
        if start != 0 {
            let reason = format!("a fatbin section opens with {start} bytes that are no fatbin");
            outcome = Err(Error::invalid("the host binary", reason));
        }
        fatbins(&data[start..], into);
        Ok(())
    })?;
    outcome
}

fn archive<'a>(bytes: &'a [u8], found: &mut Split<'a>) -> Result<(), Error> {
    let invalid = |error| Error::invalid("the archive", error);
    let archive = ArchiveFile::parse(bytes).map_err(invalid)?;
    if archive.is_thin() {
        let reason = "it is a thin archive, which holds only the names of its object files";
        return Err(Error::invalid("the archive", reason));
    }
    for member in archive.members() {
        let member = member.map_err(invalid)?;
        let outcome = member.data(bytes).map_err(invalid).and_then(|data| {
            match classify(data) {
                ImageKind::HostBinary => host_binary(data, &mut found.images)?,
                ImageKind::Fatbin => fatbins(data, &mut found.images),
                ImageKind::Cubin => found.images.push(data),
                ImageKind::Ptx if member.name().ends_with(b".ptx") => found.images.push(data),
                ImageKind::Ptx | ImageKind::Archive | ImageKind::Unknown => {}
            }
            Ok(())
        });
        if let Err(error) = outcome {
            let name = member.name();
            let name = name.get(..255).unwrap_or(name).escape_ascii();
            note(
                &mut found.problems,
                error.at(format!("archive member \"{name}\"")),
            );
        }
    }
    Ok(())
}
