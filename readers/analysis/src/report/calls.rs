//! Picks the calls that the page lists.
//!
//! Whether a call is near the focus or the end shows only later, and describing every call would be
//! slow. So calls wait in a queue as bytes, and are judged when they leave it. A second state
//! follows them there, so that they are described as they found their process.

use super::limits::{AFTERMATH, CALL_GROUP_BYTES, NEIGHBOURS, SHORT_TRACE};
use super::rows::{Rows, clipped_lines};
use crate::describe::Describer;
use crate::verdict::FocusSoFar;
use serde_json::{Value, json};
use std::collections::VecDeque;
use trace_format::read::{OwnedCall, Process, start_ns};
use trace_model::{CallKey, Consumer, Event, State, Visit};

/// The places in a row that are filled in at the end. See `callOf` in `page.js`.
const INDEX: usize = 0;
const KIND: usize = 5;

pub struct CallList<'a> {
    processes: &'a [Process],
    /// Each with its index, which counts the calls that a long trace could list.
    queue: VecDeque<(u64, OwnedCall)>,
    /// By process, as of the call that last left the queue.
    states: Vec<State>,
    picker: Picker,
    focus: FocusSoFar,
    total: u64,
    listable: u64,
}

fn is_listable(event: &Event) -> bool {
    !event.raw.repeat || event.failed_really()
}

impl Consumer for CallList<'_> {
    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        self.total > SHORT_TRACE
    }

    fn count_skipped(&mut self, _: usize, _: u16) {
        self.total += 1;
    }

    fn before(&mut self, Visit { event, .. }: Visit) {
        self.total += 1;
        if self.total == SHORT_TRACE + 1 {
            self.queue
                .retain(|(_, call)| is_listable(&Event::new(self.processes, call.raw())));
        }
        if self.total > SHORT_TRACE && !is_listable(event) {
            return;
        }
        let is_full = self.queue.len() as u64 > NEIGHBOURS;
        let room = is_full.then(|| self.pick_oldest()).flatten();
        self.queue
            .push_back((self.listable, OwnedCall::new(&event.raw, room)));
        if self.focus.moves_to(event) {
            self.picker.move_focus(self.listable);
        }
        self.listable += u64::from(is_listable(event));
    }
}

impl<'a> CallList<'a> {
    pub fn new(processes: &'a [Process]) -> Self {
        Self {
            processes,
            queue: VecDeque::new(),
            states: processes.iter().map(State::new).collect(),
            picker: Picker {
                origin_ns: start_ns(processes),
                describers: processes.iter().map(|_| Describer::default()).collect(),
                index: 0,
                focus: None,
                is_ending: false,
                near: Vec::new(),
                notable: Rows::of(CALL_GROUP_BYTES, []),
            },
            focus: FocusSoFar::default(),
            total: 0,
            listable: 0,
        }
    }

    fn pick_oldest(&mut self) -> Option<OwnedCall> {
        let (index, call) = self.queue.pop_front()?;
        self.picker.index = index;
        let event = Event::new(self.processes, call.raw());
        trace_model::feed(
            &event,
            &mut self.states[event.raw.process],
            &mut self.picker,
        );
        Some(call)
    }

    /// The rows, and how many calls could have been listed.
    pub fn finish(mut self, focus: Option<CallKey>) -> (Vec<Value>, u64) {
        self.picker.is_ending = true;
        while self.pick_oldest().is_some() {}
        let (mut near, mut notable) = (self.picker.near, self.picker.notable);
        if self.total <= SHORT_TRACE {
            self.listable = self.total;
            for (index, call) in (0..).zip(&mut near) {
                (call.index, call.row[INDEX]) = (index, index.into());
            }
        }
        let focus = near
            .iter_mut()
            .find(|call| Some(call.key) == focus)
            .map(|call| {
                call.row[KIND] = "focus".into();
                call.index
            });
        let [mut first, mut leading, mut following, mut last] = [(); 4].map(|()| Vec::new());
        for picked in near {
            let (index, row) = (picked.index, picked.row);
            match focus {
                Some(at) if (index..=index + NEIGHBOURS).contains(&at) => leading.push(row),
                Some(at) if (at..=at + AFTERMATH).contains(&index) => following.push(row),
                _ if index < NEIGHBOURS => first.push(row),
                _ if index + NEIGHBOURS >= self.listable => last.push(row),
                _ if picked.is_notable => notable.push(|| row),
                _ => {}
            }
        }
        let head = |rows: Vec<Value>| Rows::of(CALL_GROUP_BYTES, rows).kept;
        let reversed = |rows: Vec<Value>| rows.into_iter().rev().collect();
        let tail = |rows| reversed(head(reversed(rows)));
        let ends = [head(first), tail(leading), head(following), tail(last)];
        let rows = ends.into_iter().flatten().chain(notable.kept);
        (rows.collect(), self.listable)
    }
}

struct Picked {
    index: u64,
    key: CallKey,
    is_notable: bool,
    row: Value,
}

/// Takes the calls that leave the queue.
struct Picker {
    origin_ns: u64,
    describers: Vec<Describer>,
    /// That of the call being taken.
    index: u64,
    /// That of the focus so far.
    focus: Option<u64>,
    is_ending: bool,
    /// The calls near the start, the focus or the end.
    near: Vec<Picked>,
    /// Failures, loads and calls with remarks elsewhere.
    notable: Rows,
}

impl Picker {
    fn move_focus(&mut self, index: u64) {
        self.focus = Some(index);
        let first = self.near.partition_point(|call| call.index < NEIGHBOURS);
        for call in self.near.drain(first..).filter(|call| call.is_notable) {
            self.notable.push(|| call.row);
        }
    }
}

impl Consumer for Picker {
    fn before(&mut self, Visit { event, state, .. }: Visit) {
        let (raw, index) = (&event.raw, self.index);
        let kind = match event.failed() {
            _ if event.is_unfinished() => "unfinished",
            true if event.failed_really() => "failed",
            true => "routine",
            false => "",
        };
        let is_notable = matches!(kind, "unfinished" | "failed")
            || event.concerns.loads
            || !raw.remarks.is_empty();
        // An array, since a page has many.
        let mut row = || {
            let text = clipped_lines(&self.describers[raw.process].describe(event, state));
            let at_ns = raw.at_ns.saturating_sub(self.origin_ns);
            json!([
                index,
                raw.process,
                raw.tid,
                at_ns,
                raw.duration_ns,
                kind,
                text
            ])
        };
        // The focus is never further ahead than the queue is long.
        if index < NEIGHBOURS
            || self.is_ending
            || self.focus.is_some_and(|at| index <= at + AFTERMATH)
        {
            let (key, row) = (event.key(), row());
            self.near.push(Picked {
                index,
                key,
                is_notable,
                row,
            });
        } else if is_notable {
            self.notable.push(row);
        }
    }
}
