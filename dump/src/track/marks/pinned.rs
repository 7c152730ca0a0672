//! Gets host memory that the current context's work can write to.

use crate::os::mapping::Mapping;
use crate::track::driver::Real;
use cuda_driver::{DriverApi, output};
use cuda_types::{
    CU_MEMHOSTREGISTER_DEVICEMAP, CUmemorytype, CUpointer_attribute, CUstreamCaptureMode,
};
use std::sync::atomic::AtomicU32;

/// Zeroed words, and their address for the device.
#[derive(Clone, Copy)]
pub struct Pinned {
    pub host: &'static [AtomicU32],
    pub device: u64,
}

impl Pinned {
    /// The pages are ours and not the driver's, so they can still be read when the context has ended.
    pub fn new(words: usize) -> Option<Self> {
        let bytes = words * size_of::<u32>();
        let mapping = Mapping::anonymous(bytes).ok()?;
        let start = mapping.start as *mut std::ffi::c_void;
        // Otherwise the call would ruin a capture in the global mode, whichever thread began it.
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointers are to a local, and to pages that stay mapped once they are registered.
        unsafe {
            Real.cuThreadExchangeStreamCaptureMode(&mut mode).ok()?;
            let registered = Real.cuMemHostRegister_v2(start, bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
            let _ = Real.cuThreadExchangeStreamCaptureMode(&mut mode);
            registered.ok()?;
            std::mem::forget(mapping);
            Some(Self {
                device: output(|device| Real.cuMemHostGetDevicePointer_v2(device, start, 0))
                    .ok()?,
                host: std::slice::from_raw_parts(start.cast(), words),
            })
        }
    }

    /// Whether the driver still knows the memory. It forgets it when the context ends.
    pub fn is_registered(device: u64) -> bool {
        let (mut attribute, mut kind) =
            (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
        let mut place = (&raw mut kind).cast();
        // SAFETY: the pointers are to locals, and the attribute has 32 bits. Unlike the function
        // for one attribute, this one logs no error for an unknown address.
        let asked = unsafe { Real.cuPointerGetAttributes(1, &mut attribute, &mut place, device) };
        asked.is_ok() && kind == CUmemorytype::CU_MEMORYTYPE_HOST.0
    }

    /// Splits off so many words from the start.
    pub fn take(&mut self, words: usize) -> Option<Self> {
        let (host, rest) = self.host.split_at_checked(words)?;
        let device = self.device;
        (self.host, self.device) = (rest, device + size_of_val(host) as u64);
        Some(Self { host, device })
    }
}
