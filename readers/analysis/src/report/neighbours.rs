//! Keeps the calls near the start, the verdict's call and the end.
//!
//! Whether a call is near one of those shows only later, and describing every call would be slow.
//! So calls wait in a ring as bytes, and are judged when they leave it. A second state follows them
//! there, so that they are described as they found their process.

use super::call_row::{self, CallRows, Place};
use super::limits::{AFTERMATH, CALL_GROUP_BYTES, NEIGHBOURS, SHORT_TRACE, WAITING_NOTES};
use super::rows::Rows;
use serde_json::Value;
use std::collections::VecDeque;
use trace_format::note::Note;
use trace_format::read::{OwnedCall, Process};
use trace_model::{Consumer, Event, State, Visit};

struct Waiting {
    call: OwnedCall,
    place: Place,
    changes_state: bool,
}

pub struct Neighbours<'a> {
    processes: &'a [Process],
    ring: Vec<Waiting>,
    oldest: usize,
    /// Each with the number of calls that came before it.
    notes: VecDeque<(u64, Note)>,
    /// By process, as of the call that last left the ring.
    states: Vec<State>,
    rows: CallRows,
    /// The index of the verdict's call, as far as can be told yet.
    focus: Option<u64>,
    kept: Vec<Value>,
}

/// Takes the row of the one call that it is given.
struct Describe<'a>(Option<(Place, &'a mut CallRows, &'a mut Vec<Value>)>);

impl Consumer for Describe<'_> {
    fn before(&mut self, Visit { event, state, .. }: Visit) {
        if let Some((place, rows, kept)) = self.0.take() {
            kept.push(rows.of(place, event, state));
        }
    }
}

impl<'a> Neighbours<'a> {
    pub fn new(processes: &'a [Process]) -> Self {
        Self {
            processes,
            ring: Vec::new(),
            oldest: 0,
            notes: VecDeque::new(),
            states: processes.iter().map(State::new).collect(),
            rows: CallRows::new(processes),
            focus: None,
            kept: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, place: Place, event: &Event, state: &State) {
        let changes_state = state.follows(event.concerns);
        if self.ring.len() as u64 <= NEIGHBOURS.max(SHORT_TRACE) {
            let call = OwnedCall::new(event.raw);
            return self.ring.push(Waiting {
                call,
                place,
                changes_state,
            });
        }
        self.judge(self.oldest, false);
        let room = &mut self.ring[self.oldest];
        room.call.set(event.raw);
        (room.place, room.changes_state) = (place, changes_state);
        self.oldest += 1;
        if self.oldest == self.ring.len() {
            self.oldest = 0;
        }
    }

    /// Takes a note that follows so many calls.
    pub fn push_note(&mut self, calls: u64, note: &Note) {
        if self.notes.len() == WAITING_NOTES {
            self.apply_note();
        }
        self.notes.push_back((calls, *note));
    }

    fn apply_note(&mut self) {
        if let Some((_, note)) = self.notes.pop_front() {
            let (process, state) = (
                &self.processes[note.process],
                &mut self.states[note.process],
            );
            trace_model::feed_note(&note, process, state, &mut Describe(None));
        }
    }

    /// Drops the calls that fail `is_wanted`. Only before the ring is full.
    pub fn retain(&mut self, is_wanted: fn(&Event) -> bool) {
        (self.ring).retain(|one| is_wanted(&Event::new(self.processes, &one.call.raw())));
    }

    pub fn move_focus(&mut self, index: u64) {
        self.focus = Some(index);
        let first = (self.kept).partition_point(|row| call_row::index(row) < NEIGHBOURS);
        self.kept.truncate(first);
    }

    #[inline]
    fn judge(&mut self, slot: usize, is_ending: bool) {
        let before = self.ring[slot].place.overall;
        while self
            .notes
            .front()
            .is_some_and(|(calls, _)| *calls <= before)
        {
            self.apply_note();
        }
        let Waiting {
            call,
            place,
            changes_state,
        } = &self.ring[slot];
        // The focus is never further ahead than the ring is long.
        let is_near = is_ending
            || place.listable < NEIGHBOURS
            || self
                .focus
                .is_some_and(|at| place.listable <= at + AFTERMATH);
        if is_near || *changes_state {
            let raw = call.raw();
            let event = Event::new(self.processes, &raw);
            let wanted = is_near.then_some((*place, &mut self.rows, &mut self.kept));
            trace_model::feed(
                &event,
                &mut self.states[event.raw.process],
                &mut Describe(wanted),
            );
        }
    }

    /// `focus` is the id of the verdict's call, and `listable` the number of calls.
    pub fn finish(
        mut self,
        focus: Option<&str>,
        listable: u64,
    ) -> impl Iterator<Item = Value> + use<> {
        for slot in (self.oldest..self.ring.len()).chain(0..self.oldest) {
            self.judge(slot, true);
        }
        let focus = self
            .kept
            .iter()
            .find(|row| Some(call_row::id(row)) == focus);
        let focus = focus.map(call_row::index);
        let [mut first, mut leading, mut following, mut last] = [(); 4].map(|()| Vec::new());
        for row in self.kept {
            let index = call_row::index(&row);
            match focus {
                Some(at) if (index..=index + NEIGHBOURS).contains(&at) => leading.push(row),
                Some(at) if (at..=at + AFTERMATH).contains(&index) => following.push(row),
                _ if index < NEIGHBOURS => first.push(row),
                _ if index + NEIGHBOURS >= listable => last.push(row),
                _ => {}
            }
        }
        leading.reverse();
        last.reverse();
        let groups = [first, leading, following, last].into_iter();
        groups.flat_map(|rows| Rows::of(CALL_GROUP_BYTES, rows).kept)
    }
}
