//! Groups made by `nvcc --concat`: several members in one compressed payload.

use crate::fatbin::{ENTRY_HEADER_BYTES, Entry, EntryHeader};
use crate::memory::{array, slice, tail};
use crate::{Error, compression};
use std::borrow::Cow;
use std::sync::OnceLock;

const TABLE: &str = "the group's member table";

/// A group's payload, decompressed when the first of its members is asked for.
pub(crate) struct Group<'a> {
    entry: Entry<'a>,
    plain: OnceLock<Result<Cow<'a, [u8]>, Error>>,
}

impl<'a> Group<'a> {
    pub fn new(entry: Entry<'a>) -> Self {
        let plain = OnceLock::new();
        Self { entry, plain }
    }

    /// The headers of the members.
    pub fn table(&self) -> Result<Vec<EntryHeader>, Error> {
        let table = self.entry.header_tail;
        let count = word(table, 0)?;
        let mut rest = tail(slice(table, 0, word(table, 4)?, TABLE)?, 8);
        // Members that overlap would let a small group unpack to any size.
        let mut room = compression::stated_size(&self.entry);
        let mut headers = Vec::new();
        for _ in 0..count {
            let header = EntryHeader::parse(&array(rest, 0, TABLE)?);
            room = room
                .checked_sub(header.padded_size)
                .ok_or_else(|| Error::invalid(TABLE, "the members are larger than the group"))?;
            rest = tail(rest, header_size(&header, rest)?);
            headers.push(header);
        }
        Ok(headers)
    }

    /// The padded bytes of the member with this header.
    pub fn member(&self, header: &EntryHeader) -> Result<&[u8], Error> {
        let plain = self
            .plain
            .get_or_init(|| compression::decompress(&self.entry));
        let plain = plain.as_ref().map_err(Error::clone)?;
        slice(
            plain,
            header.payload_at,
            header.padded_size,
            "the group's member",
        )
    }

    pub fn raw(&self) -> &'a [u8] {
        self.entry.payload
    }
}

fn word(bytes: &[u8], at: u64) -> Result<u64, Error> {
    Ok(u32::from_le_bytes(array(bytes, at, TABLE)?).into())
}

/// A header in the table has no size field: it ends with the last of its two optional strings.
fn header_size(header: &EntryHeader, bytes: &[u8]) -> Result<u64, Error> {
    let string_end = |at: u64, size: u64| (at + size + 1).next_multiple_of(8);
    let mut size = ENTRY_HEADER_BYTES as u64;
    if header.name_at != 0 {
        size = size.max(string_end(header.name_at, header.name_size));
    }
    if header.options_at != 0 {
        let at = word(bytes, header.options_at)?;
        size = size.max(string_end(at, word(bytes, header.options_at + 4)?));
    }
    Ok(size)
}
