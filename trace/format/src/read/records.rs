//! Steps through one thread's records, from block to block.

use super::index::Block;
use super::process::open_plain;
use super::usual::UsualCall;
use super::{Process, growing};
use crate::block::{self, CallsHeader};
use crate::polling::Loop;
use crate::record::{
    self, CALL, CALL_DELTA, END, LOOP, NAME_ONLY, QUERY, REPEAT, REPEAT_BEGUN, RETURN_DELTA,
};
use crate::{CALLS_FILE, delta, varint};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// A place in a thread's records. A copy reads ahead without moving the original.
#[derive(Clone)]
pub struct Records<'a> {
    process: &'a Process,
    blocks: &'a [Block],
    /// The block in `bytes`.
    pub block: Option<&'a Block>,
    bytes: Rc<Vec<u8>>,
    at: usize,
    /// How many calls have been read of the loop at `at`.
    polled: u32,
    /// The time of the last record.
    pub ticks: u64,
    /// How many calls the thread has begun.
    pub calls: u64,
    /// Counts the places where records are missing.
    pub gaps: u32,
    broken: bool,
}

/// A record. Its body can be had until the next one is read.
pub struct Record {
    pub tag: u8,
    body: Range<usize>,
}

/// The body of a call or a return. Most stay in their block: to read a fresh copy stalls the processor.
#[derive(Clone, Default)]
pub struct WholeBody {
    in_block: Option<Range<usize>>,
    own: Vec<u8>,
}

impl WholeBody {
    #[inline(always)]
    fn bytes<'b>(&'b self, block: &'b [u8]) -> &'b [u8] {
        match &self.in_block {
            Some(range) => block.get(range.clone()).unwrap_or_default(),
            None => &self.own,
        }
    }
}

impl Record {
    #[inline]
    pub fn begins_call(&self) -> bool {
        matches!(self.tag, CALL | CALL_DELTA | NAME_ONLY | QUERY..)
    }
}

impl<'a> Records<'a> {
    pub fn new(process: &'a Process, blocks: &'a [Block]) -> Self {
        Self {
            process,
            blocks,
            block: None,
            bytes: Rc::default(),
            at: 0,
            polled: 0,
            ticks: 0,
            calls: 0,
            gaps: 0,
            broken: false,
        }
    }

    #[inline]
    pub fn body(&self, record: &Record) -> &[u8] {
        &self.bytes[record.body.clone()]
    }

    /// Replaces `whole` with the body of a call or a return. Gives false if it is damaged.
    #[inline(always)]
    pub fn whole_body(&self, record: &Record, whole: &mut WholeBody) -> bool {
        if !matches!(record.tag, CALL_DELTA | RETURN_DELTA) {
            whole.in_block = Some(record.body.clone());
            return true;
        }
        let Some((base, changes)) = delta::split(&self.bytes, record.body.clone()) else {
            return false;
        };
        whole.in_block = changes.is_empty().then(|| base.clone());
        changes.is_empty() || delta::apply(&self.bytes[base], changes, &mut whole.own).is_some()
    }

    /// The bytes of a body that was read in this block, or [detached](Self::detach).
    #[inline(always)]
    pub fn bytes_of<'b>(&'b self, whole: &'b WholeBody) -> &'b [u8] {
        whole.bytes(&self.bytes)
    }

    /// Makes a body that was read in this block outlast it.
    pub fn detach(&self, whole: &mut WholeBody) {
        if let Some(range) = whole.in_block.take() {
            self.bytes[range].clone_into(&mut whole.own);
        }
    }

