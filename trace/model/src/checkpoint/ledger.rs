//! The recorder's account of allocations, from which it writes checkpoints.
//!
//! The frequent calls only add a row to a table or strike one out. Every other call goes to a
//! [`Model`], and is kept for the reader to apply again. So a frame costs as much as has changed
//! since the last one, and an allocation that came and went between two costs nothing.

use super::block_rows::BlockRows;
use super::frame::{Frame, Head, Totals, put_number, put_section, table};
use super::places::{Places, slot};
use super::row::{KINDS, Row, ended_words};
use crate::effects::pool_argument;
use crate::limits::ENDED_IN_CHECKPOINT;
use crate::model::widen;
use crate::{BlockChange, BlockSource, Stamp};
use crate::{Cause, End, MemoryKind, Model, Moment, NodeWork, Site, node_work};
use cuda_api::schema::Shape;
use cuda_api::{Argument, Call, Function, Role};
use cuda_types::CU_MEMHOSTALLOC_WRITECOMBINED;
use foldhash::HashMap;
use std::borrow::Cow;
use trace_format::record::{Body, PieceKind, SUCCESS, Spot};
use trace_format::varint;

/// About the size of a stored row.
const ROW_BYTES: usize = 10;
/// A file may always hold this many bytes that a whole frame would not need.
const SPARE_BYTES: usize = 16 << 10;
/// With more bytes of calls or more ended rows than this, the next frame is a whole one.
const UNSAVED: usize = 1 << 22;

/// What a frequent call does. Its inputs are its words, and only the first can lead to an output.
#[derive(Clone, Copy, Debug)]
pub enum Usual {
    /// Allocates as many bytes as its second word says, from the pool in this argument.
    Allocate(MemoryKind, Option<Argument>),
    /// Frees its first word.
    Free,
    /// Makes its first word the current context.
    SetContext,
    /// Pushes it.
    PushContext,
    /// Pops the current context.
    PopContext,
}

impl Usual {
    /// What a function does, if it is one of these.
    pub fn of(function: &Function) -> Option<Self> {
        let gives_word = matches!(
            function.parameters.first()?.shape,
            Shape::Pointer(pointer) if pointer.item.size() == 8
        );
        if function.inputs != 0 || function.outputs != u32::from(gives_word) {
            return None;
        }
        Some(match *function.roles.first()? {
            Role::Allocate(kind, Argument(0), Argument(1))
                if gives_word && KINDS.contains(&kind) =>
            {
                Self::Allocate(kind, pool_argument(function))
            }
            Role::Free(Argument(0)) => Self::Free,
            Role::SetContext(Argument(0)) => Self::SetContext,
            Role::PushContext(Argument(0)) => Self::PushContext,
            Role::PopContext => Self::PopContext,
            _ => return None,
        })
    }
}

/// The allocations of a running process, and what of them is not yet in a frame.
#[derive(Default)]
pub struct Ledger {
    /// All but the rows. Its totals include them.
    rest: Model,
    /// In the order of their ids.
    rows: Vec<Row>,
    /// The index of each live row, by its address.
    places: Places,
    /// For each context, an id that none of its rows precedes.
    first_ids: HashMap<u64, u64>,
    /// A context that is among those.
    last_context: u64,
    /// A few rows that have ended, each in a slot that its address chooses.
    ended: Vec<Option<(Row, End)>>,
    blocks: BlockRows,
    /// Whether there is a frame that the changes build on.
    has_base: bool,
    /// How many rows were there at the last frame.
    saved: usize,
    /// The ids of those that have ended since.
    removed: Vec<u64>,
    /// The calls that `rest` has taken since.
    calls: Vec<u8>,
    stacks_changed: bool,
    /// The bytes of the frames since the last whole one: those that the next would need, and all.
    needed_bytes: usize,
    written_bytes: usize,
    /// The heap had no room for a row.
    is_incomplete: bool,
}

impl Ledger {
    /// Takes any call that [`Model::affects`], with the bodies of its two records.
    pub fn apply(&mut self, call: &Call, records: [&[u8]; 2], moment: Moment) {
        // Frames follow the recorded calls, and a filter may leave none.
        if self.calls.len().max(self.rows.len() - self.places.count())
            > UNSAVED.max(self.places.count())
        {
            self.start_again();
        }
        let function = call.function;
        if call.succeeded()
            && let Some(usual) = Usual::of(function)
        {
            let words: Vec<_> = (0..function.parameters.len())
                .map(|index| call.word(Argument(index)))
                .collect();
            let output = call.value(Argument(0)).and_then(|output| output.number());
            return self.apply_usual(usual, function, &words, output.unwrap_or(0), moment);
        }
        if call.succeeded()
            && let Some(NodeWork::Free(address)) = node_work(call)
        {
            self.free(address, site(function, moment));
        }
        self.apply_to_rest(call, records, moment);
    }

