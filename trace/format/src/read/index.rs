//! Finds the blocks of `calls.bin`, and sorts them by thread.

use super::growing::read_steady;
use crate::block::{self, CallsHeader, FileHeader, PAGE};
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

impl Block {
    /// Leaves out the zeros at its end, so that a record that ran into them is not taken as whole.
    fn trim(&mut self, file: &File) {
        let mut bytes = vec![0; self.length];
        if file.read_exact_at(&mut bytes, self.offset).is_ok() {
            let last = bytes.iter().rposition(|&byte| byte != 0);
            self.length = (last.unwrap_or(0) + 1).max(CallsHeader::BYTES);
        }
    }
}

/// What a file holds.
pub struct Index {
    /// Each thread's blocks in order.
    pub threads: Vec<Vec<Block>>,
    /// Where the last block of any type ends.
    pub end: u64,
    /// A sentence on the first damage met.
    pub damage: Option<String>,
}

/// The sentence for zeros that were found at or before an offset.
pub fn zeros_at(offset: u64) -> String {
    format!("is damaged: its contents were replaced by zeros, at byte {offset} or before")
}

pub fn scan(file: &File, header: &FileHeader, file_length: u64) -> Index {
    let mut blocks: Vec<Block> = Vec::new();
    // Version 1 left the space that it reserved as zeros. Since then, blocks cover all of it.
    let covered = if header.version > 1 { header.length } else { 0 };
    let mut damage = (header.version > 1 && covered == 0).then(|| zeros_at(PAGE as u64));
    let mut end = PAGE as u64;
    let mut offset = PAGE as u64;
    while offset + 8 <= file_length {
        let left = file_length - offset;
        let mut bytes = [0; CallsHeader::BYTES];
        let wanted = left.min(bytes.len() as u64) as usize;
        if let Err(cause) = read_steady(file, &mut bytes[..wanted], offset) {
            damage.get_or_insert(format!("cannot be read from byte {offset}: {cause}"));
            break;
        }
        let word = little_endian(&bytes);
        let Some((kind, size)) = block::split_block_word(word) else {
            if word != 0 {
                damage.get_or_insert(format!(
                    "has a damaged block at byte {offset}; its calls are left out"
                ));
            } else if offset < covered {
                let last = blocks.last_mut();
                if let Some(last) = last.filter(|last| last.offset + last.length as u64 == offset) {
                    last.trim(file);
                }
                damage.get_or_insert_with(|| zeros_at(offset));
            }
            // Space is reserved in pages, so whole blocks are found again at the start of one.
            offset = (offset + 1).next_multiple_of(PAGE as u64);
            continue;
        };
        let length = left.min(size as u64) as usize;
        if kind == block::CALLS && length >= CallsHeader::BYTES {
            let header = CallsHeader::decode(&bytes);
            blocks.push(Block {
                offset,
                length,
                header,
            });
        }
        offset += size as u64;
        end = offset;
    }
    let mut threads: BTreeMap<u32, Vec<Block>> = BTreeMap::new();
    for block in blocks {
        threads.entry(block.header.thread).or_default().push(block);
    }
    let mut threads: Vec<_> = threads.into_values().collect();
    for blocks in &mut threads {
        blocks.sort_by_key(|block| block.header.sequence);
    }
    Index {
        threads,
        end,
        damage,
    }
}
