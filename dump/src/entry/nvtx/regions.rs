//! The functions of NVTX's memory API, by which an allocator announces its blocks.
//!
//! A region's handle is its address. A heap's is its place in a table, from 1.

use crate::entry::nvtx::arguments::{Reader, serve};
use crate::os::{NoWaitOnce, lock, memory};
use crate::record::blocks;
use std::collections::BTreeMap;
use std::sync::Mutex;
use trace_model::{BlockChange, BlockSource};

/// `NVTX_MEM_TYPE_VIRTUAL_ADDRESS`, the only type of heap or region that has an address.
const LINEAR: u64 = 1;
/// `NVTX_MEM_HEAP_USAGE_TYPE_LAYOUT`: its regions only describe memory, all of which may be used.
const LAYOUT: u64 = 2;
/// The handle of the heap that stands for all memory.
const PROCESS_WIDE: u64 = 0;
/// The most regions of one call.
const BATCH: u64 = 1 << 20;

#[derive(Default)]
struct Heaps {
    /// Addresses and sizes, by handle. Only of those heaps whose regions are blocks.
    live: BTreeMap<u64, (u64, u64)>,
    /// Where each of those ends, by its start. They do not overlap.
    ends: BTreeMap<u64, u64>,
    made: u64,
}

static HEAPS: NoWaitOnce<Mutex<Heaps>> = NoWaitOnce::new();

/// In a forked child, abandons the parent's heaps: a thread that is gone may hold their lock.
pub extern "C" fn abandon() {
    HEAPS.forget();
}

fn heaps() -> &'static Mutex<Heaps> {
    HEAPS.get_or_make(Mutex::default)
}

/// In the order of their slots.
pub fn functions() -> [usize; 6] {
    let functions: [*const (); 6] = [
        register_heap as _,
        unregister_heap as _,
        reset_heap as _,
        register as _,
        resize as _,
        unregister as _,
    ];
    functions.map(|function| function as usize)
}

/// Blocks are announced afterwards, because that takes the thread's state too.
fn read<T>(work: impl FnOnce(&mut Reader) -> Option<T>) -> Option<T> {
    serve(work, |_, found| found).flatten()
}

/// The address and size in an `nvtxMemVirtualRangeDesc_t`.
fn range(reader: &mut Reader, address: u64) -> Option<(u64, u64)> {
    (reader.number(address.wrapping_add(8), 8)).zip(reader.number(address, 8))
}

/// The addresses of a batch's items. Their count, size and start follow one another from `offset` on.
fn items(
    reader: &mut Reader,
    batch: u64,
    offset: u64,
) -> Option<impl Iterator<Item = u64> + use<>> {
    let [count, size, start] = [0, 8, 16].map(|at| reader.field(batch, offset + at, 8));
    let (size, start) = size.zip(start)?;
    Some((0..count?.min(BATCH)).map(move |index| start.wrapping_add(index.wrapping_mul(size))))
}

fn ranges(reader: &mut Reader, batch: u64, offset: u64) -> Option<Vec<(u64, u64)>> {
    (reader.field(batch, 4, 4)? == LINEAR).then_some(())?;
    let items = items(reader, batch, offset)?;
    Some(items.map_while(|item| range(reader, item)).collect())
}

fn announce_made(regions: &[(u64, u64)]) {
    for &(address, size) in regions {
        let source = BlockSource::Nvtx;
        blocks::announce(BlockChange::Made {
            address,
            size,
            source,
        });
    }
}

extern "C" fn register_heap(_domain: u64, description: u64) -> u64 {
    let register = |reader: &mut Reader| {
        (reader.field(description, 12, 4)? == LINEAR).then_some(())?;
        let place = reader.field(description, 24, 8)?;
        let (usage, (start, size)) = (reader.field(description, 8, 4)?, range(reader, place)?);
        let mut heaps = lock(heaps());
        heaps.made += 1;
        let (handle, end) = (heaps.made, start.saturating_add(size));
        // Inside another heap, it lies in a block.
        let is_nested = (heaps.ends.range(..end).next_back()).is_some_and(|(_, end)| *end > start);
        if usage != LAYOUT && !is_nested {
            heaps.live.insert(handle, (start, size));
            heaps.ends.insert(start, end);
        }
        Some(handle)
    };
    read(register).unwrap_or(0)
}

extern "C" fn unregister_heap(_domain: u64, heap: u64) {
    let remove = |_: &mut Reader| {
        let heaps = &mut *lock(heaps());
        (heaps.live.remove(&heap)).inspect(|(start, _)| _ = heaps.ends.remove(start))
    };
    if let Some((address, size)) = read(remove) {
        blocks::announce(BlockChange::Forgot { address, size });
    }
}

extern "C" fn reset_heap(_domain: u64, heap: u64) {
    if heap == PROCESS_WIDE {
        let (address, size) = (0, u64::MAX);
        blocks::announce(BlockChange::Forgot { address, size });
    } else if let Some((address, size)) = read(|_| lock(heaps()).live.get(&heap).copied()) {
        blocks::announce(BlockChange::Cleared { address, size });
    }
}

extern "C" fn register(_domain: u64, batch: u64) {
    let found = read(|reader| {
        let heap = reader.field(batch, 8, 8)?;
        let are_blocks = heap == PROCESS_WIDE || lock(heaps()).live.contains_key(&heap);
        Some((
            ranges(reader, batch, 16)?,
            reader.field(batch, 40, 8),
            are_blocks,
        ))
    });
    let (regions, handles, are_blocks) = found.unwrap_or_default();
    if are_blocks {
        announce_made(&regions);
    }
    if let Some(handles) = handles.filter(|&at| memory::plausible(at, 0)) {
        for (slot, (address, _)) in (handles..).step_by(8).zip(regions) {
            // SAFETY: the program has given this array for a tool to fill, with a handle for each region.
            unsafe { memory::replace(slot, address) };
        }
    }
}

extern "C" fn resize(_domain: u64, batch: u64) {
    announce_made(&read(|reader| ranges(reader, batch, 8)).unwrap_or_default());
}

extern "C" fn unregister(_domain: u64, batch: u64) {
    let addresses = read(|reader| {
        let items = items(reader, batch, 8)?;
        Some(Vec::from_iter(
            items.map_while(|item| reader.number(item, 8)),
        ))
    });
    for address in addresses.unwrap_or_default() {
        let source = BlockSource::Nvtx;
        blocks::announce(BlockChange::Freed { address, source });
    }
}
