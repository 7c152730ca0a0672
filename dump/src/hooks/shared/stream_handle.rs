//! Names one of the program's streams, and asks the driver about it.

use crate::os::threads;
use crate::track::driver::Real;
use cuda_api::{Call, PER_THREAD_STREAM};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUstream, CUstreamCaptureStatus};

/// A stream's handle, and for a per-thread default stream its thread.
pub type StreamId = (u64, u64);

/// The handle of the stream that the program's current call uses. It means the same to every function.
#[derive(Clone, Copy)]
pub struct StreamHandle(pub u64);

impl StreamHandle {
    /// The stream that a call works on.
    pub fn of(call: &Call) -> Self {
        Self(call.stream())
    }

    pub fn raw(self) -> CUstream {
        self.0 as _
    }

    pub fn id(self) -> StreamId {
        match self.0 {
            PER_THREAD_STREAM => (PER_THREAD_STREAM, threads::handle()),
            handle => (handle, 0),
        }
    }

    /// Whether the driver says that it is being captured, if it will say.
    pub fn is_capturing(self) -> Option<bool> {
        let mut state = CUstreamCaptureStatus(0);
        // SAFETY: the program's call uses the stream, and the pointer is to a local.
        unsafe { Real.cuStreamIsCapturing(self.raw(), &mut state) }.ok()?;
        Some(state.0 != 0)
    }

    /// Whether all its work has ended.
    pub fn is_idle(self) -> bool {
        // SAFETY: the program's call uses the stream.
        unsafe { Real.cuStreamQuery(self.raw()) }.is_ok()
    }

    /// Its context, which need not be the current one. A default stream has none of its own.
    pub fn context(self) -> Option<u64> {
        // SAFETY: the program's call uses the stream, and the only pointer is the output.
        let ask = || output(|context| unsafe { Real.cuStreamGetCtx(self.raw(), context) });
        Some((self.0 > PER_THREAD_STREAM).then(ask)?.ok()? as u64)
    }
}
