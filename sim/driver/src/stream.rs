//! Streams, their capture into graphs, events and host callbacks.

use crate::arguments::Out;
use crate::entry_point::{Status, require};
use crate::errors::*;
use crate::execution::{perform, wait};
use crate::graph_nodes::Content;
use crate::handles::Handle;
use crate::objects::Capture;
use crate::prepared::Prepared;
use crate::stalls::Outcome;
use crate::state::{State, state, state_in_context};
use cuda_types::{CUresult, CUstreamCaptureStatus as CaptureStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

/// The null stream, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const DEFAULT_STREAMS: std::ops::RangeInclusive<Handle> = 0..=2;

impl Capture {
    /// Waiting for work that is only being recorded is an error, and ruins the recording.
    fn spoil(&mut self) -> Status {
        self.spoiled = true;
        Err(STREAM_CAPTURE_UNSUPPORTED)
    }
}

impl State {
    /// Checks `stream`, and gives its capture if one is under way.
    pub fn capture(&mut self, stream: Handle) -> Status<Option<&mut Capture>> {
        if DEFAULT_STREAMS.contains(&stream) {
            return Ok(None);
        }
        Ok(self.streams.get(stream)?.as_mut())
    }

    /// Asks about every stream, which no capture survives.
    pub fn wait_for_device(&mut self) -> Status {
        (self.streams.values().flatten()).try_for_each(Capture::spoil)?;
        self.stalls.query_all()
    }
}

/// Does `work` now, outside the lock, or adds it to the stream's capture.
pub fn enqueue(stream: Handle, work: impl Fn() -> Status + Send + Sync + 'static) -> Status {
    if let Some(capture) = state_in_context()?.capture(stream)? {
        require(!capture.spoiled, STREAM_CAPTURE_INVALIDATED)?;
        capture.graph.append(Content::Host(Arc::new(work)));
        return Ok(());
    }
    perform(stream, || work().map(|()| Outcome::Done))
}

/// Like [`enqueue`], for a kernel.
pub fn enqueue_kernel(stream: Handle, kernel: Prepared) -> Status {
    if let Some(capture) = state_in_context()?.capture(stream)? {
        require(!capture.spoiled, STREAM_CAPTURE_INVALIDATED)?;
        capture.graph.append(Content::Kernel(kernel));
        return Ok(());
    }
    perform(stream, || Ok(kernel.run()))
}

fn query(stream: Handle) -> Status {
    let mut state = state_in_context()?;
    state.capture(stream)?.map_or(Ok(()), Capture::spoil)?;
    state.stalls.query(stream)
}

fn query_event(event: Handle) -> Status {
    let mut state = state()?;
    state.events.get(event)?;
    state.stalls.query(event)
}

fn create(stream: Out<Handle>) -> Status {
    stream.set_with(|| Ok(state_in_context()?.streams.add(None)))
}

entry_points! {
    fn [cuStreamCreate @ 2000] (stream: Out<Handle>, _flags: u32) {
        create(stream)
    }
    fn [cuStreamCreateWithPriority @ 5050] (stream: Out<Handle>, _flags: u32, _priority: i32) {
        create(stream)
    }
    fn [cuStreamDestroy_v2 @ 4000] (stream: Handle) {
        state()?.streams.remove(stream)?;
        state().map(|mut state| state.stalls.forget(stream))
    }
    fn [cuStreamSynchronize @ 2000, cuStreamSynchronize_ptsz @ 7000] (stream: Handle) {
        wait(|| query(stream))
    }
    fn [cuStreamQuery @ 2000, cuStreamQuery_ptsz @ 7000] (stream: Handle) {
        query(stream)
    }
    fn [cuStreamGetId @ 12000, cuStreamGetId_ptsz @ 12000] (stream: Handle, id: Out<u64>) {
        id.set(match DEFAULT_STREAMS.contains(&stream) {
            true => crate::context::id(crate::context_stack::current()?)? + stream.max(1) as u64,
            false => state()?.streams.id(stream)?,
        })
    }
    fn [cuStreamWriteValue32_v2 @ 11070, cuStreamWriteValue32_v2_ptsz @ 11070] (
        stream: Handle, address: usize, value: u32, _flags: u32,
    ) {
        require(address.is_multiple_of(4), INVALID_VALUE)?;
        state_in_context()?.memory.pieces(address, 4)?;
        enqueue(stream, move || {
            let state = state()?;
            let host = state.memory.pieces(address, 4)?[0].0;
            // SAFETY: the word is aligned, and the lock keeps its memory from being freed.
            unsafe { AtomicU32::from_ptr(host as *mut u32) }.store(value, Ordering::Release);
            Ok(())
        })
    }
    fn [cuStreamGetCtx @ 9020, cuStreamGetCtx_ptsz @ 9020] (stream: Handle, context: Out<Handle>) {
        let mut state = state()?;
        state.capture(stream)?;
        context.set(crate::context_stack::current().unwrap_or(crate::context::PRIMARY))
    }
    fn [cuStreamWaitEvent @ 3020, cuStreamWaitEvent_ptsz @ 7000] (
        stream: Handle, event: Handle, _flags: u32,
    ) {
        let mut state = state_in_context()?;
        state.capture(stream)?;
        state.events.get(event)?;
        state.stalls.follow(stream, event);
        Ok(())
    }
    fn [cuStreamAddCallback @ 5000, cuStreamAddCallback_ptsz @ 7000] (
        stream: Handle, callback: Option<extern "C" fn(Handle, CUresult, usize)>, data: usize,
        _flags: u32,
    ) {
        let callback = callback.ok_or(INVALID_VALUE)?;
        state_in_context()?.capture(stream)?.map_or(Ok(()), Capture::spoil)?;
        callback(stream, CUresult::CUDA_SUCCESS, data);
        Ok(())
    }
    fn [cuLaunchHostFunc @ 10000, cuLaunchHostFunc_ptsz @ 10000] (
        stream: Handle, callback: Option<extern "C" fn(usize)>, data: usize,
    ) {
        let callback = callback.ok_or(INVALID_VALUE)?;
        enqueue(stream, move || {
            callback(data);
            Ok(())
        })
    }
    fn [cuStreamBeginCapture_v2 @ 10010, cuStreamBeginCapture_v2_ptsz @ 10010] (
        stream: Handle, _mode: u32,
    ) {
        require(!DEFAULT_STREAMS.contains(&stream), STREAM_CAPTURE_UNSUPPORTED)?;
        let mut state = state_in_context()?;
        let capture = state.streams.get(stream)?;
        require(capture.is_none(), ILLEGAL_STATE)?;
        *capture = Some(Capture::default());
        Ok(())
    }
    fn [cuStreamEndCapture @ 10000, cuStreamEndCapture_ptsz @ 10000] (
        stream: Handle, graph: Out<Handle>,
    ) {
        graph.set_with(|| {
            let mut state = state_in_context()?;
            let capture = state.streams.get(stream)?.take().ok_or(ILLEGAL_STATE)?;
            require(!capture.spoiled, STREAM_CAPTURE_INVALIDATED)?;
            Ok(state.graphs.add(capture.graph))
        })
    }
    fn [cuStreamIsCapturing @ 10000, cuStreamIsCapturing_ptsz @ 10000] (
        stream: Handle, status: Out<CaptureStatus>,
    ) {
        status.set(match state_in_context()?.capture(stream)? {
            None => CaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
            Some(capture) if capture.spoiled => CaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Some(_) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
        })
    }
    fn [cuEventCreate @ 2000] (event: Out<Handle>, _flags: u32) {
        event.set_with(|| Ok(state_in_context()?.events.add(None)))
    }
    fn [cuEventDestroy_v2 @ 4000] (event: Handle) {
        state()?.events.remove(event)?;
        state().map(|mut state| state.stalls.forget(event))
    }
    fn [cuEventRecord @ 2000, cuEventRecord_ptsz @ 7000] (event: Handle, stream: Handle) {
        let mut state = state_in_context()?;
        state.capture(stream)?;
        *state.events.get(event)? = Some(Instant::now());
        state.stalls.forget(event);
        state.stalls.follow(event, stream);
        Ok(())
    }
    fn [cuCtxRecordEvent @ 12050] (_context: Handle, event: Handle) {
        let mut state = state()?;
        *state.events.get(event)? = Some(Instant::now());
        state.stalls.follow_all(event);
        Ok(())
    }
    fn [cuEventQuery @ 2000] (event: Handle) {
        query_event(event)
    }
    fn [cuEventSynchronize @ 2000] (event: Handle) {
        wait(|| query_event(event))
    }
    fn [cuEventElapsedTime @ 2000, cuEventElapsedTime_v2 @ 12080] (
        milliseconds: Out<f32>, start: Handle, end: Handle,
    ) {
        let mut state = state()?;
        let start = state.events.get(start)?.ok_or(INVALID_HANDLE)?;
        let end = state.events.get(end)?.ok_or(INVALID_HANDLE)?;
        milliseconds.set(end.duration_since(start).as_secs_f32() * 1000.0)
    }
}
