//! Joins one thread's records into whole calls, in the order in which they began.

use super::index::Block;
use super::records::{Record, Records, WholeBody};
use super::usual::python_stack;
use super::{Process, RawCall, What};
use crate::note::{self, Note};
use crate::polling::Loop;
use crate::python::StackId;
use crate::record::{
    self, CALL, CALL_DELTA, CONTINUED, NAME_ONLY, QUERY, REMARK, REPEAT, REPEAT_BEGUN, RETURN,
    RETURN_DELTA, SLOTS,
};
use crate::{limits, varint};

/// The bodies of a call and of its return.
#[derive(Clone, Default)]
struct Bodies {
    call: WholeBody,
    outcome: WholeBody,
    returned: bool,
    /// The block that it was remembered in, for a query's slot.
    block: u64,
    function: u16,
    /// Whether its return is that of a success.
    succeeded: bool,
}

impl Bodies {
    #[inline(always)]
    fn take_return(&mut self, records: &Records, record: &Record) {
        self.returned = records.whole_body(record, &mut self.outcome);
        self.succeeded = records.bytes_of(&self.outcome).first() == record::SUCCESS.first();
    }
}

/// Holds a thread's next call or note.
pub struct Thread<'a> {
    process: &'a Process,
    records: Records<'a>,
    /// The query slots, made when first needed, after one for all other calls.
    bodies: Vec<Bodies>,
    current: usize,
    tag: u8,
    thread: u32,
    tid: u32,
    pub number: u64,
    last_inner: u64,
    /// How many notes have followed that call. Unless it is 0, the thread is at the last of them.
    pub notes: u64,
    note: (note::Kind, [u64; note::WORDS]),
    /// When the call began, or for a repeated query the last time known.
    pub at_ns: u64,
    at_ticks: u64,
    end_ticks: u64,
    remarks: Vec<String>,
    attachment: Vec<u8>,
    stack: Option<u32>,
    python: StackId,
    /// Calls that an earlier look ahead found never to return, last first.
    never_return: Vec<u64>,
    /// Their returns may be among the calls that were dropped to keep the size.
    returns_were_dropped: bool,
    /// Its first calls are not in the blocks.
    starts_late: bool,
}

impl<'a> Thread<'a> {
    pub fn new(process: &'a Process, blocks: &'a [Block]) -> Self {
        Self {
            process,
            records: Records::new(process, blocks),
            bodies: vec![Bodies::default()],
            current: 0,
            tag: 0,
            thread: 0,
            tid: 0,
            number: 0,
            last_inner: 0,
            notes: 0,
            note: (note::Kind(0), [0; note::WORDS]),
            at_ns: 0,
            at_ticks: u64::MAX,
            end_ticks: 0,
            remarks: Vec::new(),
            attachment: Vec::new(),
            stack: None,
            python: StackId::NONE,
            never_return: Vec::new(),
            returns_were_dropped: false,
            starts_late: blocks.first().is_some_and(|one| one.header.first_call > 0),
        }
    }

