//! Writes one thread's records into its block, and remembers its recent queries.

use crate::bases::{Bases, Topic};
use crate::calls_file::{CallsFile, Member, SMALLEST_REGION};
use crate::process::Process;
use crate::region::Region;
use crate::thread::rare;
use crate::{clock, memory};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use trace_format::block::{self, CallsHeader};
use trace_format::delta::{self, Base, Changes};
use trace_format::record::{
    self, CALL, CALL_DELTA, END, REPEAT, REPEAT_BEGUN, RETURN, RETURN_DELTA, SLOTS,
};
use trace_format::varint::little_endian;

/// Kept free at a block's end. When no more space can be had, the calls that are open can still
/// say that they returned.
const RESERVE: usize = 128;
/// Less than this is not worth passing to another thread.
const USEFUL_REST: usize = 1024;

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

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Query {
    /// All zeros is no query.
    key: [u64; 5],
    result: QueryResult,
}

/// Tells, when a query returns, whether anything was written since it began.
#[derive(Clone, Copy)]
pub struct OpenQuery {
    pub slot: usize,
    calls: u64,
}

/// What each call needs comes first.
#[repr(C)]
pub struct Writer {
    /// Where the next record goes. It points at an `END`, or is null before the first block.
    cursor: *mut u8,
    /// The bytes from there to the reserve.
    room: usize,
    last_ticks: u64,
    next_anchor: u64,
    calls: u64,
    blocks: u64,
    /// The block's first byte.
    block: *const u8,
    bases: Bases,
    process: &'static Process,
    region: Option<Region>,
    member: Member,
    calls_before_block: u64,
    reserve_left: usize,
    next_attempt: u64,
    thread: u32,
    pub tid: u32,
    queries: [Query; SLOTS],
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

/// Compares in registers. The compiler would call `memcmp`.
#[inline(always)]
pub fn same(one: &[u64], other: &[u64]) -> bool {
    one.iter()
        .zip(other)
        .fold(0, |different, (a, b)| different | (a ^ b))
        == 0
}

impl Writer {
    pub fn new(process: &'static Process) -> Self {
        static THREADS: AtomicU32 = AtomicU32::new(1);
        Self {
            cursor: std::ptr::null_mut(),
            room: 0,
            last_ticks: 0,
            next_anchor: 0,
            calls: 0,
            blocks: 0,
            calls_before_block: 0,
            block: std::ptr::null(),
            process,
            region: None,
            member: Member::join(),
            reserve_left: 0,
            next_attempt: 0,
            thread: THREADS.fetch_add(1, Ordering::Relaxed),
            // SAFETY: `gettid` takes nothing and cannot fail.
            tid: unsafe { libc::syscall(libc::SYS_gettid) } as u32,
            queries: [Query::default(); SLOTS],
            bases: Bases::new(),
        }
    }

    fn file(&self) -> Option<&'static CallsFile> {
        Some(&self.process.folder.as_ref()?.calls)
    }

    /// The thread's number, and that of the call that it began last.
    pub fn last_call(&self) -> (u32, u64) {
        (self.thread, self.calls)
    }

    /// Records that a call began. Gives false if it is lost.
    #[inline(always)]
    pub fn begin(&mut self, tag: u8, body: &[u8]) -> bool {
        let written = self.write(tag, clock::ticks(), body);
        match written {
            true => self.calls += 1,
            false => self.file().into_iter().for_each(CallsFile::count_lost_call),
        }
        written
    }

    /// Like [`Self::begin`], unless that takes a system call. With a topic, it may record only
    /// what differs from an earlier call.
    #[inline(always)]
    pub fn begin_quickly(&mut self, topic: Option<Topic>, body: &[u8]) -> Option<()> {
        let now = clock::ticks();
        let written = now <= self.next_anchor
            && match topic {
                Some(topic) => self.append_changes([CALL, CALL_DELTA], now, topic, body),
                None => self.append(CALL, now, body),
            };
        written.then(|| self.calls += 1)
    }

