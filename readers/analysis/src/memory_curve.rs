//! Follows how much memory a process holds over time.

use trace_model::{Event, State};

/// The bytes held from some time on.
#[derive(Clone, Copy)]
pub struct Level {
    pub at_ns: u64,
    /// On the device, and pinned on the host.
    pub held: [u64; 2],
}

/// Gives each change. A free counts when its call begins, and an allocation when its call returns.
#[derive(Default)]
pub struct MemoryCurve {
    held: [u64; 2],
    returned_ns: u64,
}

impl MemoryCurve {
    /// Before a call that begins at `now_ns`, or after the last.
    pub fn entered(&mut self, state: &State, now_ns: u64) -> Option<Level> {
        self.change(state, now_ns.min(self.returned_ns))
    }

    /// After a call that concerns allocations.
    pub fn applied(&mut self, state: &State, event: &Event) -> Option<Level> {
        self.returned_ns = self.returned_ns.max(event.end_ns());
        self.change(state, event.raw.at_ns)
    }

    fn change(&mut self, state: &State, at_ns: u64) -> Option<Level> {
        let model = state.model()?;
        let held = [model.device_usage().held, model.host_usage().held];
        (std::mem::replace(&mut self.held, held) != held).then_some(Level { at_ns, held })
    }
}
