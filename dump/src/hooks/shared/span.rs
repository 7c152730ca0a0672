//! Finds the memory that an address leads to, and reads it.

use crate::hooks::shared::stream::{Halt, Stream};
use crate::os::memory;
use crate::track::driver::{Real, current_device};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUmemLocationType, CUmemorytype, CUpointer_attribute};
use std::ops::Range;
use trace_format::buffers::SavedBlock;
use trace_format::python::StackId;
use trace_format::replayable::Rows;
use trace_model::{Allocation, MemoryKind, Model};

/// A word outside this is no device address, and the driver is not asked about it.
const DEVICE_ADDRESSES: Range<u64> = 1 << 32..1 << 57;

/// How far outside its blocks a kernel may stray and still replay as it ran.
const MARGIN: u64 = 32 << 10;

/// Why memory could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Device(#[from] Halt),
    #[error("the host's memory at {0:#x} cannot be read")]
    Host(u64),
}

/// An allocator's block, an allocation, or mappings that touch: an array can straddle those.
#[derive(Clone, Copy)]
pub struct Span {
    /// The id of its first allocation, unless only the driver knows of it.
    pub allocation: Option<u64>,
    pub block: Option<SavedBlock>,
    pub kind: MemoryKind,
    /// Its first byte, as the device sees it.
    pub address: u64,
    pub bytes: u64,
    /// Its first byte as the host sees it, if it is the host's memory.
    host: Option<u64>,
}

/// What the model says of an address, copied so that the driver can be asked with no lock held.
pub struct Clue {
    address: u64,
    /// The allocation that holds it, among the mappings that touch that.
    allocations: Vec<Allocation>,
    /// The part of those that matters, if an allocator has told. Empty if it has not given it out.
    part: Option<Range<u64>>,
    block: Option<SavedBlock>,
}

impl Clue {
    pub fn new(model: &Model, address: u64) -> Self {
        let spare = || model.is_spare(address).then_some(address..address);
        let block = model
            .sure_block(address)
            .map(|(block, _)| (block.id, block.stack));
        Self::of_part(model, address, model.part(address).or_else(spare), block)
    }

    /// Like [`Self::new`], for a pointer of a launch. A graph's node gives the id of its kernel.
    pub fn in_launch(model: &Model, node_kernel: Option<u32>, address: u64) -> Self {
        match node_kernel.and_then(|kernel| model.node_block(kernel, address)) {
            Some(then) => Self::of_part(model, address, Some(then.range.clone()), then.block),
            None => Self::new(model, address),
        }
    }

    /// Like [`Self::new`], for the block that was last at an address and has been freed.
    pub fn of_freed(model: &Model, address: u64) -> Option<Self> {
        let (block, _) = model.freed_block(address)?;
        // Other blocks may have taken some of it since.
        let is_its = |at: &u64| (model.freed_block(*at)).is_some_and(|found| found.0 == block);
        let start = Some(block.address).filter(is_its)?;
        let end = model.next_block_start(start..block.end());
        let part = Some(start..end).filter(|part| part.contains(&address))?;
        Some(Self::of_part(
            model,
            address,
            Some(part),
            Some((block.id, block.stack)),
        ))
    }

    /// Like [`Self::new`], as if there were no blocks.
    pub fn of_allocation(model: &Model, address: u64) -> Self {
        Self::of_part(model, address, None, None)
    }

    fn of_part(
        model: &Model,
        address: u64,
        part: Option<Range<u64>>,
        block: Option<(u64, u32)>,
    ) -> Self {
        let near = part.as_ref().map_or(0..u64::MAX, with_margins);
        let find = |address: u64| model.find(address).map(|found| found.0);
        let mapping = |address| {
            find(address).filter(|found| {
                found.kind == MemoryKind::Mapped
                    && found.address < near.end
                    && near.start < found.end()
            })
        };
        let allocations = match mapping(address) {
            Some(held) => {
                let below = std::iter::successors(Some(held), |one| mapping(one.address - 1));
                let run = std::iter::successors(below.last(), |one| mapping(one.end()));
                run.cloned().collect()
            }
            None => Vec::from_iter(find(address).cloned()),
        };
        Self {
            address,
            allocations,
            part,
            block: block.map(|(id, stack)| SavedBlock {
                id,
                stack: StackId(stack),
            }),
        }
    }

    /// A context must be current. With `may_fail`, the driver is asked what the model cannot say.
    pub fn span(&self, may_fail: bool) -> Option<Span> {
        let Some(part) = &self.part else {
            return self.whole(may_fail);
        };
        (!part.is_empty()).then_some(())?;
        let span = self.narrowed(part.clone())?;
        let block = self.block;
        Some(Span { block, ..span })
    }

    /// The part with its margins, or in spare memory just those. An allocation has none.
    pub fn surroundings(&self) -> Option<Span> {
        self.narrowed(with_margins(self.part.as_ref()?))
    }

