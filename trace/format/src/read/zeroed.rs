//! Looks for evidence that the end of a version 1 file was replaced by zeros.
//!
//! That version left unused space as zeros too, so the evidence is what a recorder, even one that
//! was killed, does not leave behind.

use super::Process;
use super::index::Block;
use super::records::{Record, Records};
use crate::limits::WORDS;
use crate::record::{self, CALL, END, QUERY, REPEAT_BEGUN, RETURN};

/// File systems lose whole sectors.
const SECTOR: u64 = 512;
/// The most that the recorder reserved at a time, and what a few new threads reserved together.
const LARGEST_GROWTH: u64 = 2 << 20;
const SMALL_GROWTH: u64 = 128 << 10;
/// A thread with less room than this may have been reserving more when it was killed.
const NEARLY_FULL: u64 = 4096;
/// The recorder notes an anchor just after it has read the time of a record.
const ANCHOR_DELAY_TICKS: u64 = 3_000_000;

/// How a thread's records end.
struct End {
    ticks: u64,
    is_broken: bool,
    is_nearly_full: bool,
    /// Its last record runs into zeros that begin with a sector.
    is_at_sector: bool,
}

impl End {
    fn of(process: &Process, block: &Block) -> Self {
        let mut records = Records::new(process, std::slice::from_ref(block));
        let (mut is_broken, mut is_at_sector, mut offset) = (false, false, block.offset);
        while let Some(record) = records.next() {
            if records.peek() == END {
                let body = records.body(&record);
                let zeros = body.iter().rev().take_while(|&&byte| byte == 0).count();
                offset = records.offset();
                is_broken = !decodes(&record, body);
                is_at_sector = offset % SECTOR <= zeros as u64;
            }
        }
        Self {
            ticks: records.ticks,
            is_broken,
            is_nearly_full: offset + NEARLY_FULL > block.offset + block.length as u64,
            is_at_sector,
        }
    }
}

fn decodes(record: &Record, body: &[u8]) -> bool {
    let pieces = match record.tag {
        CALL | QUERY..REPEAT_BEGUN => {
            record::read_call(body, &mut [[0; 8]; WORDS]).map(|call| call.1)
        }
        RETURN => record::read_return(body).map(|outcome| outcome.1),
        _ => return true,
    };
    pieces.is_some_and(|mut pieces| {
        pieces.by_ref().for_each(drop);
        pieces.0.is_empty()
    })
}

/// `blocks_end` is where the file's last block of any type ends.
pub fn has_zeroed_tail(process: &Process, blocks_end: u64) -> bool {
    let header = &process.header;
    let last_blocks = process.threads.iter().filter_map(|blocks| blocks.last());
    let ends: Vec<_> = last_blocks.map(|block| End::of(process, block)).collect();
    let last_ticks = ends.iter().map(|end| end.ticks).max();
    let known_until = (last_ticks.unwrap_or(header.start.ticks)).saturating_add(ANCHOR_DELAY_TICKS);
    // A kill may have come between the latest anchor and its record, so that one needs a sign of a cut.
    let is_cut = ends.iter().any(|end| end.is_at_sector)
        || matches!(&ends[..], [only] if only.is_nearly_full);
    let went_on =
        header.earlier.ticks > known_until || (header.latest.ticks > known_until && is_cut);
    let growing = ends.iter().filter(|end| end.is_nearly_full).count() as u64;
    let reserved = (blocks_end / 4).clamp(SMALL_GROWTH, LARGEST_GROWTH) + growing * LARGEST_GROWTH;
    let is_too_long = process.meta.options.keep.is_none() && header.length > blocks_end + reserved;
    ends.iter().any(|end| end.is_broken) || (header.lost == 0 && (went_on || is_too_long))
}
