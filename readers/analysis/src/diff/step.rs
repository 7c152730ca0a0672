//! A call reduced to what should be the same in two runs.

use crate::diff::comparison::Ambiguity;
use std::hash::{BuildHasher, Hash};
use std::num::NonZeroU64;
use std::ops::Range;
use trace_model::{Allocation, MemoryKind};

/// The groups of fields that follow a call's arguments, which are numbered from 0.
pub const CONTEXT: u32 = 64;
pub const MODULE: u32 = 65;
pub const KERNEL: u32 = 66;
pub const PARAMETERS: u32 = 67;

/// Caching allocators align their blocks to at least this.
pub const BLOCK_ALIGNMENT: u64 = 256;
/// The smallest allocation that may be a pool of such blocks.
const POOL_BYTES: u64 = 64 << 10;
/// PyTorch asks the driver for multiples of this.
pub const SEGMENT_BYTES: u64 = 2 << 20;

#[inline(always)]
pub fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// A handle or an allocation of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    /// Tells it from the run's others.
    pub id: u64,
    /// How it was made. Objects of two runs can only stand for each other if this agrees.
    pub origin: u64,
    /// The thread that made it.
    pub maker: u32,
    pub pool: Pool,
    /// Whether it is memory that holds nothing until a call writes it.
    pub starts_blank: bool,
    /// For a pointer, the allocator's block that it leads into.
    pub block: Option<InBlock>,
}

/// The block that a pointer leads into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InBlock {
    pub id: NonZeroU64,
    /// The pointer's offset in it.
    pub offset: u64,
}

/// Where else an allocator may have put a tensor that lies in an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Nowhere,
    /// At another offset.
    Within,
    /// Also in another allocation of this kind.
    Segment,
}

impl Object {
    #[inline]
    pub fn of(allocation: &Allocation) -> Self {
        use MemoryKind::*;
        Self {
            id: allocation.id.wrapping_mul(2),
            origin: hash((allocation.kind as u8, allocation.size, &allocation.name)),
            maker: allocation.made.tid,
            pool: match allocation.size.unwrap_or(0) {
                ..POOL_BYTES => Pool::Nowhere,
                _ if allocation.kind == Global => Pool::Nowhere,
                size if size.is_multiple_of(SEGMENT_BYTES) => Pool::Segment,
                _ => Pool::Within,
            },
            starts_blank: matches!(allocation.kind, Plain | Pitched | Async | Pooled | Mapped)
                && !allocation.is_host(),
            block: None,
        }
    }

    /// The object and an offset, without what an allocator's choice of place decides.
    #[inline]
    pub fn unplaced(self, offset: u64) -> (u64, u64) {
        match self.pool {
            Pool::Nowhere => (self.origin, offset),
            Pool::Within => (self.origin, offset % BLOCK_ALIGNMENT),
            Pool::Segment => (0, offset % BLOCK_ALIGNMENT),
        }
    }
}

/// What a field that differs amounts to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    Counts,
    Remark(Ambiguity),
}

/// Where a struct lies in [`Step::bytes`], and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The kernel's id in its run, and the parameter's index.
    pub kernel: u32,
    pub parameter: u32,
    pub start: u32,
    pub length: u32,
    /// How far it starts behind an 8-byte boundary of the kernel's parameters.
    pub skew: u8,
}

impl Layout {
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

/// What a call does with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Makes,
    /// Gives out one that exists already.
    Finds,
    Takes,
    Ends,
    /// Puts a new object in its place, whichever it was.
    Replaces,
    /// Points at it from inside a struct.
    Embeds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    /// Not recorded, and nor is the rest of its group.
    Unknown,
    /// Not comparable.
    Any,
    /// A number, or the hash of a text.
    Exact(u64),
    /// A gauge or a serial number. It may differ between equal runs, which is worth a remark.
    Loose(u64),
    /// A number, unless it is a host address in both runs.
    Wide(u64),
    /// A struct that is passed to a kernel, with the hash of its bytes other than pointers.
    Struct(u64, Layout),
    /// An address outside every allocation.
    Address,
    /// A handle, or an offset into an allocation.
    Object(Object, u64, Use),
}

impl Atom {
    /// Whether the two agree whatever else is known, and teach nothing.
    #[inline]
    pub fn is_plainly(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b))
            | (Self::Loose(a), Self::Loose(b))
            | (Self::Wide(a), Self::Wide(b))
            | (Self::Struct(a, _), Self::Struct(b, _)) => a == b,
            (Self::Any, Self::Any) => true,
            _ => false,
        }
    }
}

/// One field. A step's leaves are sorted by place.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    /// The group, and the position in it.
    pub place: (u32, u32),
    pub atom: Atom,
}

/// Names a call of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub thread: u32,
    pub number: u64,
}

impl Site {
    pub fn of(event: &trace_model::Event) -> Self {
        let (thread, number) = (event.raw.thread, event.raw.number);
        Self { thread, number }
    }
}

/// Orders the calls of both runs: the process's steps so far, then its calls so far.
pub type Position = (u64, u64);

/// Hashes of a step, from the least telling to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    pub function: u64,
    /// With the kernel. For a query, with the question.
    pub coarse: u64,
    /// With all that can be compared without knowing which objects correspond, but not where
    /// tensors lie in their pools.
    pub unplaced: u64,
    /// With that too.
    pub exact: u64,
}

/// A launch whose buffers `--snapshot` may have saved.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The kernel's id, and which of its launches this is.
    pub launch: (u32, u64),
    pub parameters: Vec<u8>,
    /// The address in each leaf that points into an allocation, by the leaf's index.
    pub addresses: Vec<(usize, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub site: Site,
    pub position: Position,
    pub keys: Keys,
    pub status: Option<cuda_api::Status>,
    /// For a call of which only the name is known, the hash of the error that a log gives.
    pub failure: Option<u64>,
    /// Whether it asks about a device or the driver.
    pub asks_device: bool,
    /// Whether it frees, unloads or destroys something.
    pub releases: bool,
    /// Whether earlier calls of its thread may have been dropped from the trace.
    pub is_past_gap: bool,
    /// Whether it launches a kernel that the catalog lacks.
    pub lacks_kernel: bool,
    /// For a copy or a memset of one stretch of memory, what it does.
    pub transfer: Option<Transfer>,
    pub snapshot: Option<Box<Snapshot>>,
    pub leaves: Vec<Leaf>,
    /// The structs that it passes to kernels.
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The groups of its arguments. A memset has no source.
    pub destination: u32,
    pub source: Option<u32>,
    pub bytes: u64,
}

impl Step {
    #[inline]
    pub fn returned_as(&self, other: &Self) -> bool {
        self.status == other.status && self.failure == other.failure
    }

    /// The object that it ends.
    pub fn ended(&self) -> Option<Object> {
        self.leaves.iter().find_map(|leaf| match leaf.atom {
            Atom::Object(object, _, Use::Ends) => Some(object),
            _ => None,
        })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.leaves.len() * size_of::<Leaf>() + self.bytes.len()
    }
}
