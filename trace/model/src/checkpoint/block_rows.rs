//! The live blocks of a ledger, as rows of its frames, and their return to a model.

use super::frame::{rows, table};
use crate::allocation::Division;
use crate::blocks::BlockTotals;
use crate::limits::CHECKPOINT_ALLOCATIONS;
use crate::{Block, BlockChange, BlockSource, Model, Stamp};
use foldhash::HashMap;
use std::collections::BTreeMap;

/// A block's id, address, size, stack, source, thread and time.
type Row = [u64; 7];

/// By address and source.
type Rows = HashMap<(u64, BlockSource), Row>;

#[derive(Default)]
pub struct BlockRows {
    /// Those that a frame holds.
    saved: Rows,
    /// Most blocks come and go in this small table, between two frames.
    unsaved: Rows,
    /// The ids of saved ones that have ended since the last frame.
    removed: Vec<u64>,
}

impl BlockRows {
    /// Gives nothing if the heap has no room.
    #[inline]
    pub fn apply(
        &mut self,
        change: BlockChange,
        (stack, Stamp { tid, at }): (u32, Stamp),
        model: &mut Model,
    ) -> Option<()> {
        match change {
            BlockChange::Made {
                address,
                size,
                source,
            } => {
                let range = address..address.saturating_add(size);
                let id = model.blocks.totals.add(range, model.captures > 0);
                if source == BlockSource::Nvtx {
                    self.remove((address, source))?;
                }
                self.unsaved.try_reserve(1).ok()?;
                let [stack, tid] = [stack, tid].map(u64::from);
                let row = [id, address, size, stack, source as u64, tid, at];
                self.unsaved.insert((address, source), row);
            }
            BlockChange::Freed { address, source } => self.remove((address, source))?,
            BlockChange::Cleared { address, size } | BlockChange::Forgot { address, size } => {
                let all = self.saved.keys().chain(self.unsaved.keys());
                let inside = all.filter(|(start, _)| start.wrapping_sub(address) < size);
                for start in Vec::from_iter(inside.map(|(start, _)| *start)) {
                    self.remove((start, BlockSource::Nvtx))?;
                }
            }
            BlockChange::RanOut { .. } => {}
        }
        Some(())
    }

    #[inline]
    fn remove(&mut self, key: (u64, BlockSource)) -> Option<()> {
        if self.unsaved.remove(&key).is_none()
            && let Some([id, ..]) = self.saved.remove(&key)
        {
            self.removed.try_reserve(1).ok()?;
            self.removed.push(id);
        }
        Some(())
    }

    pub fn count(&self) -> usize {
        self.saved.len() + self.unsaved.len()
    }

    pub fn removed_count(&self) -> usize {
        self.removed.len()
    }

    /// A frame's tables of added and of removed blocks.
    pub fn tables(&mut self, is_whole: bool) -> [Vec<u8>; 2] {
        let earlier = self.saved.values().take_while(|_| is_whole);
        let mut added: Vec<_> = earlier.chain(self.unsaved.values()).collect();
        added.sort_unstable();
        let added = table(added.into_iter().copied());
        self.saved.extend(self.unsaved.drain());
        let removed = self.removed.drain(..).filter(|_| !is_whole);
        [added, table(removed.map(|id| [id]))]
    }
}

/// The rows that the frames so far leave, by id.
#[derive(Default)]
pub struct RestoredBlocks(BTreeMap<u64, Row>);

impl RestoredBlocks {
    /// Takes a frame's tables. Gives nothing if there are too many.
    pub fn take(&mut self, added: &[u8], removed: &[u8]) -> Option<()> {
        for [id] in rows(removed) {
            self.0.remove(&id);
        }
        for row in rows::<7>(added) {
            self.0.insert(row[0], row);
            (self.0.len() <= CHECKPOINT_ALLOCATIONS).then_some(())?;
        }
        Some(())
    }

    /// Puts them in a model that has all its allocations.
    pub fn restore(self, mut totals: BlockTotals, model: &mut Model) -> Option<()> {
        model.recount_holders();
        (totals.graph_pools).retain(|start, end| start < end && model.find(*start).is_some());
        model.blocks.totals = totals;
        for [id, address, size, stack, source, tid, at] in self.0.into_values() {
            model.insert_block(Block {
                id,
                address,
                size,
                stack: stack as u32,
                source: BlockSource::from_word(source)?,
                made: Stamp {
                    tid: tid as u32,
                    at,
                },
                freed: None,
                on_host: false,
            });
        }
        // An expandable segment's mappings are all the allocator's, also those that are empty now.
        let mut done = 0;
        for (start, end) in model.reserved.clone() {
            let range = start.max(done)..end.max(start).max(done);
            done = range.end;
            if (model.live.range(range.clone())).any(|(_, one)| one.division == Division::Whole) {
                model.divide(range, Division::Whole);
            }
        }
        Some(())
    }
}
