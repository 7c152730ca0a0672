//! Steps through one thread's calls and notes, for as long as no other thread's come first.

use super::thread::Thread;
use super::{Entry, RawCall};
use crate::polling::Loop;

/// A thread that stands at a call or a note.
pub struct Streak<'s, 'a> {
    pub(super) thread: &'s mut Thread<'a>,
    pub(super) process: usize,
    /// The time of the next entry in any other thread.
    pub(super) until_ns: u64,
    /// Gets whether the thread has a further entry, if it was moved past the streak's end.
    pub(super) moved_on: &'s mut Option<bool>,
}

impl<'s> Streak<'s, '_> {
    /// The call or note at which it stands. A note that was written during a call comes after it.
    #[inline(always)]
    pub fn into_entry(self) -> Entry<'s> {
        match self.thread.notes {
            0 => Entry::Call(self.thread.call(self.process)),
            _ => Entry::Note(self.thread.note(self.process)),
        }
    }

    /// Gives the same to `take`. That spares copying it.
    #[inline(always)]
    pub fn with_entry(&self, mut take: impl FnMut(&Entry)) {
        match self.thread.notes {
            0 => take(&Entry::Call(self.thread.call(self.process))),
            _ => take(&Entry::Note(self.thread.note(self.process))),
        }
    }

    /// Moves to the next call or note, unless the streak ends here.
    #[inline(always)]
    pub fn advance(self) -> Option<Self> {
        let has_next = self.thread.advance().is_some();
        if has_next && self.thread.at_ns <= self.until_ns {
            return Some(self);
        }
        *self.moved_on = Some(has_next);
        None
    }

    /// Takes the next entry if it is a call that succeeded at once, without outputs, remarks or a
    /// native stack. That is faster than [`Self::advance`], which must come before the next entry.
    #[inline(always)]
    pub fn usual_call(&mut self) -> Option<RawCall<'_>> {
        self.thread.usual_call(self.process, self.until_ns)
    }

    /// Whether [`Self::take_repeats`] or [`Self::loop_ahead`] can find anything.
    #[inline(always)]
    pub fn has_repeats_ahead(&self) -> bool {
        self.thread.has_repeats_ahead()
    }

    /// Passes over the successful repeated queries that follow, for as long as `take` accepts their
    /// process and function. They are most of a program's calls, and this is many times faster than
    /// reading each. It ignores what other threads did meanwhile.
    #[inline(always)]
    pub fn take_repeats(&mut self, mut take: impl FnMut(usize, u16) -> bool) {
        (self.thread).take_repeats(|function| take(self.process, function));
    }

    /// What is left of a polling loop, if one follows. The calls of a whole round have come just before.
    #[inline(always)]
    pub fn loop_ahead(&self) -> Option<Loop> {
        self.thread.loop_ahead()
    }

    /// A call of that loop's next round, and how often the loop makes it at that place in the round.
    /// Gives nothing past the loop's end, and for a damaged loop.
    pub fn poll(&self, index: u8) -> Option<(RawCall<'_>, u64)> {
        self.thread.poll(self.process, index)
    }

    /// Passes over that loop, if one follows.
    pub fn skip_loop(&mut self) {
        self.thread.skip_polls(u64::MAX);
    }
}
