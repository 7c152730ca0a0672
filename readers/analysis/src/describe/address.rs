//! An address as a place in an allocation.

use cuda_api::text::{decimal, plain};
use trace_model::{Allocation, MemoryKind, Model};

/// The allocation to show for an address. With `ended`, also one that is gone.
#[inline]
pub fn locate(model: &Model, address: u64, ended: bool) -> Option<(&Allocation, u64)> {
    // A graph allocates its memory again at each launch. Host memory goes back to the program.
    let is_shown = |(allocation, _): &(&Allocation, u64)| {
        allocation.kind == MemoryKind::Graph || (ended && !allocation.is_host())
    };
    model
        .find(address)
        .or_else(|| model.find_ended(address).filter(is_shown))
}

pub fn is_freed(allocation: &Allocation) -> bool {
    allocation.ended.is_some() && allocation.kind != MemoryKind::Graph
}

/// Such as `#2+64`, `#9+0 table` or `#2+64 freed`.
pub fn write_place((allocation, offset): (&Allocation, u64), out: &mut Vec<u8>) {
    out.push(b'#');
    decimal(out, allocation.id);
    out.push(b'+');
    decimal(out, offset);
    if let Some(name) = &allocation.name {
        out.push(b' ');
        plain(out, cuda_api::demangle(name).as_bytes());
    }
    if is_freed(allocation) {
        out.extend_from_slice(b" freed");
    }
}

pub fn write_in_brackets(found: (&Allocation, u64), out: &mut Vec<u8>) {
    out.extend_from_slice(b" (");
    write_place(found, out);
    out.push(b')');
}
