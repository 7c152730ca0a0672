//! What kernels do to their streams: most end at once, some never, and some fault. Their names decide.

use crate::entry_point::{Status, require};
use crate::errors::{ASSERT, ILLEGAL_ADDRESS, NOT_READY};
use crate::handles::Handle;
use cuda_types::CUresult;
use std::collections::BTreeSet;

/// What becomes of some work.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    Hung,
    Fault(CUresult),
}

impl Outcome {
    pub fn of_kernel(name: &str) -> Self {
        match () {
            _ if name.contains("spin_for_ever") => Self::Hung,
            _ if name.contains("illegal") => Self::Fault(ILLEGAL_ADDRESS),
            _ if name.contains("asserting") => Self::Fault(ASSERT),
            _ => Self::Done,
        }
    }
}

/// What has stopped on the device.
pub struct Stalls {
    /// The streams that hang, and the events that were recorded on them since.
    hung: BTreeSet<Handle>,
    fault: Option<CUresult>,
}

/// The null stream is `CU_STREAM_LEGACY`.
fn named(stream_or_event: Handle) -> Handle {
    stream_or_event.max(1)
}

impl Stalls {
    pub const fn new() -> Self {
        Self {
            hung: BTreeSet::new(),
            fault: None,
        }
    }

    /// Fails unless the work of a stream or an event is done.
    pub fn query(&self, stream_or_event: Handle) -> Status {
        self.fault.map_or(Ok(()), Err)?;
        require(!self.hung.contains(&named(stream_or_event)), NOT_READY)
    }

    /// Fails unless all work is done.
    pub fn query_all(&self) -> Status {
        self.fault.map_or(Ok(()), Err)?;
        require(self.hung.is_empty(), NOT_READY)
    }

    /// Takes in what became of a stream's work.
    pub fn add(&mut self, stream: Handle, outcome: Outcome) {
        match outcome {
            Outcome::Done => {}
            Outcome::Hung => _ = self.hung.insert(named(stream)),
            Outcome::Fault(status) => self.fault = Some(status),
        }
    }

    /// Makes a stream or an event hang if another does.
    pub fn follow(&mut self, follower: Handle, leader: Handle) {
        if self.hung.contains(&named(leader)) {
            self.hung.insert(named(follower));
        }
    }

    /// Makes an event hang if any stream does.
    pub fn follow_all(&mut self, event: Handle) {
        if !self.hung.is_empty() {
            self.hung.insert(event);
        }
    }

    pub fn forget(&mut self, stream_or_event: Handle) {
        self.hung.remove(&stream_or_event);
    }
}
