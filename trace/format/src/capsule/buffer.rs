//! Describes the memory that a capsule holds.

use crate::capsule::flaw::Flaw;
use crate::capsule::{BLOCK_BYTES, limits};
use serde::{Deserialize, Serialize};

/// An allocation or a part of one, a module's global or a CUDA array. Buffers are indexed in the order written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    /// Where it lies.
    pub place: Place,
    /// Its size, which is not 0.
    pub bytes: u64,
    /// Its id among the allocations of the trace.
    pub allocation: Option<u64>,
    /// Which part of that it is, if an allocator has cut it into blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

/// A part of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The allocator's block with this id.
    Block(u64),
    /// What lay beside the blocks. It is of use only at its recorded address.
    Margin,
}

/// How a kernel reaches a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// By address.
    Memory {
        /// As the device sees it.
        address: u64,
        /// How it was allocated.
        kind: MemoryKind,
    },
    /// As a `__device__`, `__constant__` or `__managed__` variable of the kernel's own module.
    Global {
        /// As `cuModuleGetGlobal` takes it.
        name: String,
        /// Where it was. The driver chooses that anew at each load.
        address: u64,
    },
    /// Through a texture or surface object. The bytes are the array's rows, with no gaps.
    Array(ArrayShape),
}

/// How memory was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// Plain or pitched device memory, that of another process, or another module's global.
    Device,
    /// From a memory pool.
    Pooled,
    /// Neighbouring virtual-memory mappings.
    Virtual,
    /// Managed memory.
    Managed,
    /// Pinned or registered host memory.
    Pinned,
}

/// The fields of a `CUDA_ARRAY3D_DESCRIPTOR`, and the length of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayShape {
    /// Width, height and depth in elements. A dimension that is not used is 0.
    pub extent: [u64; 3],
    /// A `CUarray_format`.
    pub format: u32,
    /// Channels in an element.
    pub channels: u32,
    /// `CUDA_ARRAY3D_*` flags.
    pub flags: u32,
    /// The `WidthInBytes` of a copy of the whole array.
    pub row_bytes: u64,
}

impl ArrayShape {
    /// The size of the whole array.
    pub fn bytes(&self) -> u64 {
        let [_, height, depth] = self.extent.map(|length| length.max(1));
        self.row_bytes.saturating_mul(height).saturating_mul(depth)
    }
}

impl Buffer {
    /// Its recorded address. An array has none.
    pub fn address(&self) -> Option<u64> {
        match self.place {
            Place::Memory { address, .. } | Place::Global { address, .. } => Some(address),
            Place::Array(_) => None,
        }
    }

    /// How many blocks it has.
    pub fn blocks(&self) -> usize {
        self.bytes.div_ceil(BLOCK_BYTES as u64) as usize
    }

    /// The offset and the length of one of its blocks.
    pub fn block(&self, index: usize) -> (u64, usize) {
        let offset = index as u64 * BLOCK_BYTES as u64;
        let length = self.bytes.saturating_sub(offset).min(BLOCK_BYTES as u64);
        (offset, length as usize)
    }

    /// `earlier` counts the buffers in front of it.
    pub(crate) fn check(&self, earlier: usize) -> Result<(), Flaw> {
        let end = self.address().unwrap_or(0).saturating_add(self.bytes);
        Err(match &self.place {
            _ if earlier >= limits::BUFFERS => Flaw::BufferCount,
            _ if !(1..=limits::BUFFER_BYTES).contains(&self.bytes) => Flaw::BufferSize(self.bytes),
            _ if self.address() == Some(0) || end > limits::ADDRESS => {
                Flaw::Impossible("a buffer lies at an impossible address")
            }
            Place::Array(shape) if shape.bytes() != self.bytes => {
                Flaw::Impossible("an array's shape does not fit its size")
            }
            Place::Global { name, .. } if name.contains('\0') => {
                Flaw::Impossible("a global's name holds a NUL")
            }
            _ => return Ok(()),
        })
    }
}
