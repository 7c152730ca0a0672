//! Reads the parts of `calls.bin` that a running writer may be changing.
//!
//! The writer stores a record's tag after its body. But the kernel copies a file's bytes for us in
//! no fixed order, least of all on Arm, so one read can hold a new tag and an old body. What two
//! reads agree on is whole: the second began after the first had seen the tag.

use crate::block::CallsHeader;
use crate::polling::Loop;
use crate::record::{END, LOOP, REPEAT_BEGUN};
use crate::varint;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, fence};

/// A header changes seldom, but for its count of lost calls.
const MOST_READS: usize = 8;

/// Reads bytes that are no older than any that were read before.
pub fn read_later(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    fence(Ordering::Acquire);
    file.read_exact_at(bytes, offset)
}

/// Reads a header until two reads agree.
pub fn read_steady(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    read_later(file, bytes, offset)?;
    for _ in 1..MOST_READS {
        let earlier = bytes.to_vec();
        read_later(file, bytes, offset)?;
        if *bytes == earlier {
            break;
        }
    }
    Ok(())
}

/// Reads a block a second time, and keeps the records that are sure to be whole.
pub fn settle(file: &File, block: &mut Vec<u8>, offset: u64) -> io::Result<()> {
    let earlier = std::mem::replace(block, vec![0; block.len()]);
    read_later(file, block, offset)?;
    block.truncate(settled_length(&earlier, block));
    Ok(())
}

/// Where the last record ends that is whole in the later of two reads of a block.
fn settled_length(earlier: &[u8], later: &[u8]) -> usize {
    if earlier == later {
        return later.len();
    }
    let pairs = earlier.iter().zip(later).skip(CallsHeader::BYTES);
    let agreed = CallsHeader::BYTES + pairs.take_while(|(a, b)| a == b).count();
    let mut at = CallsHeader::BYTES;
    while let Some(length) = record_length(later.get(at..).unwrap_or_default()) {
        // A loop's count rises all the time, but it has a check of its own.
        if length > agreed - at && later[at] != LOOP {
            break;
        }
        at += length;
        if at > agreed {
            break;
        }
    }
    at
}

fn record_length(bytes: &[u8]) -> Option<usize> {
    match bytes.split_first()? {
        (&END, _) => None,
        (&LOOP, _) => Loop::decode(bytes).map(|_| Loop::BYTES),
        (REPEAT_BEGUN.., _) => Some(1),
        (_, mut rest) => {
            varint::take(&mut rest)?;
            let body = varint::take(&mut rest)? as usize;
            body.checked_add(bytes.len() - rest.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{CALL, REPEAT};

    /// A tag, 1 tick, and a body of 3 bytes.
    const RECORD: [u8; 6] = [CALL, 3, 7, 0xa, 0xb, 0xc];

    fn kept(earlier: &[&[u8]], later: &[&[u8]]) -> usize {
        let block = |records: &[&[u8]]| {
            let mut block = [vec![9; CallsHeader::BYTES], records.concat()].concat();
            block.resize(100, END);
            block
        };
        settled_length(&block(earlier), &block(later)) - CallsHeader::BYTES
    }

    #[test]
    fn a_record_with_any_old_byte_in_either_read_is_left_for_the_next_reading() {
        for old in 0..RECORD.len() {
            let mut torn = RECORD;
            torn[old] = 0;
            assert_eq!(kept(&[&RECORD, &torn], &[&RECORD, &RECORD]), 6);
            assert_eq!(kept(&[&RECORD], &[&RECORD, &torn]), 6);
        }
    }

    #[test]
    fn records_that_both_reads_hold_are_kept() {
        let before: [&[u8]; 3] = [&RECORD, &[REPEAT], &RECORD];
        assert_eq!(kept(&before, &[&before.concat(), &RECORD]), 13);
        assert_eq!(kept(&before, &before), 100 - CallsHeader::BYTES);
    }

    #[test]
    fn a_loop_that_grows_is_kept_if_it_is_whole_and_nothing_after_it() {
        let [short, long] = [100, 900].map(|count| Loop { round: 1, count }.encode());
        assert_eq!(
            kept(&[&[REPEAT], &short], &[&[REPEAT], &long[..7], &RECORD]),
            8
        );
        assert_eq!(kept(&[&[REPEAT; 20]], &[&[REPEAT], &long]), 8);
        assert_eq!(
            kept(&[&[REPEAT], &short], &[&[REPEAT], &long[..3], &short[3..]]),
            1
        );
    }
}
