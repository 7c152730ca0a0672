//! The allocations of one process, by address.

use crate::blocks::Blocks;
use crate::contexts::Contexts;
use crate::holders::Holders;
use crate::indexes::Indexes;
use crate::limits::{ENDED, PENDING};
use crate::physical::PhysicalMemory;
use crate::usage::{Change, Usage};
use crate::{Allocation, Cause, End, MemoryKind, Site};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// What a process has allocated. [`Self::apply`] keeps it up to date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {
    pub(crate) count: u64,
    pub(crate) live: BTreeMap<u64, Allocation>,
    /// By handle.
    pub(crate) arrays: BTreeMap<u64, Allocation>,
    /// Those whose addresses have not been given out again.
    pub(crate) ended: BTreeMap<u64, Allocation>,
    /// Those whose calls have not returned yet, the first to return last.
    pub(crate) pending: Vec<Allocation>,
    /// The host address of each allocation that the device sees elsewhere, by that other address.
    pub(crate) aliases: BTreeMap<u64, u64>,
    /// The end of each reserved range, by its start.
    pub(crate) reserved: BTreeMap<u64, u64>,
    /// The library of each module that came from one.
    pub(crate) libraries: BTreeMap<u64, u64>,
    /// The kind of each pool whose memory is not a device's own.
    pub(crate) pools: BTreeMap<u64, MemoryKind>,
    #[serde(rename = "blocks")]
    pub(crate) physical: PhysicalMemory,
    pub(crate) contexts: Contexts,
    pub(crate) captures: u32,
    pub(crate) runtime: bool,
    /// Holds every address that was ever allocated.
    pub(crate) span: Range<u64>,
    /// Holds every address that a graph ever allocated.
    pub(crate) graph_span: Range<u64>,
    pub(crate) ends: u64,
    pub(crate) device: Usage,
    pub(crate) host: Usage,
    #[serde(skip)]
    pub(crate) indexes: Indexes,
    #[serde(skip)]
    pub(crate) blocks: Blocks,
    #[serde(skip)]
    pub(crate) holders: Holders,
    /// The id of the Python stack of the call being applied, or 0.
    #[serde(skip)]
    pub(crate) stack: u32,
    /// The contexts that ended in the last call.
    #[serde(skip)]
    pub(crate) ended_contexts: Vec<u64>,
    #[serde(skip)]
    pub(crate) lost_with_context: Vec<Allocation>,
}

#[inline]
pub(crate) fn widen(span: &mut Range<u64>, by: Range<u64>) {
    *span = match span.is_empty() {
        true => by,
        false => span.start.min(by.start)..span.end.max(by.end),
    };
}

fn holder(map: &BTreeMap<u64, Allocation>, address: u64) -> Option<(&Allocation, u64)> {
    let (start, allocation) = map.range(..=address).next_back()?;
    (address < allocation.likely_end()).then_some((allocation, address - start))
}

/// Takes out one allocation that shares an address with the range.
fn take_overlap(map: &mut BTreeMap<u64, Allocation>, range: &Range<u64>) -> Option<Allocation> {
    let (&start, allocation) = map.range(..range.end).next_back()?;
    (allocation.end() > range.start).then(|| map.remove(&start))?
}

