//! The layout of a fatbin: a header, then entries, each with a header and a payload.

use crate::memory::{array, field, slice, tail};
use crate::{Error, MemberKind};

pub(crate) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const ENTRY_HEADER_BYTES: usize = 64;

const KIND_PTX: u16 = 1;
const KIND_ELF: u16 = 2;
const KIND_LTO_IR: u16 = 8;
const KIND_GROUP: u16 = 0x100;

const FLAG_SUFFIX_A: u64 = 0x10_0000;
const FLAG_SUFFIX_F: u64 = 0x20_0000;

/// The header of a whole fatbin.
pub(crate) struct Header {
    /// Where the first entry starts.
    pub entries_at: u64,
    /// The size with the header.
    pub total: u64,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, Error> {
        let invalid = |reason: String| Err(Error::invalid("the fatbin header", reason));
        let version = u16::from_le_bytes(field::<4, 2, HEADER_BYTES>(bytes));
        let entries_at = u64::from(u16::from_le_bytes(field::<6, 2, HEADER_BYTES>(bytes)));
        let entries_size = u64::from_le_bytes(field::<8, 8, HEADER_BYTES>(bytes));
        if !bytes.starts_with(&MAGIC) {
            return invalid("wrong magic number".into());
        }
        if version != 1 {
            return invalid(format!("unknown version {version}"));
        }
        if entries_at < HEADER_BYTES as u64 {
            return invalid(format!("its size, {entries_at}, is too small"));
        }
        let total = entries_at.saturating_add(entries_size);
        Ok(Self { entries_at, total })
    }

    pub fn encode(entries_size: u64) -> Vec<u8> {
        let (version, size) = (1u16.to_le_bytes(), (HEADER_BYTES as u16).to_le_bytes());
        [&MAGIC[..], &version, &size, &entries_size.to_le_bytes()].concat()
    }

    pub fn of(fatbin: &[u8]) -> Result<Self, Error> {
        Self::parse(&array(fatbin, 0, "the fatbin header")?)
    }
}

/// The fixed part of an entry's header. A group describes its members in the same way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryHeader {
    kind: u16,
    /// From the start of the entry; in a group, from the start of the decompressed payload.
    pub payload_at: u64,
    pub padded_size: u64,
    pub compressed_size: u64,
    /// Where the offset and length of the tool options are, or 0.
    pub options_at: u64,
    sm: u32,
    pub name_at: u64,
    pub name_size: u64,
    pub flags: u64,
    pub uncompressed_size: u64,
}

impl EntryHeader {
    pub fn parse(bytes: &[u8; ENTRY_HEADER_BYTES]) -> Self {
        const SIZE: usize = ENTRY_HEADER_BYTES;
        Self {
            kind: u16::from_le_bytes(field::<0, 2, SIZE>(bytes)),
            payload_at: u32::from_le_bytes(field::<4, 4, SIZE>(bytes)).into(),
            padded_size: u64::from_le_bytes(field::<8, 8, SIZE>(bytes)),
            compressed_size: u32::from_le_bytes(field::<16, 4, SIZE>(bytes)).into(),
            options_at: u32::from_le_bytes(field::<20, 4, SIZE>(bytes)).into(),
            sm: u32::from_le_bytes(field::<28, 4, SIZE>(bytes)),
            name_at: u32::from_le_bytes(field::<32, 4, SIZE>(bytes)).into(),
            name_size: u32::from_le_bytes(field::<36, 4, SIZE>(bytes)).into(),
            flags: u64::from_le_bytes(field::<40, 8, SIZE>(bytes)),
            uncompressed_size: u64::from_le_bytes(field::<56, 8, SIZE>(bytes)),
        }
    }

    /// The header of an entry that is not compressed.
    pub fn encode(
        kind: MemberKind,
        architecture: Option<&str>,
        size: u64,
    ) -> [u8; ENTRY_HEADER_BYTES] {
        let kind = match kind {
            MemberKind::Ptx => KIND_PTX,
            MemberKind::Elf => KIND_ELF,
            MemberKind::LtoIr => KIND_LTO_IR,
            MemberKind::Unknown(other) => other,
        };
        let target = architecture.unwrap_or_default().trim_start_matches("sm_");
        let sm: u32 = target.trim_end_matches(['a', 'f']).parse().unwrap_or(0);
        let flags = match target.chars().last() {
            Some('a') => FLAG_SUFFIX_A,
            Some('f') => FLAG_SUFFIX_F,
            _ => 0,
        };
        let mut bytes = [0; ENTRY_HEADER_BYTES];
        bytes[0..2].copy_from_slice(&kind.to_le_bytes());
        bytes[4..8].copy_from_slice(&(ENTRY_HEADER_BYTES as u32).to_le_bytes());
        bytes[8..16].copy_from_slice(&size.to_le_bytes());
        bytes[28..32].copy_from_slice(&sm.to_le_bytes());
        bytes[40..48].copy_from_slice(&flags.to_le_bytes());
        bytes
    }

    /// The size of the whole entry, which must fit in the `room` left in its fatbin.
    pub fn entry_size(&self, room: u64) -> Result<u64, Error> {
        if self.payload_at < ENTRY_HEADER_BYTES as u64 {
            let reason = format!("its size, {}, is too small", self.payload_at);
            return Err(Error::invalid("the entry header", reason));
        }
        let needs = self.payload_at.saturating_add(self.padded_size);
        if needs > room {
            return Err(Error::CutOff {
                what: "the entry",
                needs,
                has: room,
            });
        }
        Ok(needs)
    }

    pub fn is_group(&self) -> bool {
        self.kind == KIND_GROUP
    }

    pub fn member_kind(&self) -> MemberKind {
        match self.kind {
            KIND_PTX => MemberKind::Ptx,
            KIND_ELF => MemberKind::Elf,
            KIND_LTO_IR => MemberKind::LtoIr,
            other => MemberKind::Unknown(other),
        }
    }

    pub fn architecture(&self) -> Option<String> {
        let suffix = if self.flags & FLAG_SUFFIX_A != 0 {
            "a"
        } else if self.flags & FLAG_SUFFIX_F != 0 {
            "f"
        } else {
            ""
        };
        (self.sm != 0).then(|| format!("sm_{}{suffix}", self.sm))
    }
}

/// One entry of a fatbin.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub header: EntryHeader,
    /// The rest of the header, after its fixed part.
    pub header_tail: &'a [u8],
    /// The payload with its padding.
    pub payload: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads the entry that `bytes` begin with, and returns it with the bytes after it.
    pub fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Error> {
        let header = EntryHeader::parse(&array(bytes, 0, "the entry header")?);
        let size = header.entry_size(bytes.len() as u64)?;
        let whole_header = slice(bytes, 0, header.payload_at, "the entry header")?;
        let entry = Self {
            header,
            header_tail: tail(whole_header, ENTRY_HEADER_BYTES as u64),
            payload: slice(bytes, header.payload_at, header.padded_size, "the entry")?,
        };
        Ok((entry, tail(bytes, size)))
    }
}
