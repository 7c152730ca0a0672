//! Waits for one of the program's streams, and reads device memory through it.
//!
//! Nothing is created in the program's context, so its addresses and handles stay what they would be.

use crate::hooks::shared::{graph_captures::GraphCaptures, stream_handle::StreamHandle};
use crate::os::clock;
use crate::track::driver::{CurrentContext, Real};
use cuda_api::Status;
use cuda_driver::{CallError, DriverApi};
use cuda_types::{CUDA_MEMCPY3D, CUresult, CUstream};
use std::time::{Duration, Instant};

/// Most kernels end within this, and are not slept through.
const EAGER: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// Why work of ours on a stream stopped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Halt {
    #[error("a stream is being captured into a graph")]
    Capturing,
    #[error("the driver answered {0}")]
    Failed(Status),
}

/// A stream whose context is current for as long as this lasts.
pub struct Stream<'a> {
    handle: StreamHandle,
    captures: &'a GraphCaptures,
    /// A launch can take its context from its stream, on a thread that has none or another.
    _context: Option<CurrentContext>,
}

impl<'a> Stream<'a> {
    /// Returns once all the work on a stream is done.
    pub fn idle(captures: &'a GraphCaptures, handle: StreamHandle) -> Result<Self, Halt> {
        let permit = captures.permit().ok_or(Halt::Capturing)?;
        let stream = Self {
            handle,
            captures,
            _context: handle.context().map(CurrentContext::enter),
        };
        // A newer driver may have a way to begin a capture that we do not know.
        if handle.is_capturing() == Some(true) {
            return Err(Halt::Capturing);
        }
        drop(permit);
        stream.wait().map(|()| stream)
    }

    /// Returns once all the work of the stream's context is done.
    pub fn idle_context(captures: &'a GraphCaptures, handle: StreamHandle) -> Result<Self, Halt> {
        let stream = Self::idle(captures, handle)?;
        // SAFETY: it takes nothing.
        stream
            .permitted(|| unsafe { Real.cuCtxSynchronize() })
            .map(|()| stream)
    }

    /// Makes driver calls that a capture must not meet.
    fn permitted(&self, calls: impl FnOnce() -> Result<(), CallError>) -> Result<(), Halt> {
        let _permit = self.captures.permit().ok_or(Halt::Capturing)?;
        calls().map_err(|error| Halt::Failed(error.status()))
    }

    /// Polls, so that it can give way to a capture: the kernel may be waiting for that very thread.
    pub fn wait(&self) -> Result<(), Halt> {
        let start = Instant::now();
        loop {
            // SAFETY: the program's call uses the stream.
            match self.permitted(|| unsafe { Real.cuStreamQuery(self.handle.raw()) }) {
                Err(Halt::Failed(status)) if status.is(CUresult::CUDA_ERROR_NOT_READY) => {
                    pause(start.elapsed())
                }
                Err(Halt::Failed(status)) if status.is(CUresult::CUDA_ERROR_NOT_SUPPORTED) => break,
                Err(halt) => return Err(halt),
                Ok(()) => break,
            }
        }
        // This is what is sure to report a fault. By now it has nothing to wait for.
        // SAFETY: the program's call uses the stream.
        self.permitted(|| unsafe { Real.cuStreamSynchronize(self.handle.raw()) })
    }

    /// Copies from the device. On the default stream, the copy would wait for other streams too.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Halt> {
        let (host, length) = (into.as_mut_ptr().cast(), into.len());
        // SAFETY: the destination and length are a slice's, and the driver checks the source.
        self.copy(|stream| unsafe { Real.cuMemcpyDtoHAsync_v2(host, address, length, stream) })
    }

    /// Copies rows from the device.
    ///
    /// # Safety
    /// The destination must have room for them.
    pub unsafe fn read_shaped(&self, copy: &CUDA_MEMCPY3D) -> Result<(), Halt> {
        // SAFETY: the destination has room, and the driver checks the source.
        self.copy(|stream| unsafe { Real.cuMemcpy3DAsync_v2(copy, stream) })
    }

    /// One permit covers both calls: the copy must have ended before its destination is given up.
    fn copy(&self, start: impl FnOnce(CUstream) -> Result<(), CallError>) -> Result<(), Halt> {
        let stream = self.handle.raw();
        // SAFETY: the program's call uses the stream.
        self.permitted(|| start(stream).and_then(|()| unsafe { Real.cuStreamSynchronize(stream) }))
    }
}

fn pause(waited: Duration) {
    match waited < EAGER {
        true => std::thread::yield_now(),
        false => clock::sleep((waited / 16).min(LONGEST_SLEEP)),
    }
}
