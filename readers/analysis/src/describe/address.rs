//! An address as a place in an allocation, and in an allocator's block.

use cuda_api::text::{decimal, plain};
use trace_model::{Allocation, Block, MemoryKind, Model};

/// Where an address lies.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub allocation: &'a Allocation,
    pub offset: u64,
    /// With the offset in that.
    pub block: Option<(&'a Block, u64)>,
}

/// The block to show for an address. With `ended`, also one that is gone.
#[inline]
pub fn block_at(model: &Model, address: u64, ended: bool) -> Option<(&Block, u64)> {
    (model.sure_block(address)).or_else(|| ended.then(|| model.freed_block(address))?)
}

/// The allocation and block to show for an address. With `ended`, also those that are gone.
#[inline]
pub fn locate(model: &Model, address: u64, ended: bool) -> Option<Spot<'_>> {
    // A graph allocates its memory again at each launch. Host memory goes back to the program.
    let is_shown = |(allocation, _): &(&Allocation, u64)| {
        allocation.kind == MemoryKind::Graph || (ended && !allocation.is_host())
    };
    let found = model.find(address);
    let (allocation, offset) = found.or_else(|| model.find_ended(address).filter(is_shown))?;
    Some(Spot {
        allocation,
        offset,
        block: (allocation
            .is_divided()
            .then(|| block_at(model, address, ended)))
        .flatten(),
    })
}

pub fn is_freed(allocation: &Allocation) -> bool {
    allocation.ended.is_some() && allocation.kind != MemoryKind::Graph
}

/// Such as `#2+64`, `#9+0 table`, `#2+64 freed` or `block 17+64`.
pub fn write_place(spot: Spot, out: &mut Vec<u8>) {
    let (before, id, offset, is_gone) = match spot.block {
        Some((block, offset)) => ("block ", block.id, offset, block.freed.is_some()),
        None => (
            "#",
            spot.allocation.id,
            spot.offset,
            is_freed(spot.allocation),
        ),
    };
    out.extend_from_slice(before.as_bytes());
    decimal(out, id);
    out.push(b'+');
    decimal(out, offset);
    if let Some(name) = &spot.allocation.name {
        out.push(b' ');
        plain(out, cuda_api::demangle(name).as_bytes());
    }
    if is_gone {
        out.extend_from_slice(b" freed");
    }
}

pub fn write_in_brackets(spot: Spot, out: &mut Vec<u8>) {
    out.extend_from_slice(b" (");
    write_place(spot, out);
    out.push(b')');
}
