//! Holds back PyTorch's blocks from a model that is seldom read, as the recorder's is.
//!
//! A loop uses the same addresses in each turn, and only the last block at each reaches the model.

use crate::limits::DEFERRED_BLOCKS;
use crate::{Block, BlockChange, BlockSource, Model, Stamp};
use foldhash::HashMap;

/// A model, and the blocks that it has yet to be told of.
#[derive(Default)]
pub struct DeferredModel {
    model: Model,
    /// By address.
    waiting: HashMap<u64, Block>,
}

impl DeferredModel {
    /// Like [`Model::change_blocks`], with no times.
    #[inline]
    pub fn change_blocks(&mut self, change: BlockChange, stack: u32) {
        let (source, stamp) = (BlockSource::PyTorch, Stamp::default());
        match change {
            BlockChange::Made {
                address,
                size,
                source: BlockSource::PyTorch,
            } if self.waiting.len() < DEFERRED_BLOCKS && self.waiting.try_reserve(1).is_ok() => {
                let block = self.model.next_block(address, size, source, (stack, stamp));
                self.waiting.insert(address, block);
            }
            BlockChange::Freed {
                address,
                source: BlockSource::PyTorch,
            } => match self.waiting.get_mut(&address) {
                Some(block) => block.freed = Some(stamp),
                None => self.model.change_blocks(change, stack, stamp),
            },
            _ => self.current().change_blocks(change, stack, stamp),
        }
    }

    /// The model, for a reader that looks at no block.
    #[inline]
    pub fn without_blocks(&self) -> &Model {
        &self.model
    }

    /// The model, with all that has happened.
    #[inline]
    pub fn current(&mut self) -> &mut Model {
        if !self.waiting.is_empty() {
            let mut blocks = Vec::from_iter(std::mem::take(&mut self.waiting).into_values());
            blocks.sort_unstable_by_key(|block| block.id);
            for mut block in blocks {
                let freed = block.freed.take();
                self.model.insert_block(block);
                if let Some(stamp) = freed {
                    self.model.free_block(block.address, block.source, stamp);
                }
            }
        }
        &mut self.model
    }
}
