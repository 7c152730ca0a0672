//! Replaces the repeats of a polling loop with a count, and lets all of its queries keep a slot.
//!
//! The path of a repeated query knows nothing of loops. It comes here after every so many bytes.

use crate::os::cpu;
use crate::store::writer::Writer;
use std::sync::atomic::Ordering;
use trace_format::polling::{FEWEST_REPEATS, Fold, Loop};
use trace_format::record::SLOTS;

/// The bytes between two looks for a loop: few while the thread polls, and many while it does not.
const SHORTEST_STEP: usize = 128;
const LONGEST_STEP: usize = 4096;
/// A block with less room than this is given up, or a loop at its end would come here all the time.
const LEAST_ROOM: usize = 64;
/// A loop has a record with a time about this often.
const UNTIMED_TICKS: u64 = 1000 * cpu::MILLISECOND;
/// After so many new queries with no other call between them, they are taken to evict one another.
const EVICTIONS: u32 = 16;

/// What is known of a block's loops.
#[derive(Default)]
pub struct Polling {
    last: Option<Fold>,
    step: usize,
    /// Where the last query that was recorded in full ends, and how many such came in a row.
    query_end: usize,
    new_queries: u32,
    /// How many queries were given a slot other than their own two.
    pub strays: usize,
}

impl Polling {
    /// The slot of a new query: an `empty` one of its own two, or in a loop that has more queries
    /// than fit theirs, each slot in turn.
    pub fn slot(&mut self, repeats_from: *const u8, empty: Option<usize>) -> Option<usize> {
        self.new_queries = match repeats_from as usize == self.query_end {
            true => self.new_queries.saturating_add(1),
            false => 0,
        };
        if empty.is_some() || self.new_queries < EVICTIONS {
            return empty;
        }
        self.strays += 1;
        Some(self.strays % SLOTS)
    }

    pub fn query_ended(&mut self, repeats_from: *const u8) {
        self.query_end = repeats_from as usize;
    }
}

impl Writer {
    /// For a new block.
    pub(super) fn forget_loops(&mut self) {
        (self.polling, self.repeats_from) = (Polling::default(), self.cursor);
        self.look_again_after(SHORTEST_STEP);
    }

    fn look_again_after(&mut self, bytes: usize) {
        self.polling.step = bytes.clamp(SHORTEST_STEP, LONGEST_STEP);
        self.fold_at = self.room.saturating_sub(self.polling.step).max(2);
    }

    /// Folds the loop that the block ends with, if any. Gives false if the next query is to be
    /// recorded in full.
    #[cold]
    pub(super) fn look_for_loop(&mut self) -> bool {
        let repeats = self.cursor as usize - self.repeats_from as usize;
        let (step, is_time_due) = match repeats < FEWEST_REPEATS {
            true => (2 * self.polling.step, false),
            false => {
                let step = self
                    .fold()
                    .map_or(repeats / 2, |fold| fold.record.count as usize / 16);
                (
                    step,
                    cpu::ticks().wrapping_sub(self.last_ticks) > UNTIMED_TICKS,
                )
            }
        };
        self.look_again_after(step);
        self.room >= LEAST_ROOM && !is_time_due
    }

    fn fold(&mut self) -> Option<Fold> {
        // With no room, the cursor may be in the reserve, which must stay as it is.
        let region = self.region.as_ref().filter(|_| self.room > 0)?;
        let length = self.cursor as usize - self.block as usize;
        // SAFETY: the block is mapped up to the cursor, and only this thread writes it.
        let block = unsafe { std::slice::from_raw_parts(self.block, length) };
        let run = self.repeats_from as usize - self.block as usize;
        let fold = Fold::find(block, run, self.polling.last)?;
        let word = u64::from_le_bytes(fold.record.encode());
        (region.word(region.used + fold.at)).store(word, Ordering::Release);
        let freed = length - fold.at - Loop::BYTES;
        (self.cursor, self.room) = (self.cursor.wrapping_sub(freed), self.room + freed);
        (self.repeats_from, self.polling.last) = (self.cursor, Some(fold));
        Some(fold)
    }
}