    /// The tag of the next record in this block.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(END)
    }

    /// Where the next record lies in the file.
    pub fn offset(&self) -> u64 {
        self.block.map_or(0, |block| block.offset) + self.at as u64
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Record> {
        loop {
            if let Some(record) = self.next_in_block() {
                self.calls = self.calls.wrapping_add(record.begins_call().into());
                return Some(record);
            }
            self.load_next_block()?;
        }
    }

    /// Whether a repeated query or a polling loop comes next.
    #[inline(always)]
    pub fn is_at_repeat(&self) -> bool {
        matches!(self.peek(), LOOP | REPEAT..)
    }

    /// Passes over the one-byte records that come next, for as long as `take` accepts their tags.
    #[inline(always)]
    pub fn take_repeats(&mut self, mut take: impl FnMut(u8) -> bool) {
        let rest = self.bytes.get(self.at..).unwrap_or_default().iter();
        let count = rest.take_while(|&&tag| tag >= REPEAT && take(tag)).count();
        self.at += count;
        self.calls = self.calls.wrapping_add(count as u64);
    }

    /// What is left of the loop that comes next, if one does.
    #[inline(always)]
    pub fn loop_ahead(&self) -> Option<Loop> {
        if self.peek() != LOOP {
            return None;
        }
        let Loop { round, count } = Loop::decode(&self.bytes[self.at..])?;
        let count = count - self.polled;
        (self.at >= CallsHeader::BYTES + usize::from(round)).then_some(Loop { round, count })
    }

    /// The tag of that loop's call after `index` others.
    #[inline]
    pub fn poll_tag(&self, ahead: Loop, index: u32) -> u8 {
        let round = u32::from(ahead.round);
        self.bytes[self.at - (round - (self.polled + index) % round) as usize]
    }

    /// Passes over up to so many calls of the loop that comes next, if one does.
    #[inline]
    pub fn skip_polls(&mut self, most: u64) {
        if let Some(ahead) = self.loop_ahead() {
            let count = most.min(ahead.count.into());
            self.pass_polls(ahead, count as u32);
            self.calls = self.calls.wrapping_add(count);
        }
    }

    fn pass_polls(&mut self, ahead: Loop, count: u32) {
        self.polled += count;
        if count == ahead.count {
            (self.at, self.polled) = (self.at + Loop::BYTES, 0);
        }
    }

    /// Gives only the tag. Returning a `Record` makes the caller copy every record through memory.
    #[inline(never)]
    fn next_poll(&mut self) -> Option<u8> {
        let next = self
            .loop_ahead()
            .map(|ahead| (ahead, self.poll_tag(ahead, 0)));
        let Some((ahead, tag @ REPEAT..)) = next else {
            self.give_up_block();
            return None;
        };
        self.pass_polls(ahead, 1);
        Some(tag)
    }

    #[inline(always)]
    pub fn next_in_block(&mut self) -> Option<Record> {
        let tag = self.peek();
        if tag == END {
            return None;
        }
        if tag >= REPEAT_BEGUN {
            self.at += 1;
            return Some(Record { tag, body: 0..0 });
        }
        if tag == LOOP {
            return self.next_poll().map(|tag| Record { tag, body: 0..0 });
        }
        let mut rest = &self.bytes[self.at + 1..];
        if let Some((ticks, length)) = record::take_head(&mut rest)
            && length <= rest.len() as u64
        {
            let start = self.bytes.len() - rest.len();
            self.at = start + length as usize;
            self.ticks = self.ticks.saturating_add(ticks);
            let body = start..self.at;
            return Some(Record { tag, body });
        }
        self.give_up_block();
        None
    }

    /// Moves past the next call, if it is a [`UsualCall`] and is accepted, and gives its body too.
    #[inline(always)]
    pub fn take_usual<'b>(
        &'b mut self,
        whole: &'b mut WholeBody,
        accept: impl FnOnce(&UsualCall) -> bool,
    ) -> Option<(UsualCall, &'b [u8])> {
        let call = UsualCall::at(&self.bytes, self.at, self.ticks).filter(accept)?;
        let (tag, body) = (call.tag, call.body.clone());
        self.whole_body(&Record { tag, body }, whole)
            .then_some(())?;
        let body = whole.bytes(&self.bytes);
        record::function_id(body)?;
        (self.at, self.ticks) = call.next;
        self.calls = self.calls.wrapping_add(1);
        Some((call, body))
    }

    /// Reports damage at the current place, and leaves out the rest of the block.
    #[cold]
    pub fn give_up_block(&mut self) {
        if let Some(block) = self.block.filter(|block| !self.was_rewritten(block)) {
            self.process.report(format!(
                "stops being whole near byte {}, after call {} of thread {}",
                self.offset(),
                self.calls,
                block.header.tid
            ));
        }
        (self.at, self.polled, self.broken) = (self.bytes.len(), 0, true);
    }

    /// Whether a running writer changed what was read of the block, as it does when it folds a loop.
    fn was_rewritten(&self, block: &Block) -> bool {
        let (mut now, then) = (Vec::new(), self.bytes.get(..self.at).unwrap_or_default());
        self.read(block, &mut now).is_ok() && !now.starts_with(then)
    }

    #[cold]
    fn load_next_block(&mut self) -> Option<()> {
        let Some((block, rest)) = self.blocks.split_first() else {
            self.bytes = Rc::default();
            return None;
        };
        let header = &block.header;
        let follows = match self.block {
            Some(last) => {
                last.header.sequence.wrapping_add(1) == header.sequence
                    && self.calls == header.first_call
            }
            None => true,
        };
        if !follows || self.broken {
            self.gaps += 1;
        }
        if !follows && !self.broken && !self.process.cut() {
            self.process.report(format!(
                "lacks records of thread {} after its call {}",
                header.tid, self.calls
            ));
        }
        (self.block, self.blocks) = (Some(block), rest);
        (self.at, self.calls, self.ticks) =
            (CallsHeader::BYTES, header.first_call, header.anchor.ticks);

        let mut bytes = Rc::try_unwrap(std::mem::take(&mut self.bytes)).unwrap_or_default();
        self.broken = match self.read(block, &mut bytes) {
            Ok(unchanged) => !unchanged,
            Err(cause) => {
                self.process
                    .report(format!("cannot be read at byte {}: {cause}", block.offset));
                true
            }
        };
        if !self.broken {
            self.bytes = Rc::new(bytes);
        }
        Some(())
    }

    /// Gives false if a running writer has meanwhile used the block's space again.
    fn read(&self, block: &Block, bytes: &mut Vec<u8>) -> std::io::Result<bool> {
        // No file stays open: a job can have more processes than a reader has descriptors.
        let file = open_plain(&self.process.folder.join(CALLS_FILE))?;
        bytes.resize(block.length, 0);
        file.read_exact_at(bytes, block.offset)?;
        // Only a thread's last block can still grow.
        if self.blocks.is_empty() {
            growing::settle(&file, bytes, block.offset)?;
        }
        let mut head = [0; CallsHeader::BYTES];
        growing::read_later(&file, &mut head, block.offset)?;
        Ok(
            match block::split_block_word(varint::little_endian(&head)) {
                Some((block::CALLS, size)) if CallsHeader::decode(&head) == block.header => {
                    bytes.truncate(size);
                    true
                }
                _ => false,
            },
        )
    }
}
