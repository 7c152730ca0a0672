//! Lists the members of an image and gives their contents on demand.

use crate::error::note;
use crate::fatbin::{Entry, EntryHeader, Header};
use crate::group::Group;
use crate::memory::{slice, tail};
use crate::{Error, ImageKind, classify, compression, cubin, split};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// What a member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemberKind {
    /// PTX text.
    Ptx,
    /// A cubin.
    Elf,
    /// IR for link-time optimisation, in an undocumented encoding.
    LtoIr,
    /// Another kind, with its number in the fatbin.
    Unknown(u16),
}

impl MemberKind {
    /// The file extension for a member of this kind, without a dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Elf => "elf",
            Self::LtoIr => "ltoir",
            Self::Unknown(_) => "bin",
        }
    }
}

impl fmt::Display for MemberKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ptx => f.pad("PTX"),
            Self::Elf => f.pad("cubin"),
            Self::LtoIr => f.pad("LTO IR"),
            Self::Unknown(number) => f.pad(&format!("kind {number:#x}")),
        }
    }
}

/// One piece of GPU code in an image.
#[derive(Clone)]
pub struct Member<'a> {
    /// What it holds.
    pub kind: MemberKind,
    /// Its target, such as `sm_90a`. Always plain ASCII.
    pub architecture: Option<String>,
    /// Which fatbin of the input it came from: an index into [`Split::images`](crate::Split).
    pub fatbin: usize,
    source: Source<'a>,
}

#[derive(Clone)]
enum Source<'a> {
    Bare(&'a [u8]),
    Entry(Entry<'a>),
    Grouped(Arc<Group<'a>>, EntryHeader),
}

impl<'a> Member<'a> {
    /// The member as `cuobjdump` extracts it: decompressed, without padding or a final NUL.
    /// LTO IR and unknown kinds are returned as they are stored.
    ///
    /// A `--concat` group is decompressed once, and is held until its last member is dropped.
    pub fn contents(&self) -> Result<Cow<'_, [u8]>, Error> {
        let padded = match (&self.source, self.kind) {
            (Source::Bare(bytes), _) => Cow::Borrowed(*bytes),
            (Source::Grouped(group, header), _) => Cow::Borrowed(group.member(header)?),
            (Source::Entry(entry), MemberKind::Ptx | MemberKind::Elf) => {
                compression::decompress(entry)?
            }
            (Source::Entry(entry), _) => Cow::Borrowed(entry.payload),
        };
        let size = match self.kind {
            MemberKind::Ptx => memchr::memchr(0, &padded).unwrap_or(padded.len()),
            MemberKind::Elf => cubin::size_without_padding(&padded),
            MemberKind::LtoIr | MemberKind::Unknown(_) => padded.len(),
        };
        Ok(match padded {
            Cow::Borrowed(bytes) => Cow::Borrowed(bytes.get(..size).unwrap_or(bytes)),
            Cow::Owned(mut bytes) => {
                bytes.truncate(size);
                Cow::Owned(bytes)
            }
        })
    }

    /// The stored bytes, to keep when [`contents`](Self::contents) fails. All members of a
    /// `--concat` group give the same slice: the group's payload.
    pub fn raw(&self) -> &'a [u8] {
        match &self.source {
            Source::Bare(bytes) => bytes,
            Source::Entry(entry) => entry.payload,
            Source::Grouped(group, _) => group.raw(),
        }
    }
}

impl fmt::Debug for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("kind", &self.kind)
            .field("architecture", &self.architecture)
            .field("fatbin", &self.fatbin)
            .finish_non_exhaustive()
    }
}

/// What [`members`] found.
#[derive(Clone, Debug, Default)]
pub struct Members<'a> {
    /// Every member that could be listed, in the order of the input.
    pub members: Vec<Member<'a>>,
    /// Why parts of the input could not be listed.
    pub problems: Vec<Error>,
}

/// Lists the members of PTX text, a cubin, fatbins, a host binary or an archive, without
/// decompressing any. A host binary with no CUDA code has no members and no problems.
pub fn members(bytes: &[u8]) -> Members<'_> {
    let split = split(bytes);
    let mut found = Members {
        members: Vec::new(),
        problems: split.problems,
    };
    let several = split.images.len() > 1;
    for (index, image) in split.images.into_iter().enumerate() {
        if let Err(mut error) = list(image, index, &mut found.members) {
            if several {
                error = error.at(format!("fatbin {}", index + 1));
            }
            note(&mut found.problems, error);
        }
    }
    found
}

fn list<'a>(image: &'a [u8], fatbin: usize, into: &mut Vec<Member<'a>>) -> Result<(), Error> {
    let (kind, architecture) = match classify(image) {
        ImageKind::Fatbin => return list_fatbin(image, fatbin, into),
        ImageKind::Ptx => (MemberKind::Ptx, ptx_target(image)),
        ImageKind::Cubin => {
            cubin::check_whole(image)?;
            (MemberKind::Elf, cubin::architecture(image))
        }
        _ => return Err(Error::UnknownFormat),
    };
    let source = Source::Bare(image);
    into.push(Member {
        kind,
        architecture,
        fatbin,
        source,
    });
    Ok(())
}

/// Lists every entry that it can, and returns the first problem.
fn list_fatbin<'a>(
    image: &'a [u8],
    fatbin: usize,
    into: &mut Vec<Member<'a>>,
) -> Result<(), Error> {
    let header = Header::of(image)?;
    let member = |header: &EntryHeader, source| Member {
        kind: header.member_kind(),
        architecture: header.architecture(),
        fatbin,
        source,
    };
    let (needs, has) = (header.total, image.len() as u64);
    let mut outcome = match has.checked_sub(needs) {
        None => Err(Error::CutOff {
            what: "the fatbin",
            needs,
            has,
        }),
        Some(0) => Ok(()),
        Some(stray) => Err(Error::invalid(
            "the fatbin",
            format!("{stray} stray bytes follow it"),
        )),
    };
    let image = slice(image, 0, needs, "the fatbin").unwrap_or(image);
    let mut rest = tail(image, header.entries_at);
    while !rest.is_empty() {
        let offset = image.len() - rest.len();
        let here = |error: Error| error.at(format!("offset {offset}"));
        let entry;
        (entry, rest) = match Entry::parse(rest) {
            Ok(parsed) => parsed,
            Err(error) => return outcome.and(Err(here(error))),
        };
        if !entry.header.is_group() {
            into.push(member(&entry.header, Source::Entry(entry)));
            continue;
        }
        let group = Arc::new(Group::new(entry));
        match group.table() {
            Ok(table) => into.extend(
                table
                    .iter()
                    .map(|row| member(row, Source::Grouped(group.clone(), *row))),
            ),
            Err(error) => outcome = outcome.and(Err(here(error))),
        }
    }
    outcome
}

/// The architecture in the first `.target` that opens a line.
fn ptx_target(text: &[u8]) -> Option<String> {
    let targets = text
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.trim_ascii_start().strip_prefix(b".target"))?;
    targets
        .split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')
        .find(|word| word.starts_with(b"sm_") && word.len() <= "sm_1000a".len())
        .map(|word| String::from_utf8_lossy(word).into_owned())
}
