//! Remembers which blocks a kernel's pointers led into when its launch was captured into a graph.
//!
//! By the time that the graph runs, the allocator has freed them or given them out again.

use crate::limits::{NODE_POINTERS, SMALL_PARAMETER_BYTES};
use crate::{Model, words};
use std::ops::Range;
use trace_format::catalog::Kernel;

/// What a pointer into a graph's pool stood for, in all captures of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeBlock {
    /// Empty for an old pointer in an unused slot.
    pub range: Range<u64>,
    /// The id and the Python stack of the block, if it was always the same one.
    pub block: Option<(u64, u32)>,
}

impl Model {
    /// Takes a launch that is being captured.
    pub fn note_captured(&mut self, kernel: &Kernel, arguments: &[u8]) {
        for parameter in kernel.params.iter().flatten() {
            let bytes = arguments.get(parameter.range()).unwrap_or_default();
            for (_, word) in words(bytes, parameter.range().start) {
                let Some(pool) = self.graph_pool(word) else {
                    continue;
                };
                let block = self.block(word).map(|(block, _)| *block);
                let new = NodeBlock {
                    range: match block {
                        Some(block) => block.address..block.end(),
                        None if bytes.len() <= SMALL_PARAMETER_BYTES => pool,
                        None => word..word,
                    },
                    block: block.map(|block| (block.id, block.stack)),
                };
                let (all, key) = (&mut self.blocks.of_nodes, (kernel.id, word));
                if let Some(old) = all.get_mut(&key) {
                    old.range =
                        old.range.start.min(new.range.start)..old.range.end.max(new.range.end);
                    old.block = old.block.filter(|_| old.block == new.block);
                } else if all.len() < NODE_POINTERS {
                    all.insert(key, new);
                }
            }
        }
    }

    /// What an argument of a graph's kernel, by its id, stood for if it leads into the graph's pool.
    pub fn node_block(&self, kernel: u32, word: u64) -> Option<&NodeBlock> {
        self.graph_pool(word)?;
        self.blocks.of_nodes.get(&(kernel, word))
    }
}
