//! Saves the device's live memory before the first work of each window of recording.

use super::globals::Globals;
use super::saver::Saver;
use crate::hooks::shared::{graph_captures::GraphCaptures, stream_handle::StreamHandle};
use crate::os::{clock, lock, pause};
use crate::record::hook::Visit;
use crate::track::driver::{CurrentContext, Real, current_context};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUevent_flags, CUresult};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use trace_format::replayable::{Gap, Item, Rows};
use trace_model::{MemoryKind, Model};

/// How long earlier work may take to end. It may be waiting for this very call.
const PATIENCE: Duration = Duration::from_secs(20);
/// More than one host has.
const DEVICES: u32 = 64;

pub struct Windows {
    captures: &'static GraphCaptures,
    globals: &'static Globals,
    /// How many pauses had ended when the memory was last saved.
    saved: AtomicU64,
    /// The work of other threads waits behind this.
    saving: Mutex<()>,
}

/// Some live memory, and whether it may turn out to have nothing behind it.
struct Part(Range<u64>, bool);

/// All that may hold data. What a caching allocator has not given out holds none.
fn parts(model: &Model, globals: &Globals) -> Result<Vec<Part>, Gap> {
    let mut parts: Vec<Part> = Vec::new();
    for allocation in model.live().filter(|one| !one.is_seen_by_host()) {
        if allocation.kind == MemoryKind::Array {
            return Err(Gap::Arrays);
        }
        let may_be_closed = matches!(allocation.kind, MemoryKind::Mapped | MemoryKind::Graph);
        let size = allocation.size.or(globals.size(allocation.address));
        let (mut at, end) = (
            allocation.address,
            allocation.address.saturating_add(size.unwrap_or(0)),
        );
        while at < end {
            let next = match model.block(at) {
                Some((block, _)) => block.end(),
                None => model.next_block_start(at..end),
            };
            let next = next.clamp(at + 1, end);
            match parts.last_mut() {
                _ if model.is_spare(at) => {}
                Some(last) if last.0.end == at && at > allocation.address => last.0.end = next,
                _ => parts.push(Part(at..next, may_be_closed)),
            }
            at = next;
        }
    }
    Ok(parts)
}

/// Returns once all the work of a context has ended.
fn rest(context: u64) -> Option<()> {
    let (_context, start) = (CurrentContext::enter(context), Instant::now());
    // SAFETY: the driver gave the context, the event is ours, and the only pointer is the output.
    unsafe {
        let event =
            output(|event| Real.cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING.0))
                .ok()?;
        let mut state = Real
            .cuCtxRecordEvent(context as _, event)
            .and_then(|()| Real.cuEventQuery(event));
        while state.is_err_and(|error| error.status().is(CUresult::CUDA_ERROR_NOT_READY))
            && start.elapsed() < PATIENCE
        {
            clock::sleep(Duration::from_millis(1));
            state = Real.cuEventQuery(event);
        }
        _ = Real.cuEventDestroy_v2(event);
        state.ok()
    }
}

impl Windows {
    pub fn new(captures: &'static GraphCaptures, globals: &'static Globals) -> Self {
        Self {
            captures,
            saved: pause::resumptions().into(),
            saving: Mutex::default(),
            globals,
        }
    }

    /// Whether no window waits for its first work.
    pub fn are_saved(&self) -> bool {
        self.saved.load(Ordering::Acquire) == pause::resumptions()
    }

    /// Saves the memory if this is the first work of a window, and says whether it is.
    pub fn open(
        &self,
        visit: &Visit,
        saver: &'static Saver,
        items: &mut Vec<u8>,
    ) -> Result<bool, Gap> {
        let (window, stream) = (pause::resumptions(), StreamHandle::of(visit.call));
        let is_saved = || self.saved.load(Ordering::Acquire) == window;
        if is_saved() || stream.is_capturing() == Some(true) {
            return Ok(false);
        }
        let _saving = lock(&self.saving);
        if is_saved() {
            return Ok(false);
        }
        let _context = stream.context().map(CurrentContext::enter);
        let result = self.save(visit, saver, items);
        self.saved.store(window, Ordering::Release);
        result.map(|()| true)
    }

    fn save(&self, visit: &Visit, saver: &'static Saver, items: &mut Vec<u8>) -> Result<(), Gap> {
        let _permit = self.captures.permit().ok_or(Gap::Busy)?;
        let allocations = &visit.thread.tracker.allocations;
        let primaries = |model: &Model| {
            Vec::from_iter((0..DEVICES).filter_map(|device| model.primary_context(device)))
        };
        // One that has been released has no work.
        allocations
            .read(primaries)
            .into_iter()
            .filter(|&context| context != current_context())
            .for_each(|context| _ = rest(context));
        rest(current_context()).ok_or(Gap::Busy)?;
        let found = allocations.read(|model| parts(model, self.globals));
        for Part(range, may_be_closed) in found? {
            let rows = Rows::linear(range);
            let read = |offset, into: &mut [u8]| {
                // SAFETY: the destination and length are a slice's, and the driver checks the source.
                unsafe {
                    Real.cuMemcpyDtoH_v2(
                        into.as_mut_ptr().cast(),
                        rows.address + offset,
                        into.len(),
                    )
                }
                .ok()
            };
            match saver.save(rows, read, |data| Item::State(rows, data).write(items)) {
                Err(Gap::Unreadable) if may_be_closed => {}
                result => result?,
            }
        }
        Item::Opened.write(items);
        Ok(())
    }
}
