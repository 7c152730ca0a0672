//! Finds the memory that an address leads to, and reads it.

use crate::hooks::shared::stream::{Halt, Stream};
use crate::os::memory;
use crate::track::driver::{Real, current_device};
use cuda_driver::{DriverApi, output};
use cuda_types::CUmemLocationType;
use std::ops::Range;
use trace_model::{Allocation, MemoryKind, Model};

/// A word outside this is no device address, and the driver is not asked about it.
const DEVICE_ADDRESSES: Range<u64> = 1 << 32..1 << 57;

/// Why memory could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Device(#[from] Halt),
    #[error("the host's memory at {0:#x} cannot be read")]
    Host(u64),
}

/// An allocation, or mappings that touch: an array of PyTorch's can straddle those.
#[derive(Clone, Copy)]
pub struct Span {
    /// The id of its first allocation, unless only the driver knows of it.
    pub allocation: Option<u64>,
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
}

impl Clue {
    pub fn new(model: &Model, address: u64) -> Self {
        let find = |address: u64| model.find(address).map(|found| found.0);
        let mapping = |address| find(address).filter(|found| found.kind == MemoryKind::Mapped);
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
        }
    }

    /// A context must be current. With `may_fail`, the driver is asked what the model cannot say.
    pub fn span(self, may_fail: bool) -> Option<Span> {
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
        match self.allocation {
            Some(id) => write!(f, "allocation {id} ({size})"),
            None => write!(f, "the {size} at {:#x}", self.address),
        }
    }
}

pub fn read_host(address: u64, into: &mut [u8]) -> Result<(), ReadError> {
    cuda_image::Memory::read(&memory::Checked, address, into)
        .then_some(())
        .ok_or(ReadError::Host(address))
}
