//! Decompresses an entry's payload without trusting its stated size.

use crate::fatbin::Entry;
use crate::memory::slice;
use crate::{Error, limits};
use std::borrow::Cow;
use zstd::zstd_safe::{self, zstd_sys::ZSTD_ErrorCode};

const FLAG_ZLIB: u64 = 0x1000;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_OTHER_LZ4: u64 = 0x4000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAGS: u64 = FLAG_ZLIB | FLAG_LZ4 | FLAG_OTHER_LZ4 | FLAG_ZSTD;

/// The first buffer for zstd is at most the larger of these two. Nearly all real members fit.
const FIRST_BUFFER_BYTES: usize = 4 << 20;
const FIRST_BUFFER_RATIO: usize = 32;

/// The size of the payload once it is decompressed, as the header states it.
pub(crate) fn stated_size(entry: &Entry) -> u64 {
    match entry.header.flags & FLAGS {
        0 => entry.header.padded_size,
        _ => entry.header.uncompressed_size,
    }
}

/// The entry's payload, decompressed if its flags say so.
pub(crate) fn decompress<'a>(entry: &Entry<'a>) -> Result<Cow<'a, [u8]>, Error> {
    let header = &entry.header;
    let decoder = match header.flags & FLAGS {
        0 => return Ok(Cow::Borrowed(entry.payload)),
        FLAG_LZ4 => lz4,
        FLAG_ZSTD => zstd,
        other => {
            let reason = format!("unsupported compression (flags {other:#x})");
            return Err(Error::invalid("the payload", reason));
        }
    };
    let stated = header.uncompressed_size;
    Error::check_limit("the decompressed size", stated, limits::MEMBER_BYTES)?;
    let size = usize::try_from(stated).map_err(|_| Error::OutOfMemory(stated))?;
    let packed = slice(
        entry.payload,
        0,
        header.compressed_size,
        "the compressed payload",
    )?;
    decoder(packed, size).map(Cow::Owned)
}

/// A failed allocation must be an error: the usual abort would take the traced program with it.
fn buffer(capacity: usize) -> Result<Vec<u8>, Error> {
    let mut buffer = Vec::new();
    buffer
        .try_reserve_exact(capacity)
        .map_err(|_| Error::OutOfMemory(capacity as u64))?;
    Ok(buffer)
}

fn check_size(what: &'static str, actual: u64, stated: usize) -> Result<(), Error> {
    if actual == stated as u64 {
        return Ok(());
    }
    let reason = format!("it holds {actual} bytes, but its entry states {stated}");
    Err(Error::invalid(what, reason))
}

fn lz4(packed: &[u8], size: usize) -> Result<Vec<u8>, Error> {
    const WHAT: &str = "the LZ4 payload";
    let actual = lz4_size(packed).ok_or_else(|| Error::invalid(WHAT, "it ends early"))?;
    check_size(WHAT, actual, size)?;
    let mut plain = buffer(size)?;
    plain.resize(size, 0);
    lz4_flex::block::decompress_into(packed, &mut plain)
        .map_err(|error| Error::invalid(WHAT, error))?;
    Ok(plain)
}

/// Adds up the lengths in an LZ4 block, which does not record its own size.
fn lz4_size(mut block: &[u8]) -> Option<u64> {
    const OFFSET_BYTES: usize = 2;
    const SHORTEST_MATCH: u64 = 4;
    fn length(nibble: u8, block: &mut &[u8]) -> Option<u64> {
        let mut length = u64::from(nibble);
        let mut more = nibble == 0xf;
        while more {
            let byte = *block.split_off_first()?;
            length += u64::from(byte);
            more = byte == 0xff;
        }
        Some(length)
    }

    let mut size = 0;
    loop {
        let token = *block.split_off_first()?;
        let literals = length(token >> 4, &mut block)?;
        block = block.get(usize::try_from(literals).ok()?..)?;
        size += literals;
        if block.is_empty() {
            return Some(size);
        }
        block = block.get(OFFSET_BYTES..)?;
        size += SHORTEST_MATCH + length(token & 0xf, &mut block)?;
    }
}

/// The frame's own size field can lie too, so the buffer grows only after the data has filled it.
/// Streaming would not do: it allocates whatever window the frame asks for.
fn zstd(packed: &[u8], size: usize) -> Result<Vec<u8>, Error> {
    const WHAT: &str = "the zstd payload";
    const FULL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    if let Ok(Some(in_frame)) = zstd_safe::get_frame_content_size(packed) {
        check_size(WHAT, in_frame, size)?;
    }
    let mut room = FIRST_BUFFER_BYTES.max(packed.len().saturating_mul(FIRST_BUFFER_RATIO));
    loop {
        let mut plain = buffer(room.min(size))?;
        match zstd_safe::decompress(&mut plain, packed) {
            Ok(actual) => return check_size(WHAT, actual as u64, size).map(|()| plain),
            Err(FULL) if room < size => room = room.saturating_mul(4),
            Err(FULL) => {
                let reason = format!("it holds more than the {size} bytes that its entry states");
                return Err(Error::invalid(WHAT, reason));
            }
            Err(code) => return Err(Error::invalid(WHAT, zstd_safe::get_error_name(code))),
        }
    }
}
