//! Spares a repeated query the formatting that the call before it in its slot had.

use trace_format::record::SLOTS;
use trace_model::Event;

/// A process's index and a thread's number.
type Thread = (usize, u32);

/// For each slot: the thread that last used it, and the text.
pub struct Repeats(Vec<(Option<Thread>, Vec<u8>)>);

impl Repeats {
    pub fn new() -> Self {
        Self(vec![Default::default(); SLOTS])
    }

    /// Takes every call, listed or not.
    #[inline]
    pub fn notice(&mut self, event: &Event) {
        if let (Some(slot), false) = (event.raw.slot, event.raw.repeat) {
            self.0[usize::from(slot)].0 = None;
        }
    }

    /// Appends what `write` would, without calling it for a query that repeats.
    #[inline]
    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(slot) = event.raw.slot else {
            return write(out);
        };
        let (user, text) = &mut self.0[usize::from(slot)];
        let thread = Some((event.raw.process, event.raw.thread));
        if std::mem::replace(user, thread) != thread {
            text.clear();
            write(text);
        }
        out.extend_from_slice(text);
    }
}
