//! One call as a row of the page's data. `callOf` in `page/calls.js` reads it.

use super::rows::clipped_lines;
use crate::describe::Describer;
use serde_json::{Value, json};
use trace_format::read::{Process, start_ns};
use trace_model::{Event, State};

/// Where a call stands in its trace.
#[derive(Clone, Copy)]
pub struct Place {
    /// Among the calls that a long trace could list.
    pub listable: u64,
    /// Among all calls.
    pub overall: u64,
}

pub struct CallRows {
    origin_ns: u64,
    describers: Vec<Describer>,
}

impl CallRows {
    pub fn new(processes: &[Process]) -> Self {
        Self {
            origin_ns: start_ns(processes),
            describers: processes.iter().map(|_| Describer::default()).collect(),
        }
    }

    /// An array, since a page has many.
    #[inline(never)]
    pub fn of(&mut self, place: Place, event: &Event, state: &State) -> Value {
        let raw = event.raw;
        let kind = match event.failed() {
            _ if event.is_unfinished() => "unfinished",
            true if event.failed_really() => "failed",
            true => "routine",
            false => "",
        };
        let text = clipped_lines(&self.describers[raw.process].describe(event, state));
        let at_ns = raw.at_ns.saturating_sub(self.origin_ns);
        let kernel = (event.call()).and_then(|call| Some(call.kernels().next()?.kernel));
        let Place { listable, overall } = place;
        json!([
            event.id(),
            listable,
            overall,
            raw.process,
            raw.tid,
            at_ns,
            raw.duration_ns,
            kind,
            text,
            kernel
        ])
    }
}

/// Leaves a row with one of its places: that among all calls, or that among the listable ones.
pub fn choose_place(row: &mut Value, is_among_all: bool) {
    if let Some(row) = row.as_array_mut() {
        row.remove(if is_among_all { 1 } else { 2 });
    }
}

/// The place that was chosen, or else [`Place::listable`].
pub fn index(row: &Value) -> u64 {
    row[1].as_u64().unwrap_or_default()
}

/// The call's name in `show --json`.
pub fn id(row: &Value) -> &str {
    row[0].as_str().unwrap_or_default()
}
