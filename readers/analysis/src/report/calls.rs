//! Picks the calls that the page lists.
//!
//! Only the end of the trace shows which those are, so the latest calls wait in a queue. Most leave
//! it unlisted, so a call keeps its bytes, and is put into words only when the state is to change.

use super::limits::{AFTERMATH, CALL_GROUP_BYTES, NEIGHBOURS, SHORT_TRACE};
use super::rows::{Rows, clipped_lines};
use crate::describe::Describer;
use crate::verdict::FocusSoFar;
use cuda_api::{Call, Role};
use serde_json::{Value, json};
use std::collections::VecDeque;
use trace_format::read::{Process, RawCall, What, start_ns};
use trace_model::{CallKey, Consumer, Event, State};

struct Entry {
    /// Counts the calls that a long trace could list.
    index: u64,
    /// Without its contents.
    raw: RawCall<'static>,
    /// Its text, or until then the bodies of the call and its return.
    bytes: Vec<u8>,
    /// Where the return starts, while there is no text.
    return_at: Option<usize>,
    /// Its class in the page.
    kind: &'static str,
    /// Whether it is listed wherever it lies, if there is room.
    is_notable: bool,
}

impl Entry {
    /// An array, since a page has many: see `callOf` in `page.js`.
    fn row(&self, origin_ns: u64) -> Value {
        let (raw, text) = (&self.raw, String::from_utf8_lossy(&self.bytes));
        let text = clipped_lines(&text.lines().collect::<Vec<_>>());
        let at_ns = raw.at_ns.saturating_sub(origin_ns);
        json!([
            self.index,
            raw.process,
            raw.tid,
            at_ns,
            raw.duration_ns,
            self.kind,
            text
        ])
    }
}

pub struct CallList<'a> {
    processes: &'a [Process],
    origin_ns: u64,
    /// By process, with the index of its first entry that has no text yet.
    describers: Vec<(Describer, Option<u64>)>,
    recent: VecDeque<Entry>,
    /// Older calls that are among the first, or near the focus so far.
    kept: Vec<Entry>,
    /// Older calls that are notable.
    notable: Rows,
    focus: FocusSoFar,
    focus_index: Option<u64>,
    total: u64,
    listable: u64,
    /// Room for the next entry's bytes.
    spare: Vec<u8>,
}

impl Consumer for CallList<'_> {
    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        self.total > SHORT_TRACE
    }

    fn count_skipped(&mut self, _: usize, _: u16) {
        self.total += 1;
    }

    fn before(&mut self, event: &Event, _: Option<&Call>, state: &State) {
        self.total += 1;
        if self.total == SHORT_TRACE + 1 {
            self.recent
                .retain(|entry| !entry.raw.repeat || entry.kind == "failed");
        }
        let is_listable = !event.raw.repeat || event.failed_really();
        if is_listable || self.total <= SHORT_TRACE {
            self.add(event, state);
            self.listable += u64::from(is_listable);
        }
        // The current context tells only which default stream is being captured.
        let only_switches_context = event.function.is_some_and(|function| {
            matches!(
                function.roles,
                [Role::SetContext(_) | Role::PushContext(_) | Role::PopContext]
            )
        });
        if state.follows(event.concerns) && (!only_switches_context || state.is_capturing()) {
            self.describe_waiting(event.raw.process, state);
        }
    }
}

impl<'a> CallList<'a> {
    pub fn new(processes: &'a [Process]) -> Self {
        Self {
            processes,
            origin_ns: start_ns(processes),
            describers: processes.iter().map(|_| Default::default()).collect(),
            recent: VecDeque::new(),
            kept: Vec::new(),
            notable: Rows::of(CALL_GROUP_BYTES, []),
            focus: FocusSoFar::default(),
            focus_index: None,
            total: 0,
            listable: 0,
            spare: Vec::new(),
        }
    }

