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

/// The ranges of the buffers that belong at an address.
fn placed(buffers: &[Buffer]) -> impl Iterator<Item = Range<u64>> {
    buffers.iter().filter_map(|buffer| match buffer.place {
        Place::Memory { address, .. } => Some(address..address + buffer.bytes),
        _ => None,
    })
}

/// Some ranges, widened to `alignment`, and joined where no more than `gap` lies between them.
fn cover(ranges: impl Iterator<Item = Range<u64>>, alignment: u64, gap: u64) -> Vec<Range<u64>> {
    let widened =
        |one: Range<u64>| one.start - one.start % alignment..one.end.next_multiple_of(alignment);
    let mut ranges: Vec<_> = ranges.map(widened).collect();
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
    spans_around(placed(buffers))
}

/// The ranges to reserve so that all of these can be mapped.
pub fn spans_around(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    cover(ranges, SPAN_ALIGNMENT, 2 * MARGIN)
}

/// The ranges to back with memory.
pub fn pages(buffers: &[Buffer], granularity: u64) -> Vec<Range<u64>> {
    cover(placed(buffers), granularity, 0)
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
    pub fn take(spans: &[Range<u64>]) -> Option<Self> {
        let mut hold = Self::default();
        for span in spans {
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
    /// The spans that it reserved.
    pub spans: Vec<Range<u64>>,
    /// Whether it can reserve addresses, but would not give one of ours.
    pub refused: bool,
}

/// Describes the plain memory of a device.
pub fn memory_of(device: CUdevice) -> CUmemAllocationProp {
    // SAFETY: these are plain numbers and one pointer, for all of which zero is valid.
    let mut properties: CUmemAllocationProp = unsafe { std::mem::zeroed() };
    properties.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.__bindgen_anon_1.id = device;
    properties
}

/// The size of the pages that a device maps, if the driver can map memory into spans.
pub fn granularity(driver: &Driver, device: CUdevice) -> Option<u64> {
    let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: the pointers are the output and a reference.
    let size = output(|size| unsafe {
        driver.cuMemGetAllocationGranularity(size, &memory_of(device), minimum)
    });
    Some(size.ok()? as u64).filter(|&size| SPAN_ALIGNMENT.is_multiple_of(size))
}

/// Gives up the hold, and asks the driver for the spans.
pub fn reserve(driver: &Driver, spans: Vec<Range<u64>>, hold: Hold) -> Claim {
    let mut claim = Claim::default();
    claim.spans.reserve(spans.len());
    drop(hold);
    for span in spans {
        let size = (span.end - span.start) as usize;
        // SAFETY: the only pointer is the output.
        match output(|given| unsafe { driver.cuMemAddressReserve(given, size, 0, span.start, 0) }) {
            Ok(given) if given == span.start => claim.spans.push(span),
            Ok(given) => {
                // SAFETY: the range was just reserved. It is freed at once, since it may lie on a later span.
                _ = unsafe { driver.cuMemAddressFree(given, size) };
                claim.refused = true;
            }
            Err(_) => {}
        }
    }
    claim
}

/// Reserves the spans of some buffers, and maps zeroed memory at their addresses.
pub(crate) fn claim(gpu: &Gpu, buffers: &[Buffer], hold: Hold) -> Result<Claim, CallError> {
    let Some(granularity) = granularity(gpu, gpu.ordinal) else {
        return Ok(Claim::default());
    };
    let (claim, properties) = (reserve(gpu, spans(buffers), hold), memory_of(gpu.ordinal));
    for span in claim.spans.clone() {
        let size = (span.end - span.start) as usize;
        // SAFETY: the range was reserved, and is freed only here.
        gpu.on_drop(move |driver| unsafe { driver.cuMemAddressFree(span.start, size) });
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
        let buffers = spans(&[at(0x3100_0000_0000, 1)]);
        let hold = Hold::take(&buffers).unwrap();
        assert!(Hold::take(&buffers).is_none());
        drop(hold);
        assert!(Hold::take(&buffers).is_some());
    }
}