    fn narrowed(&self, range: Range<u64>) -> Option<Span> {
        let whole = self.whole(false)?;
        let offset = |at: u64| {
            let start = whole.host.unwrap_or(whole.address);
            at.saturating_sub(start).min(whole.bytes)
        };
        let first = self.allocations.iter().find(|one| one.end() > range.start);
        Some(Span {
            allocation: first.map(|one| one.id),
            ..whole.between(offset(range.start), offset(range.end))
        })
        .filter(|span| span.bytes > 0)
    }

    fn whole(&self, may_fail: bool) -> Option<Span> {
        let Some(first) = self.allocations.first() else {
            return may_fail.then(|| Span::from_driver(self.address))?;
        };
        if first.kind == MemoryKind::Mapped {
            let holds = |one: &Allocation| (one.address..one.end()).contains(&self.address);
            let mut runs = self.allocations.split(|one| is_closed(one.address));
            let run = runs.find(|run| run.iter().any(holds))?;
            return Some(Span::new(&run[0], run.last()?.end() - run[0].address));
        }
        match first.size {
            Some(bytes) => Some(Span::new(first, bytes)),
            None => Span::from_driver(self.address).map(|span| Span {
                allocation: Some(first.id),
                ..span
            }),
        }
    }
}

fn with_margins(part: &Range<u64>) -> Range<u64> {
    part.start.saturating_sub(MARGIN)..part.end.saturating_add(MARGIN)
}

/// Whether the current device was given no access to a mapping.
fn is_closed(address: u64) -> bool {
    let kind = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    let location = [kind.0, current_device().unwrap_or(0) as u32];
    // SAFETY: a `CUmemLocation` is its type and an ordinal, and the other pointer is the output.
    output(|flags| unsafe { Real.cuMemGetAccess(flags, location.as_ptr().cast(), address) })
        == Ok(0)
}

impl Span {
    fn new(allocation: &Allocation, bytes: u64) -> Self {
        Self {
            allocation: Some(allocation.id),
            block: None,
            kind: allocation.kind,
            address: allocation.alias.unwrap_or(allocation.address),
            bytes,
            // The processor may have no access to a mapping of host memory.
            host: matches!(allocation.kind, MemoryKind::Pinned | MemoryKind::Registered)
                .then_some(allocation.address),
        }
    }

    /// Device memory that is in no allocation that we saw.
    pub fn unseen(address: u64, bytes: u64) -> Self {
        Self {
            allocation: None,
            block: None,
            kind: MemoryKind::Plain,
            address,
            bytes,
            host: None,
        }
    }

    fn from_driver(address: u64) -> Option<Self> {
        let (mut start, mut bytes) = (0, 0);
        // SAFETY: both pointers are to locals.
        let known = DEVICE_ADDRESSES.contains(&address)
            && unsafe { Real.cuMemGetAddressRange_v2(&mut start, &mut bytes, address) }.is_ok();
        Some(Self::unseen(start, bytes as u64))
            .filter(|span| known && span.offset_of(address).is_some())
    }

    /// What lies between two offsets in it.
    pub fn between(&self, from: u64, to: u64) -> Self {
        Self {
            block: None,
            address: self.address + from,
            bytes: to - from,
            host: self.host.map(|host| host + from),
            ..*self
        }
    }

    /// How far into it an address lies, whether as the host or as the device sees it.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let offset = |start| Some(address.wrapping_sub(start)).filter(|&at| at < self.bytes);
        offset(self.address).or_else(|| offset(self.host?))
    }

    pub fn read(&self, stream: &Stream, offset: u64, into: &mut [u8]) -> Result<(), ReadError> {
        match self.host {
            Some(host) => read_host(host + offset, into),
            None => Ok(stream.read(self.address + offset, into)?),
        }
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let size = trace_format::size::format(self.bytes);
        match (self.block, self.allocation) {
            (Some(block), _) => write!(f, "block {} ({size})", block.id),
            (None, Some(id)) => write!(f, "allocation {id} ({size})"),
            (None, None) => write!(f, "the {size} at {:#x}", self.address),
        }
    }
}

/// Whether the driver knows an address as the device's.
pub fn is_on_device(address: u64) -> bool {
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    // SAFETY: the output of this attribute is an `unsigned`.
    let kind = output(|kind: *mut u32| unsafe {
        Real.cuPointerGetAttribute(kind.cast(), attribute, address)
    });
    kind == Ok(CUmemorytype::CU_MEMORYTYPE_DEVICE.0)
}

/// Reads from rows of the host's memory as if no gaps lay between them.
pub fn read_rows(rows: Rows, offset: u64, into: &mut [u8]) -> Result<(), ReadError> {
    (rows.pieces(offset, into.len())).try_for_each(|(at, part)| read_host(at, &mut into[part]))
}

pub fn read_host(address: u64, into: &mut [u8]) -> Result<(), ReadError> {
    cuda_image::Memory::read(&memory::Checked, address, into)
        .then_some(())
        .ok_or(ReadError::Host(address))
}
