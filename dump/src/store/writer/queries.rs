//! Remembers a thread's recent queries, so that one that repeats takes a byte.

use crate::os::cpu::rare;
use crate::store::words::same;
use crate::store::writer::{Query, Writer};
use std::sync::atomic::{AtomicU8, Ordering};
use trace_format::record::{END, REPEAT, REPEAT_BEGUN, SLOTS};

/// What tells one query from another.
#[derive(Clone, Copy)]
pub struct QueryKey {
    /// The function's id plus 1, with a bit for each output that is missing. Then the arguments,
    /// with 0 for each output.
    pub words: [u64; 5],
    /// Which arguments are inputs. The words of the others need no comparing.
    pub inputs: [bool; 4],
}

/// A query's status and outputs.
pub type QueryResult = [u64; 3];

/// Tells, when a query returns, whether anything was written since it began.
#[derive(Clone, Copy)]
pub struct OpenQuery {
    pub slot: usize,
    calls: u64,
}

/// The first of the two slots that a query may have.
#[inline(always)]
fn home(key: &QueryKey) -> usize {
    // The compiler works out the function's part.
    let [function, a, b, c, d] = key.words;
    let inputs = (a ^ b << 7 ^ c << 14 ^ d << 21) as u32;
    let mixed = inputs.wrapping_add((function as u32).wrapping_mul(0x85eb_ca6b));
    (mixed.wrapping_mul(0x9e37_79b9) >> 26) as usize
}

impl Writer {
    #[inline(always)]
    fn holds(&self, slot: usize, key: &QueryKey) -> bool {
        let (kept, QueryKey { words, inputs }) = (&self.queries[slot].key, *key);
        kept[0] == words[0]
            && (!inputs[0] || kept[1] == words[1])
            && (!inputs[1] || kept[2] == words[2])
            && (!inputs[2] || kept[3] == words[3])
            && (!inputs[3] || kept[4] == words[4])
    }

    /// Records that a remembered query began again, if this is one.
    #[inline(always)]
    pub fn begin_repeat(&mut self, key: &QueryKey) -> Option<OpenQuery> {
        let mut slot = home(key);
        if !self.holds(slot, key) {
            rare();
            slot ^= 1;
            self.holds(slot, key).then_some(())?;
        }
        self.repeat_slot(slot)
    }

    /// Like [`Self::begin_repeat`] where that gave nothing, with the work that it leaves out.
    pub fn begin_repeat_slowly(&mut self, key: &QueryKey) -> Option<OpenQuery> {
        let (home, strays) = (home(key), if self.polling.strays > 0 { SLOTS } else { 0 });
        let mut slots = [home, home ^ 1].into_iter().chain(0..strays);
        let slot = slots.find(|&slot| self.holds(slot, key))?;
        if self.room < self.fold_at && !self.look_for_loop() {
            self.queries[slot] = Query::default();
            return None;
        }
        self.repeat_slot(slot)
    }

    #[inline(always)]
    fn repeat_slot(&mut self, slot: usize) -> Option<OpenQuery> {
        if self.room < self.fold_at {
            rare();
            return None;
        }
        // SAFETY: there is room for the tag and the `END` after it.
        unsafe {
            self.cursor.add(1).write(END);
            self.commit_tag(REPEAT_BEGUN | slot as u8, 1);
        }
        self.calls += 1;
        Some(self.open_query(slot))
    }

    /// Records that a repeated query returned, if it returned the same and nothing came between.
    /// `result` may lack the words that the query never fills.
    #[inline(always)]
    pub fn finish_repeat(&mut self, open: OpenQuery, result: &[u64]) -> Option<()> {
        if open.calls != self.calls || !same(&self.queries[open.slot % SLOTS].result, result) {
            rare();
            return None;
        }
        // SAFETY: no call began since, so the byte before the cursor is the query's tag.
        let tag = unsafe { AtomicU8::from_ptr(self.cursor.sub(1)) };
        tag.store(REPEAT | open.slot as u8, Ordering::Release);
        Some(())
    }

    /// Empties a slot for a query that is about to be recorded in full.
    pub fn free_slot(&mut self, key: &QueryKey) -> usize {
        let home = home(key);
        let empty = [home, home ^ 1]
            .into_iter()
            .find(|&slot| self.queries[slot].key[0] == 0);
        let slot = (self.polling.slot(self.repeats_from, empty))
            .unwrap_or(home ^ (self.calls & 1) as usize);
        self.queries[slot] = Query::default();
        slot
    }

    #[inline(always)]
    pub fn open_query(&self, slot: usize) -> OpenQuery {
        OpenQuery {
            slot,
            calls: self.calls,
        }
    }

    /// Remembers a query whose return was just recorded, if a reader of this block will too.
    pub fn remember(&mut self, open: OpenQuery, key: &QueryKey, result: QueryResult) {
        self.polling.query_ended(self.repeats_from);
        let whole = open.calls == self.calls && open.calls > self.calls_before_block;
        self.queries[open.slot] = if whole {
            Query {
                key: key.words,
                result,
            }
        } else {
            Query::default()
        };
    }
}
