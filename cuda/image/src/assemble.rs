//! Makes a fatbin out of members that were saved as separate files.

use crate::MemberKind;
use crate::fatbin::{self, EntryHeader};

/// An uncompressed fatbin with these members, in this order.
pub fn fatbin_of(members: &[(MemberKind, Vec<u8>)]) -> Vec<u8> {
    let mut image = vec![0; fatbin::HEADER_BYTES];
    for (kind, contents) in members {
        let alone = crate::members(contents).members.into_iter().next();
        let architecture = alone.and_then(|member| member.architecture);
        let size = match kind {
            MemberKind::Ptx => (contents.len() + 1).next_multiple_of(8),
            _ => contents.len(),
        };
        image.extend(EntryHeader::encode(
            *kind,
            architecture.as_deref(),
            size as u64,
        ));
        let end = image.len() + size;
        image.extend_from_slice(contents);
        image.resize(end, 0);
    }
    let header = fatbin::Header::encode((image.len() - fatbin::HEADER_BYTES) as u64);
    image[..fatbin::HEADER_BYTES].copy_from_slice(&header);
    image
}
