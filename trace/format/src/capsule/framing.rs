//! The header and the checksummed records that a capsule is made of.

/// The version of the capsule format that is written, and the newest that is read.
pub const VERSION: u32 = 1;
/// Code and buffers are stored, compared and deduplicated in blocks of this size.
pub const BLOCK_BYTES: usize = 256 << 10;

/// The high bit and the line ending show a transfer that took the file for text.
pub const MAGIC: [u8; 12] = *b"\x89CAPSULE\r\n\x1a\n";
/// The magic, the version, the length that is complete, and a digest of those.
pub const HEADER_BYTES: usize = 40;
/// A record's kind, its payload's length and its check.
pub const RECORD_HEAD_BYTES: usize = 24;
/// A block's buffer, its index and the digest of its plain bytes.
pub const BLOCK_HEAD_BYTES: usize = 24;

pub type Kind = [u8; 4];
pub const CODE: Kind = *b"CODE";
pub const BUFFER: Kind = *b"BUFR";
pub const BEFORE: Kind = *b"BFOR";
pub const LAUNCH: Kind = *b"LNCH";
pub const AFTER: Kind = *b"AFTR";
pub const ENDING: Kind = *b"ENDG";

/// The first 16 bytes of a BLAKE3 hash.
pub type Digest = [u8; 16];

/// The digest by which blocks are compared.
pub fn digest(bytes: &[u8]) -> Digest {
    digest_of_parts(&[bytes])
}

fn digest_of_parts(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    field(hasher.finalize().as_bytes(), 0)
}

/// The caller knows that the bytes are there.
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

pub fn header(complete: u64) -> Vec<u8> {
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes(), &complete.to_le_bytes()].concat();
    header.extend(digest(&header));
    header
}

/// The check covers the record's position, so that records cannot change places unseen.
pub fn record_head(position: u64, kind: Kind, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    let check = digest_of_parts(&[&digest(payload), &position.to_le_bytes(), &kind, &length]);
    [&kind[..], &length, &check].concat()
}
