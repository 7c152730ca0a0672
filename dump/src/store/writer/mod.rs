//! Writes one thread's records into its block.

mod polling;
mod python;
pub mod queries;
pub mod withdraw;

use crate::os::{clock, cpu, threads};
use crate::store::calls_file::{Member, SMALLEST_REGION};
use crate::store::delta_bases::{Bases, Topic};
use crate::store::output::Store;
use crate::store::region::Region;
use polling::Polling;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use trace_format::block::{self, CallsHeader};
use trace_format::delta::{self, Base, Changes};
use trace_format::note;
use trace_format::record::{
    self, CALL, CALL_DELTA, CONTINUED, END, NOTE, RETURN, RETURN_DELTA, SLOTS, ShortTicks,
};
use trace_format::varint::little_endian;

/// Kept free at a block's end. When no more space can be had, the calls that are open can still
/// say that they returned.
const RESERVE: usize = 128;
/// Less than this is not worth passing to another thread.
const USEFUL_REST: usize = 1024;

/// A query that the thread remembers. All zeros is none.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Query {
    key: [u64; 5],
    result: [u64; 3],
}

/// What each call needs comes first.
#[repr(C)]
pub struct Writer {
    /// Where the next record goes. It points at an `END` once there is a block.
    cursor: *mut u8,
    /// The bytes from there to the reserve.
    room: usize,
    /// With less room than this, which is at least 2, a repeated query first looks for a loop.
    fold_at: usize,
    /// Where the last record ends that is longer than a byte.
    repeats_from: *const u8,
    last_ticks: u64,
    next_anchor: u64,
    calls: u64,
    blocks: u64,
    /// The block's first byte.
    block: *const u8,
    bases: Bases,
    store: &'static Store,
    region: Option<Region>,
    member: Member,
    calls_before_block: u64,
    reserve_left: usize,
    next_attempt: u64,
    polling: Polling,
    thread: u32,
    pub tid: u32,
    queries: [Query; SLOTS],
}

impl Writer {
    pub fn new(store: &'static Store) -> Self {
        static THREADS: AtomicU32 = AtomicU32::new(1);
        Self {
            cursor: std::ptr::dangling_mut(),
            room: 0,
            fold_at: usize::MAX,
            repeats_from: std::ptr::dangling(),
            last_ticks: 0,
            next_anchor: 0,
            calls: 0,
            blocks: 0,
            calls_before_block: 0,
            block: std::ptr::null(),
            store,
            region: None,
            member: Member::join(),
            reserve_left: 0,
            next_attempt: 0,
            polling: Polling::default(),
            thread: THREADS.fetch_add(1, Ordering::Relaxed),
            tid: threads::id(),
            queries: [Query::default(); SLOTS],
            bases: Bases::new(),
        }
    }

    /// The thread's number, and that of the call that it began last.
    pub fn last_call(&self) -> (u32, u64) {
        (self.thread, self.calls)
    }

    /// Records that a call began. Gives false if it is lost.
    #[inline(always)]
    pub fn begin(&mut self, tag: u8, body: &[u8]) -> bool {
        let written = self.write(tag, cpu::ticks(), body);
        self.calls += u64::from(written);
        self.count_if_lost(written)
    }

    /// Like [`Self::begin`], unless that takes a system call. It may record only what differs from
    /// an earlier call of the topic.
    #[inline(always)]
    pub fn begin_as_changes(&mut self, topic: Topic, body: &[u8]) -> Option<()> {
        let now = cpu::ticks();
        (self.is_timely(now) && self.append_changes([CALL, CALL_DELTA], now, topic, body))
            .then(|| self.calls += 1)
    }

    /// Like [`Self::begin`] for a call without pieces, unless that takes more than a few stores.
    #[inline(always)]
    pub fn begin_plain(&mut self, function: u16, words: &[u64], only_presence: u32) -> Option<()> {
        self.append_quickly(CALL, cpu::ticks(), |out, ticks| {
            record::write_plain_call(out, ticks, function, words, only_presence)
        })?;
        self.calls += 1;
        Some(())
    }

