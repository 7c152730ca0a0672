//! The blocks into which a caching allocator cuts the driver's allocations. A tensor lies in one.

use crate::allocation::Division;
use crate::block_map::{BlockMap, cut};
use crate::{BlockChange, BlockSource, MemoryKind, Model, NodeBlock, Usage};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// On which thread and when an allocator did something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The thread's id in the operating system.
    pub tid: u32,
    /// The time, on the clock of the model's calls.
    pub at: u64,
}

/// Memory that an allocator gave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Counts a process's blocks from 1.
    pub id: u64,
    /// Its first byte.
    pub address: u64,
    /// Its size, as the allocator rounded it.
    pub size: u64,
    /// The id of the Python stack that asked for it, or 0.
    pub stack: u32,
    /// Who told of it.
    pub source: BlockSource,
    /// Its start.
    pub made: Stamp,
    /// Its end, if it has had one.
    pub freed: Option<Stamp>,
    /// Whether it lies in the host's memory.
    pub on_host: bool,
}

impl Block {
    /// The address after its last byte.
    #[inline]
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

/// What a checkpoint holds of the blocks, besides their rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockTotals {
    pub count: u64,
    /// The end of each run of blocks that were made during a capture, by its start. A graph uses
    /// these at each launch, whatever the allocator has said of them since.
    pub graph_pools: BTreeMap<u64, u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blocks {
    pub totals: BlockTotals,
    pub map: BlockMap,
    usage: Usage,
    /// By kernel and pointer.
    pub of_nodes: BTreeMap<(u32, u64), NodeBlock>,
}

impl BlockTotals {
    /// Counts a new block, and gives its id.
    #[inline]
    pub fn add(&mut self, range: Range<u64>, is_capturing: bool) -> u64 {
        if is_capturing && !range.is_empty() {
            self.add_to_pools(range);
        }
        self.count = self.count.wrapping_add(1);
        self.count
    }

    fn add_to_pools(&mut self, mut range: Range<u64>) {
        while let Some((&start, &end)) = self.graph_pools.range(..=range.end).next_back()
            && end >= range.start
        {
            self.graph_pools.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.graph_pools.insert(range.start, range.end);
    }
}

impl Model {
    /// The live block that holds an address, and the address's offset in it.
    #[inline]
    pub fn block(&self, address: u64) -> Option<(&Block, u64)> {
        let block = self.blocks.map.at(address)?;
        (block.freed.is_none()).then(|| (block, address - block.address))
    }

    /// Like [`Self::block`], but between captures nothing in a [graph's pool](Self::graph_pool):
    /// graphs, and the frameworks that manage them, reuse that memory unseen.
    #[inline]
    pub fn sure_block(&self, address: u64) -> Option<(&Block, u64)> {
        (self.block(address)).filter(|_| self.captures > 0 || self.graph_pool(address).is_none())
    }

    /// The freed block that last held an address, if none has held it since and no graph can use it.
    #[inline]
    pub fn freed_block(&self, address: u64) -> Option<(&Block, u64)> {
        let block = self.blocks.map.at(address)?;
        (block.freed.is_some() && self.graph_pool(address).is_none())
            .then(|| (block, address - block.address))
    }

    /// The adjacent memory around an address that blocks took or left while a graph was being captured.
    pub fn graph_pool(&self, address: u64) -> Option<Range<u64>> {
        let pools = &self.blocks.totals.graph_pools;
        let (start, end) = pools.range(..=address).next_back()?;
        Some(*start..*end).filter(|pool| pool.contains(&address))
    }

    /// Whether an address is known to lie in memory that an allocator holds and has not given out.
    pub fn is_spare(&self, address: u64) -> bool {
        let is_wholly_told =
            || (self.find(address)).is_some_and(|found| found.0.division == Division::Whole);
        self.block(address).is_none()
            && self.graph_pool(address).is_none()
            && (self.freed_block(address).is_some() || is_wholly_told())
    }

    /// The part of an allocation that a pointer's data lies in, if an allocator has told.
    ///
    /// That is its [block](Self::sure_block), or else all of its [graph's pool](Self::graph_pool).
    pub fn part(&self, address: u64) -> Option<Range<u64>> {
        let block = (self.block(address)).map(|(block, _)| block.address..block.end());
        match (block, self.graph_pool(address)) {
            (Some(block), Some(pool)) if self.captures == 0 => {
                Some(block.start.min(pool.start)..block.end.max(pool.end))
            }
            (block, pool) => block.or(pool),
        }
    }

