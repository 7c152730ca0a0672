//! Live blocks, and the parts of freed ones that have not been given out again, by address.
//!
//! They share one map, so that most allocations and all frees change an entry in place.

use crate::limits::FREED_BLOCKS;
use crate::{Block, Stamp};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

/// A whole live block, or a part of a freed one.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Piece {
    end: u64,
    block: Block,
}

impl Piece {
    #[inline]
    fn live(&self) -> Option<&Block> {
        self.block.freed.is_none().then_some(&self.block)
    }
}

/// Its pieces never overlap.
#[derive(Clone, Debug, Default)]
pub struct BlockMap {
    /// By their starts.
    pieces: BTreeMap<u64, Piece>,
    /// How many of them are live.
    live: usize,
    /// The starts of those, so that listing them need not pass the others. Most readings list
    /// them only at their end, so this is kept from the first time on.
    live_starts: OnceLock<BTreeSet<u64>>,
}

impl PartialEq for BlockMap {
    fn eq(&self, other: &Self) -> bool {
        self.pieces == other.pieces
    }
}

/// Takes a range out of a map of ranges that do not overlap. `end` finds where an entry ends.
pub fn cut<T: Copy>(map: &mut BTreeMap<u64, T>, range: Range<u64>, end: fn(&mut T) -> &mut u64) {
    while let Some((&start, entry)) = map.range_mut(..range.end).next_back()
        && *end(entry) > range.start
    {
        let (whole, has_tail) = (*entry, *end(entry) > range.end);
        *end(entry) = range.start;
        if start >= range.start {
            map.remove(&start);
        }
        if has_tail {
            map.insert(range.end, whole);
        }
        if start <= range.start {
            break;
        }
    }
}

impl BlockMap {
    #[inline]
    fn count_in(&mut self, start: u64) {
        self.live += 1;
        self.live_starts.get_mut().map(|all| all.insert(start));
    }

    #[inline]
    fn count_out(&mut self, start: u64) {
        self.live -= 1;
        self.live_starts.get_mut().map(|all| all.remove(&start));
    }

    /// The live or freed block that last held an address.
    #[inline]
    pub fn at(&self, address: u64) -> Option<&Block> {
        let (_, piece) = self.pieces.range(..=address).next_back()?;
        (address < piece.end).then_some(&piece.block)
    }

    /// The live blocks that start in a range.
    pub fn live_in(&self, range: Range<u64>) -> impl Iterator<Item = &Block> {
        let starts = self.live_starts.get_or_init(|| {
            let live = self.pieces.values().filter_map(Piece::live);
            live.map(|block| block.address).collect()
        });
        let starts = starts.range(range.start..range.end.max(range.start));
        starts.map(|start| &self.pieces[start].block)
    }

    /// The live blocks that share an address with a range, the last first.
    pub fn overlaps(&self, range: &Range<u64>) -> Vec<Block> {
        let below = self.pieces.range(..range.end).rev().map(|(_, piece)| piece);
        let inside = below.take_while(|piece| piece.end > range.start);
        inside.filter_map(Piece::live).copied().collect()
    }

    pub fn live_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let blocks = self.pieces.values_mut().map(|piece| &mut piece.block);
        blocks.filter(|block| block.freed.is_none())
    }

    /// Adds a block that starts where a freed part does, as most do, unless a live one is in its way.
    #[inline]
    pub fn reuse(&mut self, block: &Block) -> Option<()> {
        let end = block.end();
        let mut pieces = self.pieces.range_mut(block.address..end);
        let (_, first) = (pieces.next()).filter(|(start, _)| **start == block.address)?;
        first.live().is_none().then_some(())?;
        let covers_others = first.end < end;
        if covers_others && pieces.any(|(_, piece)| piece.live().is_some()) {
            return None;
        }
        let old = std::mem::replace(first, Piece { end, block: *block });
        if old.end > end {
            self.pieces.insert(end, old);
        } else if covers_others {
            self.cover(old.end..end);
        }
        self.count_in(block.address);
        Some(())
    }

    /// Forgets the freed parts that start in the rest of a new block. [`cut`] would shorten that block too.
    fn cover(&mut self, mut range: Range<u64>) {
        while !range.is_empty() {
            let Some(piece) = self.pieces.remove(&range.start) else {
                let next = self.pieces.range(range.clone()).next();
                range.start = next.map_or(range.end, |(start, _)| *start);
                continue;
            };
            if piece.end > range.end {
                self.pieces.insert(range.end, piece);
            }
            range.start = piece.end;
        }
    }

    /// Adds a block where no live one lies.
    pub fn insert(&mut self, block: Block) {
        let end = block.end();
        self.forget_freed(block.address..end);
        self.pieces.insert(block.address, Piece { end, block });
        self.count_in(block.address);
    }

    /// Frees the live block that starts at an address, if `is_meant` holds for it.
    #[inline]
    pub fn free(
        &mut self,
        address: u64,
        stamp: Stamp,
        is_meant: impl FnOnce(&Block) -> bool,
    ) -> Option<Block> {
        let piece = self.pieces.get_mut(&address)?;
        let block = *piece.live().filter(|block| is_meant(block))?;
        piece.block.freed = Some(stamp);
        self.count_out(address);
        if self.pieces.len() - self.live > FREED_BLOCKS {
            (self.pieces).retain(|start, piece| piece.live().is_some() || *start == address);
        }
        Some(block)
    }

    /// Forgets a live block, without freeing it.
    pub fn remove(&mut self, block: &Block) {
        self.pieces.remove(&block.address);
        self.count_out(block.address);
    }

    /// Forgets what was freed in a range where no live block lies.
    pub fn forget_freed(&mut self, range: Range<u64>) {
        cut(&mut self.pieces, range, |piece| &mut piece.end);
    }

    /// Forgets the freed parts that start in a range, and for whose block `is_meant` holds.
    pub fn forget_some_freed(&mut self, range: Range<u64>, is_meant: impl Fn(&Block) -> bool) {
        let inside = self.pieces.range(range);
        let meant = inside.filter(|(_, piece)| piece.live().is_none() && is_meant(&piece.block));
        for start in Vec::from_iter(meant.map(|(start, _)| *start)) {
            self.pieces.remove(&start);
        }
    }
}
