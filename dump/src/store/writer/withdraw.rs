//! Takes back a call's beginning: its kernel is filtered out, or a fuller record replaces it.

use crate::os::cpu;
use crate::store::writer::Writer;
use std::sync::atomic::{AtomicU8, Ordering, fence};
use trace_format::record::{self, CALL, END};

/// A call's beginning, which can be taken back as long as it is the last record.
#[derive(Clone, Copy)]
pub struct Tentative {
    start: *mut u8,
    length: usize,
    blocks: u64,
    ticks_before: u64,
}

impl Writer {
    /// Like [`Self::begin`], but no later record will refer to this one. If it gives nothing, it has
    /// written nothing.
    pub fn begin_tentatively(&mut self, body: &[u8]) -> Option<Tentative> {
        let now = self.anchored(cpu::ticks());
        (self.room >= body.len() + record::OVERHEAD || self.start_block(now, body.len()))
            .then_some(())?;
        let (start, ticks_before) = (self.cursor, self.last_ticks);
        self.append(CALL, now, body).then(|| {
            self.calls += 1;
            Tentative {
                start,
                length: self.cursor as usize - start as usize,
                blocks: self.blocks,
                ticks_before,
            }
        })
    }

    /// Adds the records that have followed it. They must begin neither a call nor a block.
    pub fn widen(&self, call: Tentative) -> Tentative {
        let length = self.cursor as usize - call.start as usize;
        Tentative { length, ..call }
    }

    /// Gives false if another record has followed it.
    pub fn withdraw(&mut self, call: Tentative) -> bool {
        if (self.blocks, self.cursor) != (call.blocks, call.start.wrapping_add(call.length)) {
            return false;
        }
        // SAFETY: the record's tag lies in this block, before the cursor.
        unsafe { AtomicU8::from_ptr(call.start) }.store(END, Ordering::Release);
        // The next record's body must not show under the old tag.
        fence(Ordering::Release);
        (self.cursor, self.last_ticks) = (call.start, call.ticks_before);
        self.repeats_from = self.cursor;
        self.room += call.length;
        self.calls -= 1;
        true
    }
}