    /// Moves to the next call or note, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<()> {
        self.remarks.clear();
        self.attachment.clear();
        (self.stack, self.python) = (None, StackId::NONE);
        loop {
            let record = self.records.next()?;
            if !record.begins_call() {
                if record.tag == record::NOTE && self.stop_at_note(&record).is_some() {
                    return Some(());
                }
                continue;
            }
            let block = self.records.block?;
            (self.thread, self.tid) = (block.header.thread, block.header.tid);
            (self.tag, self.number, self.notes) = (record.tag, self.records.calls, 0);
            self.last_inner = self.number;
            self.current = match record.tag {
                QUERY.. => 1 + usize::from(record.tag) % SLOTS,
                _ => 0,
            };
            if self.current >= self.bodies.len() {
                self.bodies.resize(1 + SLOTS, Bodies::default());
            }
            let bodies = &mut self.bodies[self.current];
            let whole = if record.tag >= REPEAT_BEGUN {
                bodies.block == block.offset && bodies.returned
            } else {
                bodies.block = block.offset;
                self.records.whole_body(&record, &mut bodies.call)
                    && (record.tag == NAME_ONLY
                        || record::function_id(self.records.bytes_of(&bodies.call))
                            .map(|function| bodies.function = function)
                            .is_some())
            };
            if !whole {
                self.records.give_up_block();
                continue;
            }
            let mut ticks = self.records.ticks;
            if record.tag != NAME_ONLY && record.tag < REPEAT {
                self.find_return();
                // Half of a dropped call would pass for one that hung.
                if self.returns_were_dropped && !self.bodies[self.current].returned {
                    self.remarks.clear();
                    self.attachment.clear();
                    (self.stack, self.python) = (None, StackId::NONE);
                    continue;
                }
                if record.tag >= REPEAT_BEGUN {
                    ticks = self.records.ticks;
                }
            }
            self.move_to(ticks);
            return Some(());
        }
    }

    /// See [`super::Streak::usual_call`].
    #[inline(always)]
    pub fn usual_call(&mut self, process: usize, until_ns: u64) -> Option<RawCall<'_>> {
        let follows_gap = self.starts_late || self.records.gaps > 0;
        let (number, mut at_ns) = (self.records.calls.wrapping_add(1), 0);
        let body = &mut self.bodies[0].call;
        let (usual, call) = self.records.take_usual(body, |usual| {
            at_ns = self.process.wall_ns(usual.began);
            at_ns <= until_ns && !self.process.meta.from_log
        })?;
        (self.at_ticks, self.at_ns) = (usual.began, at_ns);
        Some(RawCall {
            process,
            thread: self.thread,
            tid: self.tid,
            number,
            last_inner: number,
            at_ns,
            timed: true,
            duration_ns: Some(self.process.wall_ns(usual.ended).saturating_sub(at_ns)),
            what: What::Known {
                call,
                outcome: Some(record::SUCCESS),
            },
            slot: None,
            repeat: false,
            follows_gap,
            remarks: &[],
            attachment: &[],
            stack: None,
            python: usual.python,
        })
    }

    #[inline(always)]
    fn move_to(&mut self, ticks: u64) {
        if ticks != self.at_ticks {
            (self.at_ticks, self.at_ns) = (ticks, self.process.wall_ns(ticks));
        }
    }

    fn stop_at_note(&mut self, record: &Record) -> Option<()> {
        let header = &self.records.block?.header;
        self.note = note::decode(self.records.body(record))?;
        (self.thread, self.tid) = (header.thread, header.tid);
        // Repeats and usual calls may have been passed over since the last stop.
        if self.number != self.records.calls {
            (self.number, self.notes) = (self.records.calls, 0);
        }
        self.notes += 1;
        self.move_to(self.records.ticks);
        Some(())
    }

    /// The note that [`Self::advance`] moved to.
    #[inline(always)]
    pub fn note(&self, process: usize) -> Note {
        Note {
            process,
            thread: self.thread,
            tid: self.tid,
            call: self.number,
            index: self.notes,
            at_ns: self.at_ns,
            kind: self.note.0,
            words: self.note.1,
        }
    }

    /// See [`super::Streak::take_repeats`].
    #[inline(always)]
    pub fn take_repeats(&mut self, mut take: impl FnMut(u16) -> bool) {
        let block = self.records.block.map(|block| block.offset);
        self.records.take_repeats(|tag| {
            let slot = self.bodies.get(1 + usize::from(tag) % SLOTS);
            slot.is_some_and(|slot| {
                Some(slot.block) == block && slot.returned && slot.succeeded && take(slot.function)
            })
        });
    }

    /// See [`super::Streak::has_repeats_ahead`].
    #[inline(always)]
    pub fn has_repeats_ahead(&self) -> bool {
        self.records.is_at_repeat()
    }

    /// See [`super::Streak::loop_ahead`].
    #[inline(always)]
    pub fn loop_ahead(&self) -> Option<Loop> {
        self.records.loop_ahead()
    }

    /// See [`super::Streak::poll`].
    pub fn poll(&self, process: usize, index: u8) -> Option<(RawCall<'_>, u64)> {
        let ahead = self.loop_ahead()?;
        let rounds = ahead
            .count
            .checked_sub(index.into())?
            .div_ceil(ahead.round.into());
        let tag = (rounds > 0).then(|| self.records.poll_tag(ahead, index.into()))?;
        let slot = self.bodies.get(1 + usize::from(tag) % SLOTS)?;
        let is_whole = tag >= REPEAT && slot.block == self.records.block?.offset && slot.returned;
        let number = self.records.calls.wrapping_add(1 + u64::from(index));
        let call = RawCall {
            number,
            last_inner: number,
            timed: false,
            duration_ns: None,
            what: What::Known {
                call: self.records.bytes_of(&slot.call),
                outcome: Some(self.records.bytes_of(&slot.outcome)),
            },
            slot: Some(tag % SLOTS as u8),
            repeat: true,
            remarks: &[],
            attachment: &[],
            stack: None,
            python: StackId::NONE,
            ..self.call(process)
        };
        is_whole.then_some((call, rounds.into()))
    }

    /// Passes over up to so many calls of the loop that comes next, if one does.
    pub fn skip_polls(&mut self, most: u64) {
        self.records.skip_polls(most);
    }

    #[inline(always)]
    fn find_return(&mut self) {
        if self.records.peek() == record::PYTHON
            && let Some(record) = self.records.next_in_block()
        {
            self.python = python_stack(self.records.body(&record));
        }
        let bodies = &mut self.bodies[self.current];
        bodies.returned = false;
        if !matches!(self.records.peek(), RETURN | RETURN_DELTA) {
            self.look_ahead();
        } else if let Some(record) = self.records.next_in_block() {
            bodies.take_return(&self.records, &record);
            self.end_ticks = self.records.ticks;
            if !bodies.returned {
                self.records.give_up_block();
            }
        }
    }

    /// Finds the return past remarks, the end of a block, and the calls that a library or a callback made.
    #[cold]
    fn look_ahead(&mut self) {
        self.last_inner = u64::MAX;
        if self.never_return.last() == Some(&self.number) {
            self.never_return.pop();
            return;
        }
        let mut ahead = self.records.clone();
        let (mut inner, mut goes_on) = (Vec::new(), false);
        while let Some(record) = ahead.next() {
            if ahead.gaps != self.records.gaps || inner.len() > limits::NESTING {
                goes_on = ahead.gaps != self.records.gaps;
                break;
            }
            goes_on = record.tag == CONTINUED;
            match record.tag {
                CALL | CALL_DELTA | QUERY..REPEAT => inner.push(ahead.calls),
                REMARK if inner.is_empty() => {
                    self.remarks
                        .push(String::from_utf8_lossy(ahead.body(&record)).into_owned());
                }
                record::ATTACHMENT if inner.is_empty() => {
                    self.attachment.extend_from_slice(ahead.body(&record));
                }
                record::STACK if inner.is_empty() => {
                    self.stack = varint::take(&mut ahead.body(&record)).map(|id| id as u32);
                }
                record::PYTHON if inner.is_empty() => {
                    self.python = python_stack(ahead.body(&record))
                }
                RETURN | RETURN_DELTA if inner.pop().is_none() => {
                    let bodies = &mut self.bodies[self.current];
                    bodies.take_return(&ahead, &record);
                    ahead.detach(&mut bodies.outcome);
                    (self.end_ticks, self.last_inner) = (ahead.ticks, ahead.calls);
                    if !bodies.returned {
                        ahead.give_up_block();
                    }
                    return;
                }
                _ => ahead.skip_polls(u64::MAX),
            }
        }
        self.returns_were_dropped = goes_on && self.process.cut();
        inner.reverse();
        self.never_return = inner;
    }

    /// The call that [`Self::advance`] moved to.
    #[inline(always)]
    pub fn call(&self, process: usize) -> RawCall<'_> {
        let bodies = &self.bodies[self.current];
        let timed = self.tag < REPEAT_BEGUN && !self.process.meta.from_log;
        let returned = bodies.returned && self.tag != NAME_ONLY;
        let call = self.records.bytes_of(&bodies.call);
        RawCall {
            process,
            thread: self.thread,
            tid: self.tid,
            number: self.number,
            last_inner: self.last_inner,
            at_ns: self.at_ns,
            timed,
            duration_ns: (timed && returned).then(|| {
                self.process
                    .wall_ns(self.end_ticks)
                    .saturating_sub(self.at_ns)
            }),
            what: match self.tag {
                NAME_ONLY => What::NameOnly { name: call },
                _ => What::Known {
                    call,
                    outcome: returned.then(|| self.records.bytes_of(&bodies.outcome)),
                },
            },
            slot: (self.current > 0).then_some(self.tag % SLOTS as u8),
            repeat: self.tag >= REPEAT,
            follows_gap: self.starts_late || self.records.gaps > 0,
            remarks: &self.remarks,
            attachment: &self.attachment,
            stack: self.stack,
            python: self.python,
        }
    }
}
