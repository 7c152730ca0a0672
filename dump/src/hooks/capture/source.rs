//! Reads a capsule's buffers from the device, in larger pieces than the capsule's blocks.

use crate::hooks::capture::refusal::Refusal;
use crate::hooks::shared::span::{ReadError, Span};
use crate::hooks::shared::stream::Stream;
use crate::track::driver::Real;
use cuda_driver::DriverApi;
use cuda_types::{CUDA_ARRAY3D_DESCRIPTOR, CUDA_MEMCPY3D, CUmemorytype};
use trace_format::capsule::{ArrayShape, Buffer, MemoryKind, Part, Place};
use trace_model::MemoryKind as Seen;

/// The granularity of mappings, so that no copy spans two.
const WINDOW_BYTES: u64 = 2 << 20;

/// Where the bytes of one of a capsule's buffers are.
#[derive(Clone)]
pub enum Source {
    Memory(Span),
    /// What lies beside blocks.
    Margin(Span),
    Global(String, Span),
    Array(u64, ArrayShape),
}

impl Source {
    /// The array must be live.
    pub fn array(handle: u64) -> Result<Self, Refusal> {
        // SAFETY: zeros are valid for its numbers.
        let mut found: CUDA_ARRAY3D_DESCRIPTOR = unsafe { std::mem::zeroed() };
        // SAFETY: the array is live, and the pointer is to a local.
        unsafe { Real.cuArray3DGetDescriptor_v2(&mut found, handle as _) }
            .map_err(|_| Refusal::UndescribedArray)?;
        let extent = [found.Width, found.Height, found.Depth].map(|length| length as u64);
        let (format, channels, flags) = (found.Format.0, found.NumChannels, found.Flags);
        let channel_bytes =
            trace_model::channel_bytes(found.Format).ok_or(Refusal::ArrayFormat(format))?;
        let row_bytes = extent[0] * u64::from(channels) * channel_bytes;
        Ok(Self::Array(
            handle,
            ArrayShape {
                extent,
                format,
                channels,
                flags,
                row_bytes,
            },
        ))
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Memory(span) | Self::Margin(span) | Self::Global(_, span) => span.bytes,
            Self::Array(_, shape) => shape.bytes(),
        }
    }

    pub fn buffer(&self) -> Buffer {
        let (place, allocation) = match self {
            Self::Memory(span) | Self::Margin(span) => {
                let kind = match span.kind {
                    Seen::Async | Seen::Pooled | Seen::Graph => MemoryKind::Pooled,
                    Seen::Mapped => MemoryKind::Virtual,
                    Seen::Managed => MemoryKind::Managed,
                    Seen::Pinned | Seen::Registered => MemoryKind::Pinned,
                    _ => MemoryKind::Device,
                };
                let address = span.address;
                (Place::Memory { address, kind }, span.allocation)
            }
            Self::Global(name, span) => {
                let (name, address) = (name.clone(), span.address);
                (Place::Global { name, address }, span.allocation)
            }
            Self::Array(_, shape) => (Place::Array(*shape), None),
        };
        Buffer {
            place,
            bytes: self.bytes(),
            allocation,
            part: match self {
                Self::Memory(span) => span.block.map(|block| Part::Block(block.id)),
                Self::Margin(_) => Some(Part::Margin),
                _ => None,
            },
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Memory(span) => span.fmt(f),
            Self::Margin(span) => write!(f, "the margin at {:#x}", span.address),
            Self::Global(name, _) => write!(f, "the variable {name}"),
            Self::Array(handle, _) => write!(f, "the array {handle:#x}"),
        }
    }
}

pub struct Reader<'a> {
    stream: &'a Stream<'a>,
    window: Vec<u8>,
    /// How much of the window was given out.
    used: usize,
}

impl<'a> Reader<'a> {
    pub fn new(stream: &'a Stream<'a>) -> Self {
        Self {
            stream,
            window: Vec::new(),
            used: 0,
        }
    }

    /// Each source must be read in order, from its start.
    pub fn read(
        &mut self,
        source: &Source,
        mut offset: u64,
        mut into: &mut [u8],
    ) -> Result<(), ReadError> {
        while !into.is_empty() {
            if offset == 0 || self.used == self.window.len() {
                self.load(source, offset)?;
            }
            let length = into.len().min(self.window.len() - self.used);
            let (part, rest) = into.split_at_mut(length);
            part.copy_from_slice(&self.window[self.used..][..length]);
            self.used += length;
            (offset, into) = (offset + length as u64, rest);
        }
        Ok(())
    }

    fn load(&mut self, source: &Source, offset: u64) -> Result<(), ReadError> {
        self.used = 0;
        match source {
            Source::Memory(span) | Source::Margin(span) | Source::Global(_, span) => {
                let room = WINDOW_BYTES - (span.address + offset) % WINDOW_BYTES;
                self.window
                    .resize((span.bytes - offset).min(room) as usize, 0);
                span.read(self.stream, offset, &mut self.window)
            }
            Source::Array(handle, shape) => {
                self.load_rows(*handle, shape, offset / shape.row_bytes)
            }
        }
    }

    /// Loads rows of one slice, from the `first` of the whole array on.
    fn load_rows(&mut self, array: u64, shape: &ArrayShape, first: u64) -> Result<(), ReadError> {
        let height = shape.extent[1].max(1);
        let rows = (WINDOW_BYTES / shape.row_bytes).clamp(1, height - first % height);
        self.window.resize((rows * shape.row_bytes) as usize, 0);
        // SAFETY: zeros are valid for its numbers and pointers.
        let mut copy: CUDA_MEMCPY3D = unsafe { std::mem::zeroed() };
        (copy.srcMemoryType, copy.srcArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, array as _);
        (copy.srcY, copy.srcZ) = ((first % height) as usize, (first / height) as usize);
        copy.dstMemoryType = CUmemorytype::CU_MEMORYTYPE_HOST;
        copy.dstHost = self.window.as_mut_ptr().cast();
        (copy.WidthInBytes, copy.Height, copy.Depth) = (shape.row_bytes as usize, rows as usize, 1);
        (copy.dstPitch, copy.dstHeight) = (copy.WidthInBytes, copy.Height);
        // SAFETY: the destination is the window, which has just that many rows.
        Ok(unsafe { self.stream.read_shaped(&copy) }?)
    }
}
