//! Reads the configuration of a `cuLaunchKernelEx` where it lies.

use crate::os::{known_pages::KnownPages, memory};
use cuda_types::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};
use std::mem::offset_of;
use trace_format::varint::little_endian;

const MOST_ATTRIBUTES: usize = 64;

/// The bytes of a `CUlaunchConfig`, and those of its attributes.
#[derive(Clone, Copy, Default)]
pub struct Config<'a> {
    pub fields: &'a [u8],
    pub attributes: &'a [u8],
}

#[inline(always)]
fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    little_endian(&bytes[offset..][..size])
}

impl Config<'_> {
    /// # Safety
    /// The address must be the program's argument for a launch that the driver is about to get.
    #[inline(always)]
    pub unsafe fn read(pages: &mut KnownPages, address: u64) -> Option<Self> {
        let mut view = |address: u64, length: usize| {
            pages.were_readable(address, length).then_some(())?;
            // SAFETY: it was readable, and the driver is about to read it.
            unsafe { memory::view(address, length) }
        };
        let mut config = Self {
            fields: view(address, size_of::<CUlaunchConfig>())?,
            attributes: &[],
        };
        match number(config.fields, offset_of!(CUlaunchConfig, numAttrs), 4) as usize {
            0 => {}
            count @ ..=MOST_ATTRIBUTES => {
                let length = count * size_of::<CUlaunchAttribute>();
                config.attributes = view(config.attributes_at(), length)?;
            }
            _ => return None,
        }
        Some(config)
    }

    #[inline(always)]
    pub fn attributes_at(&self) -> u64 {
        number(self.fields, offset_of!(CUlaunchConfig, attrs), 8)
    }

    #[inline(always)]
    pub fn width(&self) -> u64 {
        number(self.fields, offset_of!(CUlaunchConfig, gridDimX), 4)
    }

    #[inline(always)]
    pub fn stream(&self) -> u64 {
        number(self.fields, offset_of!(CUlaunchConfig, hStream), 8)
    }

    /// Whether it asks for a programmatic dependent launch.
    #[inline(always)]
    pub fn is_dependent(&self) -> bool {
        const DEPENDENT: CUlaunchAttributeID =
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut attributes = self.attributes.chunks_exact(size_of::<CUlaunchAttribute>());
        attributes.any(|one| {
            number(one, offset_of!(CUlaunchAttribute, id), 4) == u64::from(DEPENDENT.0)
                && number(one, offset_of!(CUlaunchAttribute, value), 4) != 0
        })
    }
}
