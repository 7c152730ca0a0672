//! The attribute records of a cubin's `.nv.info` and `.nv.compat` sections.

use crate::Error;
use crate::memory::{array, slice, tail};

/// The one format whose records carry data after their four bytes.
const FORMAT_SIZED: u8 = 4;

pub(crate) struct Record<'a> {
    pub attribute: u8,
    /// The data of a sized record, else the two bytes in the record itself.
    pub value: &'a [u8],
}

/// The records of a section. An error is the last item.
pub(crate) fn records(mut section: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Error>> {
    std::iter::from_fn(move || {
        let bytes = std::mem::take(&mut section);
        (!bytes.is_empty()).then(|| {
            const WHAT: &str = "an attribute record";
            let [format, attribute, low, high] = array(bytes, 0, WHAT)?;
            let (at, size) = match format {
                FORMAT_SIZED => (4, u16::from_le_bytes([low, high]).into()),
                _ => (2, 2),
            };
            let value = slice(bytes, at, size, WHAT)?;
            section = tail(bytes, at + size);
            Ok(Record { attribute, value })
        })
    })
}