impl Model {
    /// The live allocation that holds an address, and the address's offset in it.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(&Allocation, u64)> {
        if !self.span.contains(&address) {
            return None;
        }
        holder(&self.live, address).or_else(|| {
            let (alias, host) = self.aliases.range(..=address).next_back()?;
            let allocation = self.live.get(host)?;
            Some((allocation, address - alias)).filter(|found| Some(found.1) < allocation.size)
        })
    }

    /// The ended allocation that last held an address, if none has held it since.
    #[inline]
    pub fn find_ended(&self, address: u64) -> Option<(&Allocation, u64)> {
        self.span
            .contains(&address)
            .then(|| holder(&self.ended, address))?
    }

    /// The live array with this handle.
    pub fn array(&self, handle: u64) -> Option<&Allocation> {
        self.arrays.get(&handle)
    }

    /// The live allocations: those with addresses in their order, then arrays.
    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.live.values().chain(self.arrays.values())
    }

    /// The allocations that ended with their context in the last call that was applied.
    pub fn lost_with_context(&self) -> &[Allocation] {
        &self.lost_with_context
    }

    /// How many bytes from an address on are allocated. Mappings side by side count as one.
    pub fn room(&self, address: u64) -> Option<u64> {
        let (first, offset) = self.find(address)?;
        if first.kind != MemoryKind::Mapped {
            return first.size?.checked_sub(offset);
        }
        Some(self.indexes.run(address)?.end - address)
    }

    /// Grows whenever an address comes to mean something else.
    pub(crate) fn revision(&self) -> u64 {
        self.indexes.revision()
    }

    /// Where allocations began, grew or ended after a revision, unless that is too long ago.
    pub(crate) fn changed_since(
        &self,
        revision: u64,
    ) -> Option<impl ExactSizeIterator<Item = Range<u64>>> {
        self.indexes.changed_since(revision)
    }

    /// Whether a graph may own an address. Its allocations come and go without a call.
    pub fn graph_may_hold(&self, address: u64) -> bool {
        (self.graph_span.start..=self.graph_span.end).contains(&address)
            && !self.graph_span.is_empty()
    }

    /// Whether an address is reserved for mappings, or may lie in an allocation of unknown size.
    pub fn may_hold(&self, address: u64) -> bool {
        let reserved = self.reserved.range(..=address).next_back();
        let below = self.live.range(..=address).next_back();
        reserved.is_some_and(|(_, end)| address <= *end)
            || below.is_some_and(|(_, allocation)| allocation.size.is_none())
    }

    /// The smallest range around every address that was ever allocated.
    pub fn span(&self) -> Range<u64> {
        self.span.clone()
    }

    /// The context that is current on a thread, or 0.
    #[inline]
    pub fn context(&self, tid: u32) -> u64 {
        self.contexts.current(tid)
    }

    /// A device's primary context, if it was seen.
    pub fn primary_context(&self, device: u32) -> Option<u64> {
        self.contexts.primary(device)
    }

    /// Whether the process asked for a private table. It can then do things that are not seen.
    pub fn uses_runtime(&self) -> bool {
        self.runtime
    }

    /// How many allocations were made.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many have ended.
    pub fn ends(&self) -> u64 {
        self.ends
    }

    /// The device memory that the process owns.
    pub fn device_usage(&self) -> Usage {
        self.device
    }

    /// Its pinned and registered host memory.
    pub fn host_usage(&self) -> Usage {
        self.host
    }

    /// Lets the allocations take effect whose calls had returned by `now`.
    #[inline]
    pub fn advance(&mut self, now: u64) {
        while let Some(allocation) = self.pending.pop_if(|next| next.ready <= now) {
            self.insert(allocation);
        }
    }

    /// What a call's allocation is, by the kind that its function makes and the pool that it names.
    #[inline]
    pub(crate) fn next_allocation(
        &self,
        kind: MemoryKind,
        (address, size): (u64, Option<u64>),
        pool: Option<u64>,
        (made, ready): (Site, u64),
    ) -> Allocation {
        use MemoryKind::*;
        let of_pool = pool.and_then(|pool| self.pools.get(&pool).copied());
        let context = match kind {
            Async | Pooled | Mapped | Graph => 0,
            _ => self.contexts.owner(self.context(made.tid)),
        };
        let kind = match kind {
            // Other streams may have joined the capture, so any capture counts.
            Async | Pooled if self.captures > 0 => Graph,
            kind => of_pool.unwrap_or(kind),
        };
        let mut new = Allocation::new(self.count.wrapping_add(1), kind, address, made, ready);
        (new.size, new.context, new.stack) = (size, context, self.stack);
        new.on_host = kind == Graph && of_pool == Some(Pinned);
        new
    }

    /// Holds an allocation back until its call returns.
    pub(crate) fn announce(&mut self, allocation: Allocation) {
        if let Some(first) = self
            .pending
            .last()
            .filter(|_| self.pending.len() >= PENDING)
        {
            self.advance(first.ready);
        }
        let place = self
            .pending
            .partition_point(|other| other.ready > allocation.ready);
        self.pending.insert(place, allocation);
    }

    pub(crate) fn insert(&mut self, allocation: Allocation) {
        let replaced = End {
            cause: Cause::Replaced,
            site: allocation.made,
        };
        if allocation.kind == MemoryKind::Array {
            if let Some(old) = self.arrays.remove(&allocation.address) {
                self.retire(old, replaced);
            }
            self.account(&allocation, u64::saturating_add);
            self.holders.hold(&allocation, u64::saturating_add);
            self.indexes.add(&allocation);
            self.arrays.insert(allocation.address, allocation);
            return;
        }
        let range = allocation.address..allocation.end();
        while let Some(old) = take_overlap(&mut self.live, &range) {
            self.retire(old, replaced);
        }
        self.forget_ended(allocation.address..allocation.likely_end());
        if allocation.kind == MemoryKind::Graph {
            widen(&mut self.graph_span, range);
        }
        self.account(&allocation, u64::saturating_add);
        self.holders.hold(&allocation, u64::saturating_add);
        self.indexes.add(&allocation);
        self.live.insert(allocation.address, allocation);
    }

    /// Notes that a range is in use again.
    pub(crate) fn forget_ended(&mut self, range: Range<u64>) {
        while take_overlap(&mut self.ended, &range).is_some() {}
        self.indexes.note_change(range.clone());
        widen(&mut self.span, range);
    }

    /// Takes an allocation that has left the live ones.
    pub(crate) fn retire(&mut self, mut allocation: Allocation, end: End) {
        self.account(&allocation, u64::saturating_sub);
        self.settle_peak();
        self.holders.hold(&allocation, u64::saturating_sub);
        if allocation.is_divided() {
            self.drop_blocks(allocation.address..allocation.end());
        }
        self.unmap_physical(allocation.physical);
        self.indexes.remove(&allocation);
        self.ends = self.ends.wrapping_add(1);
        allocation
            .alias
            .and_then(|alias| self.aliases.remove(&alias));
        allocation.ended = Some(end);
        if end.cause == Cause::Context {
            self.lost_with_context.push(allocation.clone());
        }
        if allocation.kind != MemoryKind::Array && end.cause != Cause::Replaced {
            if self.ended.len() >= ENDED {
                self.keep_last_ended(ENDED / 2);
            }
            self.ended.insert(allocation.address, allocation);
        }
    }

    pub(crate) fn keep_last_ended(&mut self, count: usize) {
        let age =
            |allocation: &Allocation| (allocation.ended.map(|end| end.site.at), allocation.id);
        let mut ages: Vec<_> = self.ended.values().map(age).collect();
        if let Some(last) = ages.len().checked_sub(count + 1) {
            let newest_dropped = *ages.select_nth_unstable(last).1;
            self.ended
                .retain(|_, allocation| age(allocation) > newest_dropped);
        }
    }

    /// A mapping of known physical memory is left out, since that counts.
    #[inline]
    pub(crate) fn account(&mut self, allocation: &Allocation, change: Change) {
        let counts = allocation.is_owned() && allocation.physical == 0 && !allocation.borrowed;
        if let Some(size) = allocation.size.filter(|_| counts) {
            self.usage(allocation.is_host()).change(change, size);
        }
    }

    #[inline]
    pub(crate) fn usage(&mut self, on_host: bool) -> &mut Usage {
        match on_host {
            true => &mut self.host,
            false => &mut self.device,
        }
    }
}
