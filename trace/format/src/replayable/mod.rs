//! What `--replayable` adds to a trace: the bytes that the GPU got from the host, and digests of
//! those that it gave back.
//!
//! A call's [attachment](crate::record::ATTACHMENT) is a list of [`Item`]s. Inputs that are too large
//! for it lie in numbered chunks, in two files of their own.

mod chunks;
mod items;
mod rows;

pub use chunks::{Packer, Reader, Writer};
pub use items::{Data, Gap, Item, items};
pub use rows::Rows;

/// The file that says where each chunk lies.
pub const INDEX_FILE: &str = "replay.idx";
/// The file that holds each distinct chunk once, as a Zstandard frame.
pub const CHUNKS_FILE: &str = "replay.zst";

/// The most bytes that an item holds itself.
pub const INLINE_BYTES: u64 = 1024;
/// Bytes are hashed in parts of this size, so that a change can be told from the rest.
pub const GRANULE_BYTES: usize = 64 << 10;

/// The start of a BLAKE3 hash.
pub type Digest = [u8; 16];

/// The digest of one granule.
pub fn digest(bytes: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(&blake3::hash(bytes).as_bytes()[..size_of::<Digest>()]);
    digest
}

/// The digest of each granule of so many bytes. `fill` is given each one's offset in turn.
pub fn granules<E>(
    bytes: u64,
    mut fill: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<Vec<Digest>, E> {
    let mut granule = Vec::new();
    let each = (0..bytes).step_by(GRANULE_BYTES).map(|offset| {
        granule.resize((bytes - offset).min(GRANULE_BYTES as u64) as usize, 0);
        fill(offset, &mut granule).map(|()| digest(&granule))
    });
    each.collect()
}

/// The digest of all the bytes that these granules hold.
pub fn digest_of(granules: &[Digest]) -> Digest {
    digest(granules.as_flattened())
}
