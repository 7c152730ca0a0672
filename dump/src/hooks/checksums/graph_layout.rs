//! Decides which scan nodes a graph gets, and where their rows and saved bytes lie.

use super::plan::{Request, Rows};
use super::scanner::{CELLS, SHADOWS};
use super::table::{self, CHUNK_BYTES, INLINE_ROWS, Row};
use crate::hooks::shared::graphs::escort::EscortedKernel;
use std::collections::HashMap;
use std::ops::Range;

/// The rows that a kernel gets beyond its need, since an update can part two equal pointers.
const SPARE_ROWS: usize = 2;

/// One scan node.
#[derive(Default)]
pub struct Node {
    /// Its part of the graph's table, without the row that ends it.
    pub rows: Range<usize>,
    pub blocks: u32,
}

/// What one kernel of the graph gets.
pub struct Place {
    /// The indices of the nodes that scan before and after it.
    pub nodes: [usize; 2],
    /// Whether the first is the one that scans after the kernel before.
    pub shares_first: bool,
    pub most_regions: usize,
    pub shadows: Range<u32>,
}

pub struct Layout {
    /// By kernel. One that is not scanned has none.
    pub places: Vec<Option<Place>>,
    pub nodes: Vec<Node>,
    /// The length of the table.
    pub rows: usize,
}

impl Layout {
    pub fn new(kernels: &[EscortedKernel], requests: &[Request], most_blocks: u32) -> Self {
        let mut lengths = HashMap::<usize, u64>::new();
        (kernels.iter()).for_each(|kernel| *lengths.entry(kernel.strand).or_default() += 1);
        // Strands may run at once, so each has its share of the lane. A kernel's bytes are saved
        // while those of the kernel before are compared, so a share has two halves.
        let (mut halves, mut free) = (HashMap::<usize, [Range<u32>; 2]>::new(), SHADOWS.start);
        let (mut places, mut needs) = (Vec::<Option<Place>>::new(), Vec::<(usize, u64)>::new());
        let mut regions_left = CELLS as usize / 2;
        for (kernel, request) in kernels.iter().zip(requests) {
            let most_regions = request.regions.len() + SPARE_ROWS;
            let Some(left) = regions_left
                .checked_sub(most_regions)
                .filter(|_| !request.is_skipped)
            else {
                places.push(None);
                continue;
            };
            regions_left = left;
            let share = halves.entry(kernel.strand).or_insert_with(|| {
                let half =
                    SHADOWS.len() as u64 / 2 * lengths[&kernel.strand] / kernels.len() as u64;
                let half = half as u32 / CHUNK_BYTES * CHUNK_BYTES;
                free += 2 * half;
                [free - 2 * half..free - half, free - half..free]
            });
            share.swap(0, 1);
            let earlier = kernel
                .follows
                .filter(|&index| kernels[index].strand == kernel.strand);
            let shared = earlier.and_then(|index| Some(places.get(index)?.as_ref()?.nodes[1]));
            let mut new_node = || {
                needs.push((0, 0));
                needs.len() - 1
            };
            let nodes = [shared.unwrap_or_else(&mut new_node), new_node()];
            let blocks = request
                .regions
                .iter()
                .map(|region| table::blocks_for(region.bytes.into()));
            let blocks: u64 = blocks.sum();
            for node in nodes {
                needs[node] = (needs[node].0 + most_regions, needs[node].1 + blocks);
            }
            places.push(Some(Place {
                nodes,
                shares_first: shared.is_some(),
                most_regions,
                shadows: share[0].clone(),
            }));
        }
        let mut end = 0;
        let node = |&(rows, blocks): &(usize, u64)| {
            end += rows + 1;
            Node {
                rows: end - 1 - rows..end - 1,
                blocks: (blocks.min(most_blocks.into()) as u32).max(rows as u32),
            }
        };
        let nodes = needs.iter().map(node).collect();
        Self {
            places,
            nodes,
            rows: end + INLINE_ROWS,
        }
    }

    /// The table for one launch, given the rows of each kernel.
    pub fn table(&self, rows: &[Rows]) -> Vec<Row> {
        let mut table = vec![Row::last(); self.rows];
        let mut ends: Vec<_> = self.nodes.iter().map(|node| node.rows.start).collect();
        for (place, rows) in self.places.iter().zip(rows) {
            for (&node, rows) in place.iter().flat_map(|place| &place.nodes).zip(rows) {
                table[ends[node]..][..rows.len()].copy_from_slice(rows);
                ends[node] += rows.len();
            }
        }
        for (node, end) in self.nodes.iter().zip(ends) {
            table::share_blocks(&mut table[node.rows.start..end], node.blocks);
        }
        table
    }
}
