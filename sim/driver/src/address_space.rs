//! Which addresses the device knows, and the host bytes behind them.

use crate::device::TOTAL_MEMORY;
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_VALUE, OUT_OF_MEMORY};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Device addresses lie where Linux maps nothing, so a host access faults.
const DEVICE_ADDRESSES: std::ops::Range<usize> = 0x2000_0000_0000..0x3000_0000_0000;
const DEVICE_ALIGNMENT: usize = 512;
const PAGE: usize = 4096;

/// Zeroed host memory.
pub struct Block {
    start: usize,
    layout: Layout,
}

impl Block {
    /// Memory that only copies reach. Loosely aligned, so that untouched pages cost nothing.
    pub fn for_device(size: usize) -> Status<Arc<Self>> {
        Self::new(size, 16)
    }

    fn new(size: usize, alignment: usize) -> Status<Arc<Self>> {
        require(size > 0, INVALID_VALUE)?;
        require(size <= TOTAL_MEMORY, OUT_OF_MEMORY)?;
        let layout = Layout::from_size_align(size, alignment).map_err(|_| OUT_OF_MEMORY)?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc_zeroed(layout) } as usize;
        require(start != 0, OUT_OF_MEMORY)?;
        Ok(Arc::new(Self { start, layout }))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this address with this layout.
        unsafe { dealloc(self.start as *mut u8, self.layout) }
    }
}

/// How a region came to be, which decides the call that may end it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Global,
    Managed,
    Pinned,
    Registered,
    Mapped,
}

pub struct Region {
    pub size: usize,
    pub kind: Kind,
    host: usize,
    _owner: Option<Arc<Block>>,
}

pub struct AddressSpace {
    regions: BTreeMap<usize, Region>,
    /// The sizes of the device ranges in use, by allocations and reservations alike.
    taken: BTreeMap<usize, usize>,
}

impl AddressSpace {
    pub const fn new() -> Self {
        Self {
            regions: BTreeMap::new(),
            taken: BTreeMap::new(),
        }
    }

    /// Takes the lowest free range, so that a freed address comes back at once.
    pub fn reserve(&mut self, size: usize, alignment: usize) -> Status<usize> {
        require(size.max(alignment) < DEVICE_ADDRESSES.len(), OUT_OF_MEMORY)?;
        let mut start = DEVICE_ADDRESSES.start.next_multiple_of(alignment);
        for (&next, &length) in &self.taken {
            if start + size <= next {
                break;
            }
            start = start.max((next + length).next_multiple_of(alignment));
        }
        require(start + size <= DEVICE_ADDRESSES.end, OUT_OF_MEMORY)?;
        self.taken.insert(start, size);
        Ok(start)
    }

    /// Takes this very range, if it is free.
    pub fn reserve_at(&mut self, start: usize, size: usize) -> bool {
        let end = start.saturating_add(size);
        let last = self.taken.range(..end).next_back();
        let is_free = DEVICE_ADDRESSES.contains(&start)
            && end <= DEVICE_ADDRESSES.end
            && last.is_none_or(|(base, length)| base + length <= start);
        if is_free {
            self.taken.insert(start, size);
        }
        is_free
    }

    pub fn unreserve(&mut self, start: usize, size: usize) -> Status {
        require(
            self.taken.get(&start) == Some(&size) && self.is_vacant(start, size),
            INVALID_VALUE,
        )?;
        self.taken.remove(&start);
        Ok(())
    }

    pub fn allocate(&mut self, size: usize, kind: Kind) -> Status<usize> {
        let (start, block) = if matches!(kind, Kind::Managed | Kind::Pinned) {
            let block = Block::new(size, PAGE)?;
            (block.start, block)
        } else {
            require(size <= self.free_bytes(), OUT_OF_MEMORY)?;
            let block = Block::for_device(size)?;
            (self.reserve(size, DEVICE_ALIGNMENT)?, block)
        };
        self.regions.insert(
            start,
            Region {
                size,
                kind,
                host: block.start,
                _owner: Some(block),
            },
        );
        Ok(start)
    }

    pub fn register(&mut self, start: usize, size: usize) {
        self.regions.insert(
            start,
            Region {
                size,
                kind: Kind::Registered,
                host: start,
                _owner: None,
            },
        );
    }

    /// Puts the start of `block` at `start`, inside a reservation.
    pub fn map(&mut self, start: usize, size: usize, block: Arc<Block>) -> Status {
        require(size > 0 && size <= block.layout.size(), INVALID_VALUE)?;
        let (base, length) = self
            .taken
            .range(..=start)
            .next_back()
            .ok_or(INVALID_VALUE)?;
        let fits = start.saturating_add(size) <= base + length;
        require(fits && self.is_vacant(start, size), INVALID_VALUE)?;
        let region = Region {
            size,
            kind: Kind::Mapped,
            host: block.start,
            _owner: Some(block),
        };
        self.regions.insert(start, region);
        Ok(())
    }

    /// Ends the region at `start` if it is of one of `kinds`, and gives its size.
    pub fn free(&mut self, start: usize, kinds: &[Kind]) -> Status<usize> {
        let region = self
            .regions
            .get(&start)
            .filter(|region| kinds.contains(&region.kind));
        let &Region { size, kind, .. } = region.ok_or(INVALID_VALUE)?;
        self.regions.remove(&start);
        if kind != Kind::Mapped {
            self.taken.remove(&start);
        }
        Ok(size)
    }

    pub fn free_bytes(&self) -> usize {
        let on_device = self.regions.range(DEVICE_ADDRESSES);
        TOTAL_MEMORY.saturating_sub(on_device.map(|(_, region)| region.size).sum())
    }

    pub fn is_vacant(&self, start: usize, size: usize) -> bool {
        let last = self.regions.range(..start.saturating_add(size)).next_back();
        last.is_none_or(|(base, region)| base + region.size <= start)
    }

    /// The region that holds `address`, and where it starts.
    pub fn find(&self, address: usize) -> Status<(usize, &Region)> {
        let (&start, region) = self
            .regions
            .range(..=address)
            .next_back()
            .ok_or(INVALID_VALUE)?;
        require(address - start < region.size, INVALID_VALUE)?;
        Ok((start, region))
    }

    /// The host ranges behind a device range. Only neighbouring mappings join up.
    pub fn pieces(&self, mut address: usize, mut size: usize) -> Status<Vec<(usize, usize)>> {
        let mut pieces = Vec::new();
        while size > 0 {
            let (start, region) = self.find(address)?;
            let length = size.min(start + region.size - address);
            let alone = length == size && pieces.is_empty();
            require(alone || region.kind == Kind::Mapped, INVALID_VALUE)?;
            pieces.push((region.host + (address - start), length));
            address += length;
            size -= length;
        }
        Ok(pieces)
    }

    /// Whether `address` can only be meant for the device.
    pub fn is_device_address(address: usize) -> bool {
        DEVICE_ADDRESSES.contains(&address)
    }
}
