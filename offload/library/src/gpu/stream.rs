//! Streams and events. They are never destroyed, so their handles are always valid.

use super::error::Result;
use cuda_driver::{Driver, DriverApi, output};
use cuda_types::{CUevent, CUevent_flags, CUstream, CUstream_flags};

#[derive(Clone, Copy)]
pub struct Stream(&'static Driver, pub CUstream);

#[derive(Clone, Copy)]
pub struct Event(CUevent);

impl Event {
    pub fn several(driver: &Driver, count: usize) -> Result<Vec<Self>> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
        // SAFETY: the only pointer is the output.
        let new = || output(|event| unsafe { driver.cuEventCreate(event, flags) });
        (0..count).map(|_| Ok(Self(new()?))).collect()
    }

    pub fn synchronize(self, driver: &Driver) -> Result {
        // SAFETY: the handle is valid.
        Ok(unsafe { driver.cuEventSynchronize(self.0) }?)
    }
}

impl Stream {
    pub fn new(driver: &'static Driver) -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the only pointer is the output.
        let stream = output(|stream| unsafe { driver.cuStreamCreate(stream, flags) })?;
        Ok(Self(driver, stream))
    }

    pub fn record(self, event: Event) -> Result {
        // SAFETY: both handles are valid.
        Ok(unsafe { self.0.cuEventRecord(event.0, self.1) }?)
    }

    pub fn wait_for(self, event: Event) -> Result {
        // SAFETY: both handles are valid.
        Ok(unsafe { self.0.cuStreamWaitEvent(self.1, event.0, 0) }?)
    }

    pub fn synchronize(self) -> Result {
        // SAFETY: the handle is valid.
        Ok(unsafe { self.0.cuStreamSynchronize(self.1) }?)
    }

    /// # Safety
    /// The bytes must be device memory of ours.
    pub unsafe fn fill(self, address: usize, value: u8, bytes: usize) -> Result {
        // SAFETY: nothing else uses those bytes.
        Ok(unsafe { self.0.cuMemsetD8Async(address as _, value, bytes, self.1) }?)
    }
}
