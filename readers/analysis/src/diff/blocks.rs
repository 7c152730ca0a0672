//! Learns which of the allocators' blocks in two runs are one tensor. Their first use pairs them.

use crate::diff::limits::PLACES;
use crate::diff::written::Place;
use foldhash::HashMap;
use std::num::NonZeroU64;

/// The block that a pointer leads into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InBlock {
    pub id: NonZeroU64,
    /// The pointer's offset in it.
    pub offset: u64,
}

/// For each run, by the place at which a block starts: its id, and its partner's. So a later block
/// takes the entry of one that has been freed.
#[derive(Default)]
pub struct BlockPairs([HashMap<Place, [u64; 2]>; 2]);

impl BlockPairs {
    /// Whether two pointers lead to the same byte of one tensor. With `binds`, two blocks that
    /// are new become partners.
    pub fn agree(&mut self, places: [Place; 2], blocks: [InBlock; 2], binds: bool) -> bool {
        let ids = blocks.map(|block| block.id.get());
        // A block may begin in an earlier mapping, so this can wrap.
        let start = |side: usize| {
            let (allocation, offset) = places[side];
            (allocation, offset.wrapping_sub(blocks[side].offset))
        };
        let known = [0, 1].map(|side| {
            let pair = self.0[side].get(&start(side));
            pair.copied().filter(|pair| pair[side] == ids[side])
        });
        let agree =
            blocks[0].offset == blocks[1].offset && known.iter().flatten().all(|pair| *pair == ids);
        if agree && binds && known.contains(&None) {
            for (side, pairs) in self.0.iter_mut().enumerate() {
                if pairs.len() >= PLACES {
                    pairs.clear();
                }
                pairs.insert(start(side), ids);
            }
        }
        agree
    }
}
