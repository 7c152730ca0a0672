//! Knows which blocks cannot have changed since their last scan.

use super::regions::{self, Bounds, Region, Use};
use std::collections::BTreeMap;
use std::ops::Range;
use trace_format::checksums::History;
use trace_model::Model;

struct Known {
    block: u64,
    end: u64,
    history: History,
}

#[derive(Default)]
pub struct Histories {
    /// By address. A freed block stays until another takes its place.
    blocks: BTreeMap<u64, Known>,
    /// Blocks up to this id may have been written while recording was paused.
    last_unseen_block: u64,
    /// Blocks up to this id may be in use although others, of a graph, have taken their place.
    pub last_graph_block: u64,
    /// Whether work that was not scanned may have written memory outside blocks.
    are_pieces_unseen: bool,
}

impl Histories {
    /// Gives a block's history, and replaces it.
    fn replace(
        &mut self,
        block: u64,
        range: Range<u64>,
        next: impl Fn(History) -> History,
    ) -> History {
        if let Some(known) = self
            .blocks
            .get_mut(&range.start)
            .filter(|known| known.block == block)
        {
            let past = known.history;
            known.history = next(past);
            return past;
        }
        while let Some((&start, known)) = self.blocks.range(..range.end).next_back()
            && known.end > range.start
        {
            self.blocks.remove(&start);
        }
        let past = self.of_unknown(block);
        let (end, history) = (range.end, next(past));
        self.blocks.insert(
            range.start,
            Known {
                block,
                end,
                history,
            },
        );
        past
    }

    /// Gives the history of a region that is about to be scanned.
    pub fn scan(&mut self, model: &Model, region: &Region) -> History {
        let past = match (region.bounds, region.used) {
            (Bounds::Block(block), _) => {
                self.replace(block, region.range(), |_| History::Unchanged)
            }
            (Bounds::Copy, Use::Fills) => self.write(model, region.range(), History::Rewritten),
            (Bounds::Copy, _) => self.of_source(model, region.address),
            _ => {
                // A copy with gaps can lie in a block.
                if region.used == Use::MayWrite {
                    self.write(
                        model,
                        region.address..region.address + 1,
                        History::Rewritten,
                    );
                }
                self.of_piece()
            }
        };
        region.history.unwrap_or(past)
    }

    fn of_unknown(&self, block: u64) -> History {
        match block {
            _ if block <= self.last_unseen_block => History::Unseen,
            _ if block <= self.last_graph_block => History::Rewritten,
            _ => History::New,
        }
    }

    fn of_piece(&self) -> History {
        if self.are_pieces_unseen {
            History::Unseen
        } else {
            History::Rewritten
        }
    }

    fn of_source(&self, model: &Model, address: u64) -> History {
        let Some((block, _)) = model.block(address) else {
            return self.of_piece();
        };
        match self
            .blocks
            .get(&block.address)
            .filter(|known| known.block == block.id)
        {
            Some(known) => known.history,
            None => self.of_unknown(block.id),
        }
    }

    /// Takes a region of work that is not scanned.
    pub fn skip(&mut self, model: &Model, region: &Region) {
        match (region.bounds, region.used) {
            (_, Use::Reads | Use::Passes) => {}
            (Bounds::Block(block), _) => {
                _ = self.replace(block, region.range(), |_| History::Unseen)
            }
            _ => {
                self.write(model, region.range(), History::Unseen);
                self.are_pieces_unseen = true;
            }
        }
    }

    /// Takes a write to part of a block, and gives the history that it had.
    pub fn write(&mut self, model: &Model, range: Range<u64>, history: History) -> History {
        let next = |past| {
            if past == History::Unseen {
                past
            } else {
                history
            }
        };
        let below = self.blocks.range_mut(..range.end).rev();
        let first = model.block(range.start).map(|(block, _)| *block);
        (below.take_while(|(_, known)| known.end > range.start))
            .for_each(|(_, known)| known.history = next(known.history));
        let Some(block) = first else {
            return History::Rewritten;
        };
        let parts = regions::parts(0, block.address..block.end(), Bounds::Copy, Use::Fills);
        let pasts = parts.filter(|part| part.overlaps(&range));
        let pasts = pasts.map(|part| self.replace(block.id, part.range(), next));
        pasts.last().unwrap_or(History::Rewritten)
    }

    /// Whether a launch that is being captured is the first to use a block.
    pub fn capture(&mut self, region: &Region) -> bool {
        let next = |past| {
            if past == History::New {
                History::Rewritten
            } else {
                past
            }
        };
        matches!(region.bounds, Bounds::Block(block) if self.replace(block, region.range(), next) == History::New)
    }

    /// Takes work that may have written anything.
    pub fn forget(&mut self, model: &Model) {
        self.blocks.clear();
        (self.last_unseen_block, self.are_pieces_unseen) = (model.block_count(), true);
    }
}