    /// Records that a call began whose body is an earlier one, but for what `change` adds.
    ///
    /// # Safety
    /// `base` must be what [`Self::base`] gave in this block.
    #[inline(always)]
    pub unsafe fn begin_like(
        &mut self,
        base: &Base,
        change: impl FnOnce(&mut Changes, &[u8]) -> Option<()>,
    ) -> Option<()> {
        let old = self.body(base);
        self.append_quickly(
            CALL_DELTA,
            cpu::ticks(),
            #[inline(always)]
            |out, ticks| {
                let mut changes = Changes::begin(out, ticks, base)?;
                change(&mut changes, old)?;
                changes.finish()
            },
        )?;
        self.calls += 1;
        Some(())
    }

    /// The whole body that the block holds for a topic.
    pub fn base(&mut self, topic: Topic) -> Option<(Base, &[u8])> {
        let base = self.bases.place(topic).base(topic)?;
        Some((base, self.body(&base)))
    }

    /// Starts to bring so many lines of the block into the caches.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, lines: usize) {
        cpu::prefetch(self.block.wrapping_add(offset), lines);
    }

    /// The same for those that are written next. The driver's locks would wait for each store.
    #[inline(always)]
    pub fn prefetch_room(&self) {
        cpu::prefetch(self.cursor.wrapping_add(cpu::LINE), 3);
    }

    /// The time of the last record.
    #[inline(always)]
    pub fn last_ticks(&self) -> u64 {
        self.last_ticks
    }

    /// How many blocks the thread has begun.
    #[inline(always)]
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Records a return with long outputs, if possible as what differs from an earlier one.
    #[inline(always)]
    pub fn finish_as_changes(&mut self, now: u64, function: u16, body: &[u8]) -> bool {
        body.len() >= delta::SHORTEST_BODY && self.is_timely(now) && {
            let first = record::read_return(body).and_then(|(_, mut pieces)| pieces.next());
            let output = first.map_or(0, |piece| little_endian(piece.bytes));
            let topic = Topic::of_return(function, output);
            self.append_changes([RETURN, RETURN_DELTA], now, topic, body)
        }
    }

    /// Records a return whose body is the topic's earlier one, if `fits` says so of that.
    #[inline(always)]
    pub fn finish_as_before(
        &mut self,
        now: u64,
        topic: Topic,
        fits: impl FnOnce(&[u8]) -> bool,
    ) -> Option<()> {
        let base = self.bases.place(topic).base(topic)?;
        fits(self.body(&base)).then_some(())?;
        self.append_quickly(RETURN_DELTA, now, |out, ticks| {
            Changes::begin(out, ticks, &base)?.finish()
        })
    }

    /// Records that the innermost open call returned.
    #[inline]
    pub fn finish(&mut self, now: u64, body: &mut record::Body) {
        if !self.write(RETURN, now, body.bytes()) {
            body.drop_pieces();
            self.room += std::mem::take(&mut self.reserve_left);
            self.append(RETURN, now.min(self.next_anchor), body.bytes());
            self.reserve_left = std::mem::take(&mut self.room);
            self.queries.fill(Query::default());
        }
    }

    /// Like [`Self::finish`] for a short body, unless that takes more than a few stores.
    #[inline(always)]
    pub fn finish_quickly(&mut self, body: &[u8]) -> Option<()> {
        self.append_quickly(RETURN, cpu::ticks(), |out, ticks| {
            record::write_short(out, ticks, body)
        })
    }

    /// Records a note, with the time of the record before unless it is `timed`. Gives nothing if
    /// it is lost.
    #[inline]
    pub fn note(&mut self, kind: note::Kind, words: &[u64], timed: bool) -> Option<()> {
        self.note_quickly(kind, words, timed).or_else(|| {
            let mut room = [0; size_of::<note::Room>()];
            let body = note::encode(&mut room, kind, words);
            let written = self.write_slowly(NOTE, cpu::ticks(), body);
            if !written && let Some(file) = self.store.calls() {
                file.own_up_to_lost_note();
            }
            written.then_some(())
        })
    }

    /// Like [`Self::note`], unless that takes more than a few stores.
    #[inline(always)]
    pub fn note_quickly(&mut self, kind: note::Kind, words: &[u64], timed: bool) -> Option<()> {
        let now = if timed { cpu::ticks() } else { self.last_ticks };
        self.append_quickly(NOTE, now, |out, ticks| {
            note::write_untagged(out, ticks, kind, words)
        })
    }

    #[inline(always)]
    fn count_if_lost(&self, written: bool) -> bool {
        if !written && let Some(file) = self.store.calls() {
            file.count_lost_call();
        }
        written
    }

    #[inline(always)]
    pub fn write(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        (self.is_timely(now) && self.append(tag, now, body)) || self.write_slowly(tag, now, body)
    }

    /// Whether a time needs no anchor, and shows no jump of the counter.
    #[inline(always)]
    fn is_timely(&self, now: u64) -> bool {
        (self.last_ticks..=self.next_anchor).contains(&now)
    }

    /// Gives the time that was just read, or another if the counter had jumped before that.
    #[cold]
    #[inline(never)]
    fn note_time(&mut self, now: u64) -> u64 {
        let Some(file) = self.store.calls() else {
            self.next_anchor = u64::MAX;
            return now;
        };
        let noted = file.anchors.note();
        self.next_anchor = noted.next;
        match noted.stretch.contains(&now) {
            true => now,
            false => *noted.stretch.end(),
        }
    }

    /// The time that was just read, after any anchor that it needs. A time of 0 stands for that of
    /// the record before.
    fn anchored(&mut self, now: u64) -> u64 {
        match now == 0 || self.is_timely(now) {
            true => now,
            false => self.note_time(now),
        }
    }

    #[cold]
    fn write_slowly(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        let now = self.anchored(now);
        self.append(tag, now, body)
            || (self.start_block(now, body.len()) && self.append(tag, now, body))
    }

    #[inline(always)]
    fn append(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        let ticks = now.saturating_sub(self.last_ticks);
        let Some(length) = record::write_untagged(self.free_bytes(), ticks, body) else {
            return false;
        };
        self.last_ticks += ticks;
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit(tag, length) };
        true
    }

    /// Appends the record that `write` puts at the start of the free bytes, with an `END` after it.
    /// Gives nothing if the time needs a longer record.
    #[inline(always)]
    fn append_quickly(
        &mut self,
        tag: u8,
        mut now: u64,
        write: impl FnOnce(&mut [u8], ShortTicks) -> Option<usize>,
    ) -> Option<()> {
        if now > self.next_anchor {
            now = self.note_time(now);
        }
        let ticks = ShortTicks::new(now.wrapping_sub(self.last_ticks))?;
        let length = write(self.free_bytes(), ticks)?;
        self.last_ticks = now;
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit(tag, length) };
        Some(())
    }

    /// Appends the changes to the topic's earlier body, or else a whole body that takes its place.
    #[inline(never)]
    fn append_changes(&mut self, tags: [u8; 2], now: u64, topic: Topic, body: &[u8]) -> bool {
        if let Some(base) = self.bases.place(topic).base(topic) {
            let old = (&base, self.body(&base));
            let write = |out: &mut [u8], ticks| delta::write_untagged(out, ticks, old, body);
            if self.append_quickly(tags[1], now, write).is_some() {
                return true;
            }
        }
        let written = self.append(tags[0], now, body);
        if written && (delta::SHORTEST_BODY..=delta::LONGEST_BODY).contains(&body.len()) {
            let end = self.cursor as usize - self.block as usize;
            self.bases.place(topic).set(topic, end - body.len()..end);
        }
        written
    }

    /// A body that `bases` holds. It lasts only as long as the block.
    #[inline(always)]
    fn body<'a>(&self, base: &Base) -> &'a [u8] {
        let range = base.range();
        // SAFETY: `bases` holds only ranges of this block, which lie before the cursor.
        unsafe { std::slice::from_raw_parts(self.block.add(range.start), range.len()) }
    }

    #[inline(always)]
    fn free_bytes(&mut self) -> &mut [u8] {
        // SAFETY: `room` bytes from the cursor are mapped, and only this thread writes them.
        unsafe { std::slice::from_raw_parts_mut(self.cursor, self.room) }
    }

    /// Stores the tag that makes a record count, after all the rest of it.
    ///
    /// # Safety
    /// `length` must be less than `room`.
    #[inline(always)]
    unsafe fn commit(&mut self, tag: u8, length: usize) {
        // SAFETY: the obligation is the same.
        unsafe { self.commit_tag(tag, length) };
        self.repeats_from = self.cursor;
    }

    /// Like [`Self::commit`], for a repeated query.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    unsafe fn commit_tag(&mut self, tag: u8, length: usize) {
        let record = self.cursor;
        (self.cursor, self.room) = (record.wrapping_add(length), self.room - length);
        // SAFETY: the cursor is mapped while there is room, and `length` is less than that.
        unsafe { AtomicU8::from_ptr(record).store(tag, Ordering::Release) };
    }

    #[cold]
    fn start_block(&mut self, now: u64, body: usize) -> bool {
        let Some(file) = self.store.calls().filter(|_| now >= self.next_attempt) else {
            return false;
        };
        let anchor = clock::anchor();
        let needed = CallsHeader::BYTES + body + record::OVERHEAD + RESERVE;
        let wished = self.region.as_ref().map_or(SMALLEST_REGION, |full| {
            (2 * full.size).min(self.member.largest_region())
        });
        let region = match file.region(needed, wished) {
            Ok(region) => region,
            Err(cause) => {
                self.next_attempt = now + cpu::MILLISECOND;
                self.store.cannot_write(&cause);
                return false;
            }
        };
        let header = CallsHeader {
            thread: self.thread,
            tid: self.tid,
            sequence: self.blocks,
            first_call: self.calls,
            anchor,
        };
        if let Some(cause) = file.take_refusal() {
            (self.store).warn(format!(
                "the trace now drops calls to make room for the newest: {cause}"
            ));
        }
        let size = region.room();
        for (index, word) in header.encode().into_iter().chain([END.into()]).enumerate() {
            (region.word(region.used + 8 + 8 * index)).store(word, Ordering::Relaxed);
        }
        region
            .word(region.used)
            .store(block::block_word(block::CALLS, size), Ordering::Release);

        // So that a reader who lacks the new block knows that an open call did not hang here.
        self.room += self.reserve_left;
        self.append(CONTINUED, 0, &[]);

        self.block = region.start.wrapping_add(region.used);
        self.cursor = region.start.wrapping_add(region.used + CallsHeader::BYTES);
        (self.room, self.reserve_left) = (size - CallsHeader::BYTES - RESERVE, RESERVE);
        self.last_ticks = anchor.ticks;
        self.blocks += 1;
        self.calls_before_block = self.calls;
        self.bases.clear();
        self.forget_loops();
        self.queries.fill(Query::default());
        if let Some(full) = self.region.replace(region) {
            file.retire(full);
        }

        true
    }
}

/// When a thread ends, its block shrinks to what it used, and another thread can have the rest.
impl Drop for Writer {
    fn drop(&mut self) {
        let (Some(file), Some(mut region)) = (self.store.calls(), self.region.take()) else {
            return;
        };
        let block = region.used;
        region.used = (self.cursor as usize - region.start as usize + 1).next_multiple_of(8);
        if region.room() < USEFUL_REST {
            return file.retire(region);
        }
        region.mark_rest_free();
        region.word(block).store(
            block::block_word(block::CALLS, region.used - block),
            Ordering::Release,
        );
        file.pass_on(region);
    }
}