    /// Takes a frequent call that succeeded, without its records.
    #[inline]
    pub fn apply_usual(
        &mut self,
        usual: Usual,
        function: &Function,
        words: &[u64],
        output: u64,
        moment: Moment,
    ) {
        let (site, contexts) = (site(function, moment), &mut self.rest.contexts);
        match usual {
            Usual::Allocate(kind, pool) => {
                // The device sees write-combined memory at another address.
                let is_aliased = kind == MemoryKind::Pinned
                    && (words.get(2))
                        .is_some_and(|flags| *flags as u32 & CU_MEMHOSTALLOC_WRITECOMBINED != 0);
                let (place, pool) = ((output, Some(words[1])), pool.map(|pool| words[pool.0]));
                let new = self
                    .rest
                    .next_allocation(kind, place, pool, (site, moment.end));
                return match Row::of(&new).filter(|_| !is_aliased) {
                    Some(row) => self.add(row),
                    None => self.rebuild_call(function, words, Some(output), moment),
                };
            }
            Usual::Free => {
                if !self.free(words[0], site) && self.rest.live.contains_key(&words[0]) {
                    self.rebuild_call(function, words, None, moment);
                }
                return;
            }
            Usual::SetContext if contexts.current(moment.tid) == words[0] => return,
            Usual::SetContext => contexts.set(moment.tid, words[0]),
            Usual::PushContext => contexts.push(moment.tid, words[0]),
            Usual::PopContext => contexts.pop(moment.tid),
        }
        self.stacks_changed = true;
    }

    /// Takes in what an allocator did, like [`Model::change_blocks`].
    #[inline]
    pub fn change_blocks(&mut self, change: BlockChange, stack: u32, stamp: Stamp) {
        if let BlockChange::Made {
            address,
            source: BlockSource::PyTorch,
            ..
        } = change
            && let Some(row) = self.rows.last_mut().filter(|row| row.address == address)
        {
            row.mark_as_segment();
        }
        let applied = self.blocks.apply(change, (stack, stamp), &mut self.rest);
        self.is_incomplete |= applied.is_none();
    }

    #[cold]
    fn rebuild_call(
        &mut self,
        function: &Function,
        words: &[u64],
        output: Option<u64>,
        moment: Moment,
    ) {
        let (mut inputs, mut outputs) = (Body::default(), Body::default());
        inputs.start_call(function.id, words, function.outputs);
        let outcome = output.map_or(SUCCESS, |output| {
            outputs.start_return(0);
            let (_, room) = outputs.piece(PieceKind::Memory, Spot::argument(0), 8);
            room.copy_from_slice(&output.to_le_bytes());
            outputs.bytes()
        });
        if let Some(call) = Call::decode(inputs.bytes(), Some(outcome)) {
            self.apply_to_rest(&call, [inputs.bytes(), outcome], moment);
        }
    }

    fn apply_to_rest(&mut self, call: &Call, records: [&[u8]; 2], moment: Moment) {
        let most_bytes = records[0].len() + records[1].len() + 7 * varint::MAX_BYTES;
        self.has_base = self.has_base && self.calls.try_reserve(most_bytes).is_ok();
        if self.has_base {
            let Moment { tid, start, end } = moment;
            for number in [
                tid.into(),
                start,
                end,
                self.rest.context(tid),
                self.rest.count,
            ] {
                put_number(&mut self.calls, number);
            }
            for record in records {
                put_section(&mut self.calls, record);
            }
        }
        self.stacks_changed = true;
        self.rest.apply(call, moment);
        for context in std::mem::take(&mut self.rest.ended_contexts) {
            self.end_context(context, site(call.function, moment));
        }
    }

    #[inline]
    fn add(&mut self, row: Row) {
        if row.address == 0 || row.size == 0 {
            return;
        }
        if self.rows.try_reserve(1).is_err() || self.places.try_reserve().is_err() {
            self.is_incomplete = true;
            return;
        }
        // The address is given out again, so its allocation has ended or is being freed.
        if let Some(old) = self.places.insert(row.address, self.rows.len()) {
            self.strike_out(old);
        }
        if row.context != self.last_context {
            self.first_ids.entry(row.context).or_insert(row.id);
            self.last_context = row.context;
        }
        self.rows.push(row);
        let rest = &mut self.rest;
        rest.count = row.id;
        rest.usage(row.is_host())
            .change(u64::saturating_add, row.size);
        widen(
            &mut rest.span,
            row.address..row.address.saturating_add(row.size),
        );
    }

    /// Says whether a row starts at the address.
    #[inline]
    fn free(&mut self, address: u64, site: Site) -> bool {
        let Some(index) = self.places.remove(address) else {
            return false;
        };
        if self.rows[index].ready > site.at {
            // Another thread has had the address since this call began.
            self.places.insert(address, index);
            return true;
        }
        let cause = Cause::Freed;
        self.end(index, End { cause, site });
        if index + 1 == self.rows.len() && index >= self.saved {
            self.rows.pop();
        }
        true
    }

