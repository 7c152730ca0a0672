//! Checked reads, from a program's memory or from a slice.

use crate::Error;
use object::pod::{Pod, from_bytes};

/// Memory is mapped in whole pages of at least this size.
const PAGE: usize = 4096;

/// Memory that may have holes, such as a traced program's.
pub trait Memory {
    /// Fills `into` from `address`. Returns false if not all of it is readable.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

/// A slice seen as memory that starts at address 0.
pub(crate) struct Slice<'a>(pub &'a [u8]);

impl Memory for Slice<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        slice(self.0, address, into.len() as u64, "")
            .map(|bytes| into.copy_from_slice(bytes))
            .is_ok()
    }
}

/// The `size` bytes at `offset`.
pub(crate) fn slice<'a>(
    bytes: &'a [u8],
    offset: u64,
    size: u64,
    what: &'static str,
) -> Result<&'a [u8], Error> {
    let rest = tail(bytes, offset);
    let (needs, has) = (size, rest.len() as u64);
    usize::try_from(size)
        .ok()
        .and_then(|size| rest.get(..size))
        .ok_or(Error::CutOff { what, needs, has })
}

/// Everything from `offset` on; empty if that is past the end.
pub(crate) fn tail(bytes: &[u8], offset: u64) -> &[u8] {
    let offset = usize::try_from(offset).unwrap_or(usize::MAX);
    bytes.get(offset..).unwrap_or_default()
}

/// The `N` bytes at `offset`.
pub(crate) fn array<const N: usize>(
    bytes: &[u8],
    offset: u64,
    what: &'static str,
) -> Result<[u8; N], Error> {
    let rest = tail(bytes, offset);
    let (needs, has) = (N as u64, rest.len() as u64);
    let found = rest.first_chunk().copied();
    found.ok_or(Error::CutOff { what, needs, has })
}

/// The `N` bytes at `AT` in a header. A field outside the header does not compile.
pub(crate) fn field<const AT: usize, const N: usize, const SIZE: usize>(
    header: &[u8; SIZE],
) -> [u8; N] {
    const { assert!(AT + N <= SIZE) };
    std::array::from_fn(|index| header[AT + index])
}

/// Like [`Memory::read`], but never passes on a range that wraps around.
fn fill(memory: &impl Memory, address: u64, into: &mut [u8]) -> bool {
    address.checked_add(into.len() as u64).is_some() && memory.read(address, into)
}

/// The `N` bytes at `address`.
pub(crate) fn read<const N: usize>(
    memory: &impl Memory,
    address: u64,
    what: &'static str,
) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    if fill(memory, address, &mut bytes) {
        Ok(bytes)
    } else {
        Err(Error::Unreadable { what, address })
    }
}

/// An ELF64 file header or section header, both of which have 64 bytes.
pub(crate) fn read_elf_header<T: Pod>(
    memory: &impl Memory,
    address: u64,
    what: &'static str,
) -> Result<T, Error> {
    let bytes: [u8; 64] = read(memory, address, what)?;
    let (header, _) = from_bytes(&bytes).map_err(|()| Error::invalid(what, "wrong size"))?;
    Ok(*header)
}

/// Checks that the last of the `size` bytes at `address` is there, which exposes most false sizes
/// at the cost of one byte.
pub(crate) fn probe_end(
    memory: &impl Memory,
    address: u64,
    size: u64,
    what: &'static str,
) -> Result<(), Error> {
    read::<1>(memory, address.saturating_add(size.saturating_sub(1)), what).map(drop)
}

/// Why [`scan`] stopped.
#[derive(PartialEq)]
pub(crate) enum Stop {
    Found,
    Limit,
    Unreadable,
}

/// Reads from `address` until `find` gives a position in a piece, and returns the number of bytes
/// before that place. No read crosses a page boundary.
pub(crate) fn scan(
    memory: &impl Memory,
    address: u64,
    limit: u64,
    mut find: impl FnMut(&[u8]) -> Option<usize>,
) -> (u64, Stop) {
    let mut page = [0; PAGE];
    let mut step = PAGE as u64;
    let mut done = 0;
    while done < limit {
        let at = address.saturating_add(done);
        let size = step.min(PAGE as u64 - at % PAGE as u64).min(limit - done);
        let piece = &mut page[..size as usize];
        if fill(memory, at, piece) {
            if let Some(position) = find(piece) {
                return (done + position as u64, Stop::Found);
            }
            done += size;
        } else if size == 1 {
            return (done, Stop::Unreadable);
        } else {
            // A `Memory` over a buffer may end in the middle of a page.
            step = size / 2;
        }
    }
    (done, Stop::Limit)
}
