//! The driver that the recorded calls go to, and the same driver for the replay's own calls.
//!
//! Under the recorder, the first is the recorder and the second leads past it.

use crate::Options;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::{CUevent, CUevent_flags, CUstream, CUstream_flags, CUstreamCaptureMode};
use std::ffi::CStr;
use trace_format::note::{Kind, WORDS};
use trace_format::python::StackId;

/// The functions of `dump/src/entry/requests.rs`.
struct Recorder {
    call: extern "C" fn(u32, bool),
    block: extern "C" fn(u8, &[u64; WORDS]),
    window: extern "C" fn(bool),
}

pub struct Drivers {
    pub program: Driver,
    pub own: Driver,
    recorder: Option<Recorder>,
}

/// # Safety
/// `T` must be the type of the export.
unsafe fn export<T>(recorder: &Driver, name: &CStr) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    (recorder.symbol(name)).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

impl Drivers {
    pub fn load(options: &Options) -> Result<Self, cuda_driver::Error> {
        let program = match options.is_recorded {
            true => Driver::load_as_program()?,
            false => Driver::load(options.driver.as_deref())?,
        };
        // SAFETY: the recorder comes with this build, whose exports have these types.
        let find = || unsafe {
            Some(Recorder {
                call: export(&program, c"cutape_replay_call")?,
                block: export(&program, c"cutape_replay_block")?,
                window: export(&program, c"cutape_window")?,
            })
        };
        Ok(Self {
            recorder: options.is_recorded.then(find).flatten(),
            own: Driver::load(options.driver.as_deref())?,
            program,
        })
    }

    pub fn is_recorded(&self) -> bool {
        self.recorder.is_some()
    }

    /// Tells the recorder where the next call comes from, and whether its work is done already.
    pub fn announce(&self, stack: StackId, is_made: bool) {
        self.recorder
            .iter()
            .for_each(|recorder| (recorder.call)(stack.0, is_made));
    }

    pub fn tell_of_block(&self, kind: Kind, words: &[u64]) {
        let words = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        self.recorder
            .iter()
            .for_each(|recorder| (recorder.block)(kind.0, &words));
    }

    pub fn set_window(&self, is_open: bool) {
        self.recorder
            .iter()
            .for_each(|recorder| (recorder.window)(is_open));
    }

    /// Makes calls of our own, which must not ruin a graph capture that is under way.
    pub fn aside<T>(&self, work: impl FnOnce(&Driver) -> T) -> T {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        let mut exchange = || unsafe { self.own.cuThreadExchangeStreamCaptureMode(&mut mode) };
        let is_exchanged = exchange().is_ok();
        let result = work(&self.own);
        if is_exchanged {
            _ = exchange();
        }
        result
    }

    /// Does some work on a stream that waits for no other, and waits for it.
    pub fn on_own_stream(
        &self,
        work: impl FnOnce(&Driver, CUstream) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        // SAFETY: the only pointer is the output, and the stream is ours.
        self.aside(|driver| unsafe {
            let stream = output(|stream| {
                driver.cuStreamCreate(stream, CUstream_flags::CU_STREAM_NON_BLOCKING.0)
            })?;
            let result = work(driver, stream).and_then(|()| driver.cuStreamSynchronize(stream));
            _ = driver.cuStreamDestroy_v2(stream);
            result
        })
    }

    /// An event that stands for the work on a stream so far. The caller destroys it.
    pub fn event_behind(&self, stream: u64) -> Result<CUevent, CallError> {
        // SAFETY: the pointers are outputs, and a call has just used the stream.
        self.aside(|driver| unsafe {
            // The stream's context need not be the current one.
            let context = output(|context| driver.cuStreamGetCtx(stream as _, context));
            let is_pushed =
                context.is_ok_and(|context| driver.cuCtxPushCurrent_v2(context).is_ok());
            let event = output(|event| {
                driver.cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)
            });
            let event =
                event.and_then(|event| driver.cuEventRecord(event, stream as _).map(|()| event));
            if is_pushed {
                _ = output(|context| driver.cuCtxPopCurrent_v2(context));
            }
            event
        })
    }
}