    fn end_context(&mut self, context: u64, site: Site) {
        let Some(first) = self.first_ids.remove(&context) else {
            return;
        };
        self.last_context = 0;
        for index in self.rows.partition_point(|row| row.id < first)..self.rows.len() {
            let row = self.rows[index];
            if row.context != context || row.size == 0 {
                continue;
            }
            if row.ready > site.at {
                self.first_ids.entry(context).or_insert(row.id);
                continue;
            }
            self.places.remove(row.address);
            let cause = Cause::Context;
            self.end(index, End { cause, site });
        }
    }

    #[inline]
    fn end(&mut self, index: usize, end: End) {
        let row = self.rows[index];
        self.ended.resize(ENDED_IN_CHECKPOINT, None);
        self.ended[slot(row.address, ENDED_IN_CHECKPOINT)] = Some((row, end));
        self.strike_out(index);
    }

    #[inline]
    fn strike_out(&mut self, index: usize) {
        let (row, rest) = (&mut self.rows[index], &mut self.rest);
        let size = std::mem::take(&mut row.size);
        rest.usage(row.is_host()).change(u64::saturating_sub, size);
        rest.ends = rest.ends.wrapping_add(1);
        if index < self.saved {
            match self.removed.try_reserve(1) {
                Ok(()) => self.removed.push(row.id),
                Err(_) => self.has_base = false,
            }
        }
    }

    /// Closes the gaps among the rows from `first` on.
    fn compact(&mut self, first: usize) {
        let mut kept = first;
        for index in first..self.rows.len() {
            let row = self.rows[index];
            if row.size != 0 {
                if kept != index {
                    self.rows[kept] = row;
                    self.places.relocate(row.address, kept);
                }
                kept += 1;
            }
        }
        self.rows.truncate(kept);
    }

    /// Forgets the frames so far, as when one could not be stored. The next must be whole.
    pub fn start_again(&mut self) {
        self.compact(0);
        self.calls.clear();
        self.removed.clear();
        (
            self.has_base,
            self.saved,
            self.needed_bytes,
            self.written_bytes,
        ) = (false, 0, 0, 0);
    }

    /// Whether the frames since the last whole one take twice as much space as a new one.
    pub fn is_wasteful(&self) -> bool {
        self.written_bytes > 2 * self.needed_bytes + SPARE_BYTES
    }

    /// About the most memory that making and compressing a frame takes.
    pub fn frame_bytes(&self) -> usize {
        let others = self.rest.live.len() + self.rest.arrays.len();
        let rows = self.rows.len() + 4 * self.blocks.count();
        8 * ROW_BYTES * rows + 2048 * others + 4 * self.calls.len() + (1 << 20)
    }

    /// What changed since the last frame, if there is one.
    pub fn changes(&mut self, ticks: u64) -> Option<Frame> {
        self.has_base.then(|| self.frame(ticks))?
    }

    /// A frame that needs no earlier one. Gives nothing if allocations were missed.
    pub fn whole(&mut self, ticks: u64) -> Option<Frame> {
        self.start_again();
        self.rest.keep_last_ended(ENDED_IN_CHECKPOINT);
        self.frame(ticks)
    }

    fn frame(&mut self, ticks: u64) -> Option<Frame> {
        (!self.is_incomplete).then_some(())?;
        self.compact(self.saved);
        let has_stacks = std::mem::take(&mut self.stacks_changed) && self.has_base;
        let head = serde_json::to_vec(&Head {
            ticks,
            totals: Totals::of(&self.rest),
            blocks: Cow::Borrowed(&self.rest.blocks.totals),
            stacks: has_stacks.then(|| self.rest.contexts.stacks()),
            model: (!self.has_base).then_some(Cow::Borrowed(&self.rest)),
        })
        .ok()?;
        let added = table(self.rows[self.saved..].iter().map(Row::words));
        let removed = table(self.removed.iter().map(|id| [*id]));
        let ended = table(self.ended.iter().flatten().map(ended_words));
        let gone = self.removed.len() + self.blocks.removed_count();
        let blocks = self.blocks.tables(!self.has_base);
        let mut bytes = Vec::new();
        let sections = [&head, &self.calls, &added, &removed, &ended];
        for section in sections.into_iter().chain(&blocks) {
            put_section(&mut bytes, section);
        }
        let needed = if self.has_base {
            added.len() + blocks[0].len()
        } else {
            bytes.len()
        };
        self.needed_bytes = (self.needed_bytes + needed).saturating_sub(ROW_BYTES * gone);
        self.written_bytes += bytes.len();
        (self.has_base, self.saved) = (true, self.rows.len());
        self.calls.clear();
        self.removed.clear();
        Some(Frame(bytes))
    }
}

#[inline]
fn site(function: &Function, moment: Moment) -> Site {
    Site {
        function: function.id,
        tid: moment.tid,
        at: moment.start,
    }
}
