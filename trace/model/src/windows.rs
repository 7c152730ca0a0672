//! Follows the windows of a process that was recorded with `--from-profiler`.

use serde::Serialize;
use trace_format::note::Note;
use trace_format::window;

/// The windows of recording so far. Between them, a trace lacks the work and the waits.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Windows {
    /// How many were opened, as far as the trace shows.
    pub opened: u64,
    /// Whether recording is paused.
    pub is_paused: bool,
    /// When the last one opened.
    #[serde(skip)]
    opened_ns: u64,
}

impl Windows {
    pub(crate) fn new(starts_paused: bool) -> Self {
        Self {
            is_paused: starts_paused,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn note(&mut self, note: &Note) {
        match note.kind {
            window::OPENED => {
                (self.is_paused, self.opened_ns) = (false, note.at_ns);
                self.opened = self.opened.saturating_add(1);
            }
            window::CLOSED => self.is_paused = true,
            _ => {}
        }
    }

    /// Takes in that records before this time may have been dropped, and a window's end with them.
    pub(crate) fn doubt_before(&mut self, at_ns: u64) {
        self.is_paused |= self.opened > 0 && self.opened_ns < at_ns;
    }

    /// Whether recording has been paused at any moment since this time.
    pub fn paused_since(&self, at_ns: u64) -> bool {
        self.is_paused || self.opened_ns > at_ns
    }

    /// Whether the process was recorded without windows.
    pub fn are_unused(&self) -> bool {
        !self.paused_since(0)
    }
}