    /// What a kernel may use through a pointer: its [part](Self::part), or else its allocation,
    /// with mappings that touch as one. An address that is [spare](Self::is_spare) has nothing.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.part(address).or_else(|| {
            let (allocation, offset) = self.find(address).filter(|_| !self.is_spare(address))?;
            match allocation.kind {
                MemoryKind::Mapped => self.indexes.run(address),
                _ => Some(address - offset..(address - offset).saturating_add(allocation.size?)),
            }
        })
    }

    /// Where the first live block starts in a range, or else the range's end.
    pub fn next_block_start(&self, range: Range<u64>) -> u64 {
        let first = self.blocks.map.live_in(range.clone()).next();
        first.map_or(range.end, |block| block.address)
    }

    /// The live blocks, in the order of their addresses.
    pub fn live_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.map.live_in(0..u64::MAX)
    }

    /// How many blocks were made.
    pub fn block_count(&self) -> u64 {
        self.blocks.totals.count
    }

    /// The device memory in live blocks.
    pub fn block_usage(&self) -> Usage {
        self.blocks.usage
    }

    /// Takes in what an allocator did. `stack` is the id of the caller's Python stack, or 0.
    pub fn change_blocks(&mut self, change: BlockChange, stack: u32, stamp: Stamp) {
        match change {
            BlockChange::Made {
                address,
                size,
                source,
            } => {
                let block = self.next_block(address, size, source, (stack, stamp));
                self.insert_block(block);
            }
            BlockChange::Freed { address, source } => self.free_block(address, source, stamp),
            BlockChange::Cleared { address, size } => {
                let inside = (self.blocks.map).live_in(address..address.saturating_add(size));
                for address in Vec::from_iter(inside.map(|block| block.address)) {
                    self.free_block(address, BlockSource::Nvtx, stamp);
                }
            }
            BlockChange::Forgot { address, size } => {
                self.change_blocks(BlockChange::Cleared { address, size }, stack, stamp);
                let is_own = |block: &Block| block.source == BlockSource::Nvtx;
                (self.blocks.map).forget_some_freed(address..address.saturating_add(size), is_own);
            }
            BlockChange::RanOut { .. } => {}
        }
    }

    /// Counts a new block.
    #[inline]
    pub(crate) fn next_block(
        &mut self,
        address: u64,
        size: u64,
        source: BlockSource,
        (stack, made): (u32, Stamp),
    ) -> Block {
        let range = address..address.saturating_add(size);
        Block {
            id: self.blocks.totals.add(range, self.captures > 0),
            address,
            size,
            stack,
            source,
            made,
            freed: None,
            on_host: false,
        }
    }

    /// Ignores a block outside the driver's memory, and one inside a block of another allocator.
    pub(crate) fn insert_block(&mut self, mut block: Block) -> Option<()> {
        let range = Some(block.address..block.end()).filter(|range| !range.is_empty())?;
        block.on_host = self.divide_for(&block)?;
        if self.blocks.map.reuse(&block).is_none() {
            for old in self.blocks.map.overlaps(&range) {
                let is_inside = old.address <= range.start && range.end <= old.end();
                if old.source != block.source && is_inside {
                    return None;
                }
                self.remove_block(&old);
            }
            self.blocks.map.insert(block);
        }
        if !block.on_host {
            self.blocks.usage.change(u64::saturating_add, block.size);
            (self.holders).change(block.stack, block.size, u64::saturating_add);
        }
        Some(())
    }

    /// Marks the allocations under a block. Says whether they are the host's, if there are any.
    fn divide_for(&mut self, block: &Block) -> Option<bool> {
        let (first, _) = self.find(block.address)?;
        let on_host = first.is_host();
        // PyTorch cuts a segment from its start. Another's pool may hold data that nobody tells of.
        let is_own = first.kind == MemoryKind::Mapped || first.address == block.address;
        let division = match block.source {
            BlockSource::PyTorch if is_own => Division::Whole,
            _ => Division::Partial,
        };
        if first.division < division || first.end() < block.end() {
            self.divide(first.address.min(block.address)..block.end(), division);
        }
        Some(on_host)
    }

    /// Marks the allocations that start in a range. From now on their blocks count in their place.
    pub(crate) fn divide(&mut self, range: Range<u64>, division: Division) {
        for (_, allocation) in self.live.range_mut(range) {
            if allocation.division < division {
                self.holders.hold(allocation, u64::saturating_sub);
                allocation.division = division;
                self.holders.hold(allocation, u64::saturating_add);
            }
        }
    }

    fn remove_block(&mut self, block: &Block) {
        self.blocks.map.remove(block);
        self.count_end(block);
    }

    #[inline]
    fn count_end(&mut self, block: &Block) {
        self.settle_peak();
        if !block.on_host {
            self.blocks.usage.change(u64::saturating_sub, block.size);
            (self.holders).change(block.stack, block.size, u64::saturating_sub);
        }
        self.indexes.note_change(block.address..block.end());
    }

    /// Leaves the blocks of other sources alone.
    pub(crate) fn free_block(&mut self, address: u64, source: BlockSource, stamp: Stamp) {
        let is_own = |block: &Block| block.source == source;
        if let Some(block) = self.blocks.map.free(address, stamp, is_own) {
            self.count_end(&block);
            // `torch.compile` puts a graph's inputs in its pool beforehand, and frees them as it captures.
            if self.captures > 0 {
                self.blocks.totals.add_to_pools(address..block.end());
            }
        }
    }

    /// Forgets all about the blocks in memory that has gone back to the driver.
    pub(crate) fn drop_blocks(&mut self, range: Range<u64>) {
        for block in self.blocks.map.overlaps(&range) {
            self.remove_block(&block);
        }
        self.blocks.map.forget_freed(range.clone());
        cut(&mut self.blocks.totals.graph_pools, range, |end| end);
    }
}
