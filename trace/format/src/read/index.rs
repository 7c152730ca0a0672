//! Finds the blocks of `calls.bin`, and sorts them by thread.

use crate::block::{self, CallsHeader, PAGE};
use crate::varint::little_endian;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// A block of calls that has not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub offset: u64,
    /// Less than the block's size if the file ends inside it.
    pub length: usize,
    pub header: CallsHeader,
}

/// Each thread's blocks in order, and a sentence on the first damage met.
pub fn scan(file: &File, file_length: u64) -> (Vec<Vec<Block>>, Option<String>) {
    let mut threads: BTreeMap<u32, Vec<Block>> = BTreeMap::new();
    let mut damage = None;
    let mut offset = PAGE as u64;
    while offset + 8 <= file_length {
        let left = file_length - offset;
        let mut bytes = [0; CallsHeader::BYTES];
        let wanted = left.min(bytes.len() as u64) as usize;
        if let Err(cause) = file.read_exact_at(&mut bytes[..wanted], offset) {
            damage.get_or_insert(format!("cannot be read from byte {offset}: {cause}"));
            break;
        }
        let word = little_endian(&bytes);
        let Some((kind, size)) = block::split_block_word(word) else {
            // Zeros are space that was reserved and never used. Space is reserved in
            // pages, so whole blocks are found again at the start of one.
            if word != 0 {
                damage.get_or_insert(format!(
                    "has a damaged block at byte {offset}; its calls are left out"
                ));
            }
            offset = (offset + 1).next_multiple_of(PAGE as u64);
            continue;
        };
        let length = left.min(size as u64) as usize;
        if kind == block::CALLS && length >= CallsHeader::BYTES {
            let header = CallsHeader::decode(&bytes);
            threads.entry(header.thread).or_default().push(Block {
                offset,
                length,
                header,
            });
        }
        offset += size as u64;
    }
    let mut threads: Vec<_> = threads.into_values().collect();
    for blocks in &mut threads {
        blocks.sort_by_key(|block| block.header.sequence);
    }
    (threads, damage)
}
