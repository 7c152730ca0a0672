//! Finds the memory that a launch or a copy is given.

use super::kernels::KernelFacts;
use std::ops::Range;
use trace_format::checksums::{Action, History};
use trace_model::{Direction, Model, Transfer};

/// The most bytes of one scan. A larger block or copy is scanned in parts.
const PART_BYTES: u64 = 2 << 30;
/// Of a larger allocation without blocks, so much is scanned from each pointer on.
const POOL_PIECE_BYTES: u64 = 32 << 20;
/// Likewise of the host's memory, which is slow to scan.
const HOST_PIECE_BYTES: u64 = 1 << 20;

/// What some work does with a region.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// A kernel reads it, or a copy takes it to the host.
    Reads,
    /// It may write any part of it.
    MayWrite,
    /// A copy writes all of it.
    Fills,
    /// A copy reads it, and its bytes need no scan of their own.
    Passes,
}

/// Where a region's bounds come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Bounds {
    /// An allocator's block with this id.
    Block(u64),
    /// They reach from a pointer to the launch's next pointer, or to the end of the allocation.
    Piece,
    /// The same, but the budget ends them earlier.
    CutPiece,
    /// A copy.
    Copy,
}

#[derive(Clone, Copy)]
pub struct Region {
    /// Which word of the parameters points to it.
    pub word: u32,
    pub address: u64,
    pub bytes: u32,
    pub bounds: Bounds,
    pub used: Use,
    /// In a graph, what has happened to it by then in each launch, whatever went before.
    pub history: Option<History>,
}

impl Region {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + u64::from(self.bytes)
    }

    pub fn overlaps(&self, other: &Range<u64>) -> bool {
        self.address < other.end && other.start < self.range().end
    }

    pub fn is_piece(&self) -> bool {
        matches!(self.bounds, Bounds::Piece | Bounds::CutPiece)
    }
}

pub fn parts(
    word: usize,
    range: Range<u64>,
    bounds: Bounds,
    used: Use,
) -> impl Iterator<Item = Region> {
    (range.clone().step_by(PART_BYTES as usize)).map(move |address| Region {
        word: word as u32,
        address,
        bytes: (range.end - address).min(PART_BYTES) as u32,
        bounds,
        used,
        history: None,
    })
}

/// What a pointer leads to.
fn found(model: &Model, address: u64) -> Option<(Range<u64>, Bounds)> {
    if let Some((block, _)) = model.block(address).filter(|found| !found.0.on_host) {
        return Some((block.address..block.end(), Bounds::Block(block.id)));
    }
    let (allocation, _) = model.find(address)?;
    let extent = model
        .extent(address)
        .filter(|extent| extent.contains(&address))?;
    let budget = match extent.end - extent.start {
        _ if allocation.is_host() => HOST_PIECE_BYTES,
        ..=PART_BYTES => PART_BYTES,
        _ => POOL_PIECE_BYTES,
    };
    Some(match extent.end - address <= budget {
        true => (address..extent.end, Bounds::Piece),
        false => (address..address + budget, Bounds::CutPiece),
    })
}

/// Each region once, in the order of the parameters.
pub fn of_launch(model: &Model, arguments: &[u8], facts: &KernelFacts) -> Vec<Region> {
    let (mut regions, span) = (Vec::<Region>::new(), model.span());
    for (at, word) in trace_model::words(arguments, 0).filter(|(_, word)| span.contains(word)) {
        let used = if facts.may_write(at) {
            Use::MayWrite
        } else {
            Use::Reads
        };
        if let Some((range, bounds)) = found(model, word) {
            regions.extend(parts(at / 8, range, bounds, used));
        }
    }
    // Of the pointers to one region, the first that may be written through stands for all.
    regions.sort_by_key(|region| (region.address, region.used == Use::Reads, region.word));
    regions.dedup_by_key(|region| region.address);
    for index in 1..regions.len() {
        let (next, earlier) = (regions[index], &mut regions[index - 1]);
        if earlier.is_piece() && next.address < earlier.range().end {
            (earlier.bytes, earlier.bounds) =
                ((next.address - earlier.address) as u32, Bounds::Piece);
            // What is written through the earlier pointer may lie behind the later one.
            if earlier.used == Use::MayWrite {
                regions[index].used = Use::MayWrite;
            }
        }
    }
    regions.sort_by_key(|region| (region.word, region.address));
    regions
}

/// The addresses from the first byte of one side of a transfer to its last.
pub fn reach(transfer: &Transfer, side: &trace_model::Region) -> Option<Range<u64>> {
    let start = side.address()?;
    Some(start..start.checked_add(transfer.reach(side))?)
}

/// The regions of a copy that involves the device's linear memory.
pub fn of_copy(model: &Model, transfer: &Transfer) -> Option<(Action, Vec<Region>)> {
    let side = |word, side: &trace_model::Region, [dense, with_gaps]: [Use; 2]| {
        let range = reach(transfer, side)?;
        (range.end - range.start <= model.room(range.start)?).then_some(())?;
        Some(match range.end - range.start == transfer.bytes() {
            true => parts(word, range, Bounds::Copy, dense),
            false => parts(word, range, Bounds::Piece, with_gaps),
        })
    };
    let source = |used| side(0, &transfer.source?, [used, Use::Passes]);
    let destination = || side(1, &transfer.destination, [Use::Fills, Use::MayWrite]);
    Some(match model.direction(transfer)? {
        Direction::ToDevice => (Action::ToDevice, destination()?.collect()),
        Direction::ToHost => (Action::ToHost, source(Use::Reads)?.collect()),
        Direction::OnDevice => {
            let source = source(Use::Passes).into_iter().flatten();
            (Action::OnDevice, source.chain(destination()?).collect())
        }
        Direction::OnHost => return None,
    })
}
