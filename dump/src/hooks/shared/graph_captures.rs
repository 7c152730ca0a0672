//! Keeps our waits and copies apart from the program's graph captures, which they would ruin.
//!
//! Each of our driver calls needs a permit, and none is given while a capture is under way or about to
//! begin. A capture that is about to begin waits for the permits that are out. They are held only
//! over short calls, so that wait does not depend on what the program does next.

use crate::hooks::shared::stream_handle::{StreamHandle, StreamId};
use crate::os::lock;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, Role, id};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// A short call can still block, if another thread puts work on its stream just before. By now it
/// is long inside the driver, where a new capture no longer minds it.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct GraphCaptures {
    is_needed: AtomicBool,
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// The streams on which a capture began, or is about to. One may be here twice.
    captures: Vec<StreamId>,
    permits: usize,
}

pub struct Permit<'a>(&'a GraphCaptures);

impl GraphCaptures {
    pub fn require(&self) {
        self.is_needed.store(true, Ordering::Relaxed);
    }

    pub fn permit(&self) -> Option<Permit<'_>> {
        let mut state = lock(&self.state);
        state.captures.is_empty().then(|| {
            state.permits += 1;
            Permit(self)
        })
    }

    /// Before the call that begins a capture.
    fn begin(&self, stream: StreamId) {
        let mut state = lock(&self.state);
        state.captures.push(stream);
        state.wait_while(&self.returned, PATIENCE, |state| state.permits > 0);
    }

    /// When a capture has ended, or has failed to begin.
    fn end(&self, stream: StreamId) {
        let captures = &mut lock(&self.state).captures;
        if let Some(index) = captures.iter().position(|&known| known == stream) {
            captures.swap_remove(index);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.permits -= 1;
        if state.permits == 0 && !state.captures.is_empty() {
            self.0.returned.notify_all();
        }
    }
}

/// Kept by the call that destroys a stream.
struct WasCapturing;

/// Destroying a stream ends its capture too.
fn destroys_stream(function: &Function) -> bool {
    matches!(function.id, id::cuStreamDestroy | id::cuStreamDestroy_v2)
}

impl Hook for GraphCaptures {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let matters = function.does(Role::BeginCapture)
            || function.does(Role::EndCapture)
            || destroys_stream(function);
        (matters && self.is_needed.load(Ordering::Relaxed)).then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let (function, stream) = (visit.call.function, StreamHandle::of(visit.call).id());
        if function.does(Role::BeginCapture) {
            self.begin(stream);
        } else if destroys_stream(function) && lock(&self.state).captures.contains(&stream) {
            // Afterwards, a capture with this handle may be that of another thread's new stream.
            visit.keep(WasCapturing);
        }
    }

    fn after(&self, visit: &mut Visit) {
        let (function, succeeded) = (visit.call.function, visit.call.succeeded());
        let stream = StreamHandle::of(visit.call);
        // Some failures of the ending call end the capture, and some leave it going.
        let has_ended = || succeeded || stream.is_capturing() == Some(false);
        if (function.does(Role::BeginCapture) && !succeeded)
            || (function.does(Role::EndCapture) && has_ended())
            || (visit.take::<WasCapturing>().is_some() && succeeded)
        {
            self.end(stream.id());
        }
    }
}