    fn add(&mut self, event: &Event, state: &State) {
        let index = self.listable;
        while self
            .recent
            .front()
            .is_some_and(|old| old.index + NEIGHBOURS < index)
            && let Some(old) = self.recent.pop_front()
        {
            self.retire(old);
        }
        if self.focus.moves_to(event) {
            self.focus_index = Some(index);
            let first = self.kept.partition_point(|old| old.index < NEIGHBOURS);
            self.kept
                .split_off(first)
                .into_iter()
                .for_each(|old| self.retire(old));
        }
        let kind = match event.failed() {
            _ if event.is_unfinished() => "unfinished",
            true if event.failed_really() => "failed",
            true => "routine",
            false => "",
        };
        let is_notable = matches!(kind, "unfinished" | "failed")
            || event.concerns.loads
            || !event.raw.remarks.is_empty();
        let (describer, first_waiting) = &mut self.describers[event.raw.process];
        let (mut bytes, mut return_at) = (std::mem::take(&mut self.spare), None);
        bytes.clear();
        match event.raw.what {
            What::Known {
                call,
                outcome: Some(outcome),
            } if !is_notable && state.is_steady(event) => {
                bytes.extend_from_slice(call);
                bytes.extend_from_slice(outcome);
                return_at = Some(call.len());
                first_waiting.get_or_insert(index);
            }
            _ => describer.write(event, state, &mut bytes),
        }
        let raw = RawCall {
            what: What::Blind { name: &[] },
            remarks: &[],
            ..event.raw
        };
        self.recent.push_back(Entry {
            index,
            raw,
            bytes,
            return_at,
            kind,
            is_notable,
        });
    }

    fn retire(&mut self, old: Entry) {
        let is_near = |focus| old.index + NEIGHBOURS >= focus && old.index <= focus + AFTERMATH;
        if old.index < NEIGHBOURS || self.focus_index.is_some_and(is_near) {
            return self.kept.push(old);
        }
        if old.is_notable {
            self.notable.push(|| old.row(self.origin_ns));
        }
        self.spare = old.bytes;
    }

    /// Gives a process's entries their text, while the state is still as their calls found it.
    fn describe_waiting(&mut self, process: usize, state: &State) {
        let (describer, first_waiting) = &mut self.describers[process];
        let Some(first) = first_waiting.take() else {
            return;
        };
        let is_older = |entry: &Entry| entry.index < first;
        let starts = (
            self.kept.partition_point(is_older),
            self.recent.partition_point(is_older),
        );
        let entries = self.kept[starts.0..]
            .iter_mut()
            .chain(self.recent.range_mut(starts.1..));
        for entry in entries.filter(|entry| entry.raw.process == process) {
            if let Some(return_at) = entry.return_at.take() {
                let (call, outcome) = entry.bytes.split_at(return_at);
                let what = What::Known {
                    call,
                    outcome: Some(outcome),
                };
                let event = Event::new(self.processes, RawCall { what, ..entry.raw });
                self.spare.clear();
                describer.write(&event, state, &mut self.spare);
                std::mem::swap(&mut entry.bytes, &mut self.spare);
            }
        }
    }

    /// The rows, and how many calls could have been listed.
    pub fn finish(mut self, states: &[State], focus: Option<CallKey>) -> (Vec<Value>, u64) {
        for (process, state) in states.iter().enumerate() {
            self.describe_waiting(process, state);
        }
        let mut entries = self.kept;
        entries.extend(self.recent);
        if self.total <= SHORT_TRACE {
            self.listable = self.total;
            (0..)
                .zip(&mut entries)
                .for_each(|(index, entry)| entry.index = index);
        }
        let is_focus = |raw: &RawCall| Some((raw.process, raw.thread, raw.number)) == focus;
        let focus = entries
            .iter_mut()
            .find(|entry| is_focus(&entry.raw))
            .map(|entry| {
                entry.kind = "focus";
                entry.index
            });
        let [mut first, mut leading, mut following, mut last] = [(); 4].map(|()| Vec::new());
        for entry in &entries {
            match (entry.index, focus) {
                (index, Some(at)) if (index..=index + NEIGHBOURS).contains(&at) => {
                    leading.push(entry)
                }
                (index, Some(at)) if (at..=at + AFTERMATH).contains(&index) => {
                    following.push(entry)
                }
                (..NEIGHBOURS, _) => first.push(entry),
                (index, _) if index + NEIGHBOURS >= self.listable => last.push(entry),
                _ if entry.is_notable => self.notable.push(|| entry.row(self.origin_ns)),
                _ => {}
            }
        }
        let row = |entry: &Entry| entry.row(self.origin_ns);
        let head = |group: Vec<&Entry>| Rows::of(CALL_GROUP_BYTES, group.into_iter().map(row)).kept;
        let tail = |group: Vec<&Entry>| {
            head(group.into_iter().rev().collect())
                .into_iter()
                .rev()
                .collect()
        };
        let groups = [
            head(first),
            tail(leading),
            head(following),
            tail(last),
            self.notable.kept,
        ];
        (groups.into_iter().flatten().collect(), self.listable)
    }
}
