//! Takes back a call's beginning: its kernel is filtered out, or a fuller record replaces it.

use crate::os::cpu;
use crate::store::writer::Writer;
use std::sync::atomic::{AtomicU8, Ordering, fence};
use trace_format::record::{self, CALL, END, REMARK};

/// A call's beginning, which can be taken back as long as it is the last record.
#[derive(Clone, Copy)]
pub struct Tentative {
    start: *mut u8,
    length: usize,
    blocks: u64,
    ticks_before: u64,
}

impl Writer {
    /// Like [`Self::begin`], with a remark unless that is empty. No later record will refer to
    /// these. If it gives nothing, it has written nothing.
    pub fn begin_tentatively(&mut self, body: &[u8], remark: &str) -> Option<Tentative> {
        let now = self.anchored(cpu::ticks());
        let bytes = body.len() + record::OVERHEAD + remark.len();
        (self.room >= bytes + record::OVERHEAD || self.start_block(now, bytes)).then_some(())?;
        let call = Tentative {
            start: self.cursor,
            length: 0,
            blocks: self.blocks,
            ticks_before: self.last_ticks,
        };
        self.append(CALL, now, body).then_some(())?;
        self.calls += 1;
        if !remark.is_empty() {
            self.append(REMARK, 0, remark.as_bytes());
        }
        Some(self.widen(call))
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