    /// Like [`Self::begin_quickly`], for a call without pieces. Its body is built in place.
    #[inline(always)]
    pub fn begin_plain(&mut self, function: u16, words: &[u64], only_presence: u32) -> Option<()> {
        let now = Some(clock::ticks()).filter(|&now| now <= self.next_anchor && self.room != 0)?;
        // SAFETY: `room` bytes from the cursor are mapped, and only this thread writes them.
        let out = unsafe { std::slice::from_raw_parts_mut(self.cursor, self.room) };
        let ticks = now.saturating_sub(self.last_ticks);
        let length = record::write_plain_call(out, ticks, function, words, only_presence)?;
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit_timed(CALL, now, length) };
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
        let now = Some(clock::ticks()).filter(|&now| now <= self.next_anchor)?;
        let (old, out) = self.body_and_room(base);
        let mut changes = Changes::begin(out, now.saturating_sub(self.last_ticks), base)?;
        change(&mut changes, old)?;
        let length = changes.finish()?;
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit_timed(CALL_DELTA, now, length) };
        self.calls += 1;
        Some(())
    }

    /// The whole body that the block holds for a topic.
    pub fn base(&mut self, topic: Topic) -> Option<(Base, &[u8])> {
        let base = self.bases.place(topic).base(topic)?;
        Some((base, self.body_and_room(&base).0))
    }

    /// Starts to bring so many lines of the block into the caches.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, lines: usize) {
        memory::prefetch(self.block.wrapping_add(offset), lines);
    }

    /// The same for those that are written next. The driver's locks would wait for each store.
    #[inline(always)]
    pub fn prefetch_room(&self) {
        memory::prefetch(self.cursor.wrapping_add(memory::LINE), 3);
    }

    /// How many blocks the thread has begun.
    #[inline(always)]
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Records a return with long outputs, if possible as what differs from an earlier one.
    #[inline(always)]
    pub fn finish_as_changes(&mut self, now: u64, function: u16, body: &[u8]) -> bool {
        body.len() >= delta::SHORTEST_BODY && now <= self.next_anchor && {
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
        let (old, out) = self.body_and_room(&base);
        if now > self.next_anchor || !fits(old) {
            return None;
        }
        let length = Changes::begin(out, now.saturating_sub(self.last_ticks), &base)?.finish()?;
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit_timed(RETURN_DELTA, now, length) };
        Some(())
    }

    /// Records that the innermost open call returned.
    #[inline]
    pub fn finish(&mut self, now: u64, body: &mut record::Body) {
        if !self.write(RETURN, now, body.bytes()) {
            body.drop_pieces();
            self.room += std::mem::take(&mut self.reserve_left);
            self.append(RETURN, now, body.bytes());
            self.reserve_left = std::mem::take(&mut self.room);
            self.queries.fill(Query::default());
        }
    }

    /// Like [`Self::finish`], unless that takes a system call.
    #[inline(always)]
    pub fn finish_quickly(&mut self, body: &[u8]) -> Option<()> {
        let now = clock::ticks();
        (now <= self.next_anchor && self.append(RETURN, now, body)).then_some(())
    }

    #[inline(always)]
    pub fn write(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        (now <= self.next_anchor && self.append(tag, now, body))
            || self.write_slowly(tag, now, body)
    }

    #[cold]
    fn write_slowly(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        if now > self.next_anchor {
            self.next_anchor = self.file().map_or(u64::MAX, CallsFile::note_time);
        }
        self.append(tag, now, body)
            || (self.start_block(now, body.len()) && self.append(tag, now, body))
    }

    #[inline(always)]
    fn append(&mut self, tag: u8, now: u64, body: &[u8]) -> bool {
        if self.room == 0 {
            return false;
        }
        // SAFETY: `room` bytes from the cursor are mapped, and only this thread writes them.
        let out = unsafe { std::slice::from_raw_parts_mut(self.cursor, self.room) };
        let Some(length) = record::write_untagged(out, now.saturating_sub(self.last_ticks), body)
        else {
            return false;
        };
        // SAFETY: the record and the `END` after it lie inside `room`.
        unsafe { self.commit_timed(tag, now, length) };
        true
    }

    /// Appends the changes to the topic's earlier body, or else a whole body that takes its place.
    #[inline(never)]
    fn append_changes(&mut self, tags: [u8; 2], now: u64, topic: Topic, body: &[u8]) -> bool {
        if let Some(base) = self.bases.place(topic).base(topic) {
            let (old, out) = self.body_and_room(&base);
            let ticks = now.saturating_sub(self.last_ticks);
            if let Some(length) = delta::write_untagged(out, ticks, (&base, old), body) {
                // SAFETY: the record and the `END` after it lie inside `room`.
                unsafe { self.commit_timed(tags[1], now, length) };
                return true;
            }
        }
        self.append_base(tags[0], now, topic, body)
    }

    fn append_base(&mut self, tag: u8, now: u64, topic: Topic, body: &[u8]) -> bool {
        let written = self.append(tag, now, body);
        if written && (delta::SHORTEST_BODY..=delta::LONGEST_BODY).contains(&body.len()) {
            let end = self.cursor as usize - self.block as usize;
            self.bases.place(topic).set(topic, end - body.len()..end);
        }
        written
    }

    /// A body that `bases` holds, and the free bytes. Both last only until the next record.
    #[inline(always)]
    fn body_and_room<'a>(&mut self, base: &Base) -> (&'a [u8], &'a mut [u8]) {
        let range = base.range();
        // SAFETY: `bases` holds only ranges of this block, which lie before the cursor. `room`
        // bytes from the cursor are mapped, and only this thread writes them.
        unsafe {
            let base = std::slice::from_raw_parts(self.block.add(range.start), range.len());
            (base, std::slice::from_raw_parts_mut(self.cursor, self.room))
        }
    }

    /// # Safety
    /// As for [`Self::commit`].
    #[inline(always)]
    unsafe fn commit_timed(&mut self, tag: u8, now: u64, length: usize) {
        self.last_ticks = self.last_ticks.max(now);
        // SAFETY: the caller vouches for the length.
        unsafe { self.commit(tag, length) };
    }

    /// Stores the tag that makes a record count, after all the rest of it.
    ///
    /// # Safety
    /// `length` must be less than `room`.
    #[inline(always)]
    unsafe fn commit(&mut self, tag: u8, length: usize) {
        let record = self.cursor;
        (self.cursor, self.room) = (record.wrapping_add(length), self.room - length);
        // SAFETY: the caller vouches that the place is mapped.
        unsafe { AtomicU8::from_ptr(record).store(tag, Ordering::Release) };
    }

    #[cold]
    fn start_block(&mut self, now: u64, body: usize) -> bool {
        let Some(file) = self.file().filter(|_| now >= self.next_attempt) else {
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
                self.next_attempt = now + clock::MILLISECOND;
                self.process.cannot_write(&cause);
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
        let size = region.size - region.used;
        for (index, word) in header.encode().into_iter().chain([END.into()]).enumerate() {
            region
                .word(region.used + 8 + 8 * index)
                .store(word, Ordering::Relaxed);
        }
        region
            .word(region.used)
            .store(block::block_word(block::CALLS, size), Ordering::Release);

        self.block = region.start.wrapping_add(region.used);
        self.cursor = region.start.wrapping_add(region.used + CallsHeader::BYTES);
        (self.room, self.reserve_left) = (size - CallsHeader::BYTES - RESERVE, RESERVE);
        self.last_ticks = anchor.ticks;
        self.blocks += 1;
        self.calls_before_block = self.calls;
        self.bases.clear();
        self.queries.fill(Query::default());
        self.region
            .replace(region)
            .into_iter()
            .for_each(|full| file.retire(full));
        crate::inspect::ring_advanced(self.process);
        true
    }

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
        if self.room < 2 {
            rare();
            return None;
        }
        // SAFETY: there is room for the tag and the `END` after it.
        unsafe {
            self.cursor.add(1).write(END);
            self.commit(REPEAT_BEGUN | slot as u8, 1);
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
        let slot = empty.unwrap_or(home ^ (self.calls & 1) as usize);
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

/// When a thread ends, its block shrinks to what it used, and another thread can have the rest.
impl Drop for Writer {
    fn drop(&mut self) {
        let (Some(file), Some(mut region)) = (self.file(), self.region.take()) else {
            return;
        };
        let block = region.used;
        region.used = (self.cursor as usize - region.start as usize + 1).next_multiple_of(8);
        if region.used + USEFUL_REST > region.size {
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
