//! Finds copies to the host from allocations that nothing can have written.
//!
//! An allocation stays suspect only while its address has gone nowhere. A kernel could also find
//! the address in memory, so any launch clears it once the host has had a way to put it there.

use super::Kind;
use super::finding::Problem;
use crate::labels;
use cuda_api::schema::Shape;
use cuda_api::{Call, Role, Value};
use std::collections::BTreeMap;
use trace_model::{Allocation, Direction, Event, MemoryKind, Model, State};

#[derive(Default)]
pub(super) struct Unwritten {
    /// The end and id of each such allocation, by its start.
    suspects: BTreeMap<u64, (u64, u64)>,
    /// The addresses of the allocations up to this id may have reached device memory.
    told_up_to: u64,
    /// A launch has since followed for those up to this id.
    reached_up_to: u64,
    /// Whether the host has memory that kernels can read without a copy.
    shares_memory: bool,
}

impl Unwritten {
    pub fn made(&mut self, allocation: &Allocation) {
        use MemoryKind::*;
        match allocation.kind {
            Plain | Pitched | Async | Pooled => drop(
                self.suspects
                    .insert(allocation.address, (allocation.end(), allocation.id)),
            ),
            Global | Array | Graph => {}
            Managed | Pinned | Registered | Mapped | Ipc | External | Graphics => {
                self.shares_memory = true
            }
        }
    }

    /// A pointer just past an allocation reaches it too.
    fn clear(&mut self, address: u64) {
        for _ in 0..2 {
            match self.suspects.range(..=address).next_back() {
                Some((&start, &(end, _))) if address <= end => self.suspects.remove(&start),
                _ => return,
            };
        }
    }

    fn clear_in(&mut self, value: Value) {
        let Some(value) = value.resolved() else {
            return;
        };
        if let (Shape::Device(_) | Shape::Address | Shape::Unsigned(8), false) =
            (value.shape, value.is_list())
        {
            return self.clear(value.number().unwrap_or(0));
        }
        for inner in value.items().chain(value.fields().map(|(_, field)| field)) {
            self.clear_in(inner);
        }
    }

    pub fn add(
        &mut self,
        event: &Event,
        call: &Call,
        state: &State,
        model: &Model,
    ) -> Option<Problem> {
        if self.suspects.is_empty() || event.failed() {
            return None;
        }
        let concerns = event.concerns;
        if concerns.transfers {
            return self.transfers(event, call, state, model);
        }
        let mut is_whole = true;
        for launch in call.kernels() {
            // Packed structs need not align their pointers.
            for word in launch
                .bytes
                .windows(8)
                .filter_map(|word| word.first_chunk().copied())
                .map(u64::from_le_bytes)
            {
                if word.wrapping_sub(model.span().start)
                    <= model.span().end.wrapping_sub(model.span().start)
                {
                    self.clear(word);
                }
            }
            let layout = event
                .process
                .catalog
                .kernels
                .get(&launch.kernel)
                .and_then(|kernel| kernel.params.as_ref());
            is_whole &= layout.is_some_and(|params| {
                params
                    .iter()
                    .all(|param| param.range().end <= launch.bytes.len())
            });
        }
        if concerns.launches {
            let is_seen = is_whole && call.kernels().next().is_some();
            let is_open = !is_seen || self.shares_memory || event.process.cut();
            self.reached_up_to = if is_open {
                model.count()
            } else {
                self.told_up_to.max(self.reached_up_to)
            };
            return None;
        }
        match call.function.roles {
            [Role::Free(address), ..] => drop(self.suspects.remove(&call.word(*address))),
            [Role::Allocate(..) | Role::AllocateRows(..), ..] => {}
            _ => call.arguments().for_each(|(_, value)| self.clear_in(value)),
        }
        None
    }

    fn transfers(
        &mut self,
        event: &Event,
        call: &Call,
        state: &State,
        model: &Model,
    ) -> Option<Problem> {
        if trace_model::misses_transfers(call) {
            self.suspects.clear();
        }
        let mut problem = None;
        for transfer in trace_model::transfers(call).filter(|transfer| transfer.bytes() > 0) {
            if let Some((written, _)) = transfer
                .destination
                .address()
                .and_then(|address| model.find(address))
            {
                self.suspects.remove(&written.address);
            }
            match model.direction(&transfer) {
                Some(Direction::ToDevice) => self.told_up_to = model.count(),
                Some(Direction::ToHost) if !state.is_captured(event, call) => {
                    let read = transfer
                        .source
                        .and_then(|source| model.find(source.address()?));
                    let is_unwritten = |(read, _): &(&Allocation, u64)| {
                        read.id > self.reached_up_to
                            && self
                                .suspects
                                .get(&read.address)
                                .is_some_and(|suspect| suspect.1 == read.id)
                    };
                    if let Some((read, offset)) = read.filter(is_unwritten) {
                        let message = format!(
                            "{} bytes are copied to the host from offset {offset} of {}, which nothing has written",
                            transfer.bytes(),
                            labels::allocation(read)
                        );
                        problem = Some(Problem::about(Kind::UninitializedRead, message, read));
                    }
                }
                _ => {}
            }
        }
        problem
    }
}
