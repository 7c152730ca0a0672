//! Gets device memory at the addresses that a capsule recorded.
//!
//! Device addresses share the process's address space, whose layout is random. So the ranges are
//! held from before the driver is loaded until the moment at which it is asked for them.

use crate::gpu::Gpu;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::*;
use std::ops::Range;
use trace_format::capsule::{Buffer, Place};

/// NVIDIA's driver honours a wish for an address that is aligned to this, and often no other.
const SPAN_ALIGNMENT: u64 = 32 << 20;
/// Held on both sides of a span, since the driver may map more than it keeps in order to align it.
const MARGIN: u64 = SPAN_ALIGNMENT;
/// Below this nothing is placed at random, and the driver needs fixed ranges to start.
const RANDOM_ADDRESSES: u64 = 1 << 41;

/// The ranges of the buffers that belong at an address, widened to `alignment`, and joined where
/// no more than `gap` lies between them.
fn cover(buffers: &[Buffer], alignment: u64, gap: u64) -> Vec<Range<u64>> {
    let widened = |buffer: &Buffer| match buffer.place {
        Place::Memory { address, .. } => Some(
            address - address % alignment..(address + buffer.bytes).next_multiple_of(alignment),
        ),
        _ => None,
    };
    let mut ranges: Vec<_> = buffers.iter().filter_map(widened).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end + gap;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

/// The ranges to reserve.
pub fn spans(buffers: &[Buffer]) -> Vec<Range<u64>> {
    cover(buffers, SPAN_ALIGNMENT, 2 * MARGIN)
}

/// The ranges to back with memory.
pub fn pages(buffers: &[Buffer], granularity: u64) -> Vec<Range<u64>> {
    cover(buffers, granularity, 0)
}

/// Whether one of these sorted ranges holds an address.
pub fn holds(ranges: &[Range<u64>], address: u64) -> bool {
    let index = ranges.partition_point(|range| range.end <= address);
    ranges
        .get(index)
        .is_some_and(|range| range.start <= address)
}

/// Inaccessible mappings that keep others away from the spans, until it is dropped.
#[derive(Default)]
pub struct Hold(Vec<(usize, usize)>);

impl Hold {
    /// `None` if something is in the way already.
    pub fn take(buffers: &[Buffer]) -> Option<Self> {
        let mut hold = Self::default();
        for span in spans(buffers) {
            if span.start < RANDOM_ADDRESSES {
                continue;
            }
            let wanted = (span.start - MARGIN) as *mut libc::c_void;
            let size = (span.end - span.start + 2 * MARGIN) as usize;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: without MAP_FIXED the address is a wish, and nothing is replaced.
            let given = unsafe { libc::mmap(wanted, size, libc::PROT_NONE, flags, -1, 0) };
            hold.0
                .extend((given != libc::MAP_FAILED).then_some((given as usize, size)));
            if given != wanted {
                return None;
            }
        }
        Some(hold)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        for &(start, size) in &self.0 {
            // SAFETY: `take` mapped this range, and nothing points into it.
            unsafe { libc::munmap(start as *mut libc::c_void, size) };
        }
    }
}

/// What the driver gave.
#[derive(Default)]
pub struct Claim {
    /// The spans whose buffers now have zeroed memory at their addresses.
    pub spans: Vec<Range<u64>>,
    /// Whether it can reserve addresses, but would not give one of ours.
    pub refused: bool,
}

pub fn claim(gpu: &Gpu, buffers: &[Buffer], hold: Hold) -> Result<Claim, CallError> {
    // SAFETY: these are plain numbers and one pointer, for all of which zero is valid.
    let mut properties: CUmemAllocationProp = unsafe { std::mem::zeroed() };
    properties.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.__bindgen_anon_1.id = gpu.ordinal;
    let mut claim = Claim::default();
    let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: the pointers are the output and a reference.
    let granularity =
        output(|size| unsafe { gpu.cuMemGetAllocationGranularity(size, &properties, minimum) });
    let Some(granularity) = granularity
        .ok()
        .map(|size| size as u64)
        .filter(|&size| SPAN_ALIGNMENT.is_multiple_of(size))
    else {
        return Ok(claim);
    };

    let spans = spans(buffers);
    drop(hold);

    for span in spans {
        let size = (span.end - span.start) as usize;
        // SAFETY: it is given only a range that was reserved below, once.
        let free = move |driver: &Driver, given| unsafe { driver.cuMemAddressFree(given, size) };
        // SAFETY: the only pointer is the output.
        match output(|given| unsafe { gpu.cuMemAddressReserve(given, size, 0, span.start, 0) }) {
            Ok(given) if given == span.start => {
                gpu.on_drop(move |driver| free(driver, given));
                claim.spans.push(span);
            }
            // Freed at once, since it may lie on a later span.
            Ok(given) => {
                _ = free(gpu, given);
                claim.refused = true;
            }
            Err(_) => {}
        }
    }
    for run in pages(buffers, granularity) {
        if holds(&claim.spans, run.start) {
            map_memory(gpu, run, &properties)?;
        }
    }
    Ok(claim)
}

fn map_memory(
    gpu: &Gpu,
    run: Range<u64>,
    properties: &CUmemAllocationProp,
) -> Result<(), CallError> {
    let (start, size) = (run.start, (run.end - run.start) as usize);
    let access = CUmemAccessDesc {
        location: properties.location,
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    // SAFETY: the range is reserved and not yet mapped, and the list has the one entry that the count says.
    unsafe {
        let create = |memory| gpu.cuMemCreate(memory, size, properties, 0);
        gpu.cuMemMap(start, size, 0, gpu.make(create, Driver::cuMemRelease)?, 0)?;
        gpu.on_drop(move |driver| driver.cuMemUnmap(start, size));
        gpu.cuMemSetAccess(start, size, &access, 1)?;
    }
    // A kernel that reads past its buffer should at least read the same each time.
    gpu.clear(start, size as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn at(address: u64, bytes: u64) -> Buffer {
        let kind = trace_format::capsule::MemoryKind::Device;
        Buffer {
            place: Place::Memory { address, kind },
            bytes,
            allocation: None,
            part: None,
        }
    }

    #[test]
    fn neighbours_share_pages_and_spans() {
        let buffers = [
            at(1024 * MIB, 1),
            at(35 * MIB + 512, MIB),
            at(35 * MIB, 512),
            at(70 * MIB, 2 * MIB),
        ];
        let in_mib = |ranges: Vec<Range<u64>>| -> Vec<_> {
            ranges
                .iter()
                .map(|r| (r.start / MIB, r.end / MIB))
                .collect()
        };
        assert_eq!(
            in_mib(pages(&buffers, 2 * MIB)),
            [(34, 38), (70, 72), (1024, 1026)]
        );
        assert_eq!(in_mib(spans(&buffers)), [(32, 96), (1024, 1056)]);
        let held = [31, 32, 95, 96, 1024].map(|mib| holds(&spans(&buffers), mib * MIB));
        assert_eq!(held, [false, true, true, false, true]);
    }

    #[test]
    fn a_range_is_held_once_until_it_is_dropped() {
        let buffers = [at(0x3100_0000_0000, 1)];
        let hold = Hold::take(&buffers).unwrap();
        assert!(Hold::take(&buffers).is_none());
        drop(hold);
        assert!(Hold::take(&buffers).is_some());
    }
}
