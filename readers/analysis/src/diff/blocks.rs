//! Learns which of the allocators' blocks in two runs are one tensor. Their first use pairs them.

use crate::diff::limits::PLACES;
use crate::diff::step::{Atom, InBlock, Step};
use crate::diff::written::Place;
use foldhash::HashMap;

/// Whether two steps use blocks, and each is the answer to the same request of its run.
pub fn are_the_same(steps: [&Step; 2]) -> bool {
    let [a, b] = steps.map(|step| {
        step.leaves.iter().filter_map(|leaf| match leaf.atom {
            Atom::Object(object, ..) => object.block,
            _ => None,
        })
    });
    a.clone().next().is_some() && a.eq(b)
}

#[derive(Default)]
pub struct BlockPairs {
    /// For each run, by the place at which a block starts: its id, and its partner's. So a later
    /// block takes the entry of one that has been freed.
    partners: [HashMap<Place, [u64; 2]>; 2],
    /// Whether the two allocators have answered the same request with different places.
    pub are_placed_apart: bool,
}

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
            let pair = self.partners[side].get(&start(side));
            pair.copied().filter(|pair| pair[side] == ids[side])
        });
        let agree =
            blocks[0].offset == blocks[1].offset && known.iter().flatten().all(|pair| *pair == ids);
        if agree && binds && known.contains(&None) {
            self.are_placed_apart |= ids[0] == ids[1] && start(0).1 != start(1).1;
            for (side, pairs) in self.partners.iter_mut().enumerate() {
                if pairs.len() >= PLACES {
                    pairs.clear();
                }
                pairs.insert(start(side), ids);
            }
        }
        agree
    }
}
