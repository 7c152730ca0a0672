//! Picks the calls that the page lists.

use super::call_row::{self, CallRows, Place};
use super::limits::{CALL_GROUP_BYTES, LAUNCH_GROUP_BYTES, SHORT_TRACE};
use super::neighbours::Neighbours;
use super::rows::Rows;
use crate::verdict::FocusSoFar;
use foldhash::HashSet;
use serde_json::Value;
use trace_format::note::Note;
use trace_format::read::Process;
use trace_model::{CallKey, Consumer, Event, State, Visit};

pub struct CallList<'a> {
    neighbours: Neighbours<'a>,
    rows: CallRows,
    focus: FocusSoFar,
    /// The calls that the verdict links to, if an earlier reading has found them.
    linked: HashSet<CallKey>,
    linked_rows: Rows,
    /// Failures, loads and calls with remarks.
    notable: Rows,
    /// The kernels that have been met, each with its process.
    kernels: HashSet<(usize, u32)>,
    first_launches: Rows,
    other_launches: Rows,
    total: u64,
    listable: u64,
}

/// The calls of a page.
pub struct Listed {
    /// In the order of the trace.
    pub rows: Vec<Value>,
    /// How many could have been listed.
    pub listable: u64,
}

fn is_listable(event: &Event) -> bool {
    !event.raw.repeat || event.failed_really()
}

impl Consumer for CallList<'_> {
    fn note(&mut self, note: &Note, _: &Process, _: &State) {
        self.neighbours.push_note(self.total, note);
    }

    fn skips_polls(&self, _: &Event) -> bool {
        self.total > SHORT_TRACE
    }

    fn count_polls(&mut self, _: &Event, count: u64) {
        self.total += count;
    }

    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        self.total > SHORT_TRACE
    }

    fn count_skipped(&mut self, _: usize, _: u16) {
        self.total += 1;
    }

    #[inline]
    fn wants_arguments(&self, event: &Event) -> bool {
        event.concerns.launches
    }

    #[inline]
    fn before(
        &mut self,
        Visit {
            event, call, state, ..
        }: Visit,
    ) {
        let place = Place {
            listable: self.listable,
            overall: self.total,
        };
        self.total += 1;
        if place.overall == SHORT_TRACE {
            self.neighbours.retain(is_listable);
        }
        if self.total > SHORT_TRACE && !is_listable(event) {
            return;
        }
        self.listable += u64::from(is_listable(event));
        self.neighbours.push(place, event, state);
        if self.focus.moves_to(event) {
            self.neighbours.move_focus(place.listable);
        }
        let concerns = event.concerns;
        let call = call.filter(|_| concerns.launches || concerns.graphs);
        let kernel = call.and_then(|call| call.kernels().next());
        let group = if !self.linked.is_empty() && self.linked.contains(&event.key()) {
            &mut self.linked_rows
        } else if kernel.is_some_and(|one| self.kernels.insert((event.raw.process, one.kernel))) {
            &mut self.first_launches
        } else if event.is_unfinished()
            || event.failed_really()
            || concerns.loads
            || !event.raw.remarks.is_empty()
        {
            &mut self.notable
        } else if concerns.launches {
            &mut self.other_launches
        } else {
            return;
        };
        group.push(|| self.rows.of(place, event, state));
    }
}

impl<'a> CallList<'a> {
    pub fn new(processes: &'a [Process], linked: impl IntoIterator<Item = CallKey>) -> Self {
        Self {
            neighbours: Neighbours::new(processes),
            rows: CallRows::new(processes),
            focus: FocusSoFar::default(),
            linked: linked.into_iter().collect(),
            linked_rows: Rows::of(LAUNCH_GROUP_BYTES, []),
            notable: Rows::of(CALL_GROUP_BYTES, []),
            kernels: HashSet::default(),
            first_launches: Rows::of(LAUNCH_GROUP_BYTES, []),
            other_launches: Rows::of(LAUNCH_GROUP_BYTES, []),
            total: 0,
            listable: 0,
        }
    }

    /// `focus` is the id of the verdict's call.
    pub fn finish(self, focus: Option<&str>) -> Listed {
        let groups = [
            self.linked_rows,
            self.notable,
            self.first_launches,
            self.other_launches,
        ];
        let mut rows: Vec<_> = (self.neighbours.finish(focus, self.listable))
            .chain(groups.into_iter().flat_map(|group| group.kept))
            .collect();
        // A short trace lists its repeats too, so there a call's place is that among all calls.
        let is_short = self.total <= SHORT_TRACE;
        for row in &mut rows {
            call_row::choose_place(row, is_short);
        }
        rows.sort_by_key(call_row::index);
        rows.dedup_by_key(|row| call_row::index(row));
        Listed {
            rows,
            listable: if is_short { self.total } else { self.listable },
        }
    }
}

impl Listed {
    /// Whether it has the calls with all these ids.
    pub fn has_all<'a>(&self, mut ids: impl Iterator<Item = &'a str>) -> bool {
        let listed: HashSet<_> = self.rows.iter().map(call_row::id).collect();
        ids.all(|id| listed.contains(id))
    }
}
