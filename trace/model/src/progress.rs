//! Works out from progress marks which of a stream's launches had finished, and which had started.
//!
//! A mark belongs to a launch. Other threads' launches are on a known side of it only if their
//! calls did not overlap with that launch's.

use crate::Stream;
use crate::lane::Lane;
use std::collections::VecDeque;
use trace_format::marks::{Mark, MarkValues};

/// When a thread was inside a call.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub thread: u32,
    pub call: u64,
    pub began_ns: u64,
    /// The highest value if it never returned.
    pub ended_ns: u64,
}

impl Span {
    /// Whether all that it put in a stream surely lies before all that another call put there.
    pub fn precedes(&self, later: &Self) -> bool {
        match self.thread == later.thread {
            true => self.call < later.call,
            false => self.ended_ns < later.began_ns,
        }
    }
}

/// Work between two launches that can hold a stream up, such as a wait for an event.
#[derive(Default)]
pub(crate) struct Detour {
    pub gates: Vec<Gate>,
    /// Whether it has any work but those waits.
    pub has_other_work: bool,
}

/// A stream's wait for an event.
pub(crate) struct Gate {
    pub wait: Span,
    /// Where and when the event was recorded.
    pub lane: Lane,
    pub recorded_ns: u64,
    /// The last mark before the event.
    pub mark: Option<Mark>,
}

/// A launch in its stream.
pub(crate) struct Entry<T> {
    pub span: Span,
    pub before: Option<Mark>,
    pub after: Option<Mark>,
    /// What lies between the last launch and this one, and so before its mark.
    pub detour: Option<Box<Detour>>,
    /// Whether a copy or memset lies there.
    pub follows_copy: bool,
    pub launch: T,
}

impl<T> Entry<T> {
    fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.detour.iter().flat_map(|detour| &detour.gates)
    }
}

/// The place of the last launch that has a mark which was reached.
fn last_passed<T>(entries: &VecDeque<Entry<T>>, values: Option<&MarkValues>) -> Option<usize> {
    let is_reached =
        |mark: Option<Mark>| mark.and_then(|mark| values?.has_reached(mark)) == Some(true);
    (entries.iter()).rposition(|one| is_reached(one.before) || is_reached(one.after))
}

/// The waits that a stream is known to have come through.
pub(crate) fn passed_gates<'a, T>(
    entries: &'a VecDeque<Entry<T>>,
    values: Option<&MarkValues>,
) -> Vec<&'a Gate> {
    let Some(place) = last_passed(entries, values) else {
        return Vec::new();
    };
    let gates = entries.range(..=place).flat_map(Entry::gates);
    gates
        .filter(|gate| gate.wait.precedes(&entries[place].span))
        .collect()
}

/// The waits for events that alone keep a stream from its next mark, if all its earlier work is done.
pub(crate) fn holding_gates<'a, T>(
    entries: &'a VecDeque<Entry<T>>,
    progress: &Progress<T>,
    values: Option<&MarkValues>,
) -> Option<&'a [Gate]> {
    let next = entries
        .get(progress.finished.len())
        .filter(|_| progress.running.is_empty())?;
    let detour = next
        .detour
        .as_ref()
        .filter(|detour| !detour.has_other_work)?;
    (!values?.has_reached(next.before?)?).then_some(&detour.gates)
}

/// How far one stream had come. Each launch comes with the time at which its call began.
pub struct Progress<'a, T> {
    /// None for launches that span devices.
    pub stream: Option<Stream>,
    /// Those that had ended, although no wait showed it.
    pub finished: Vec<(u64, &'a T)>,
    /// Those that may have started, and are not known to have ended.
    pub running: Vec<(u64, &'a T)>,
    /// Those that had not started.
    pub waiting: Vec<(u64, &'a T)>,
    /// Further ones that may be running, for which there was no room.
    pub forgotten: u64,
    /// Whether one of them was surely running.
    pub is_busy: bool,
    /// Whether nothing else can have kept any of them from starting.
    pub has_begun: bool,
    /// Whether a copy or memset may have been running in their place.
    pub may_be_copying: bool,
    /// When the stream was last seen to reach a mark.
    pub moved_ns: Option<u64>,
}

impl<'a, T> Progress<'a, T> {
    /// Another stream shows that the launches which were made by `done_ns` had finished.
    pub(crate) fn of(
        stream: Option<Stream>,
        entries: &'a VecDeque<Entry<T>>,
        forgotten: u64,
        values: Option<&MarkValues>,
        done_ns: Option<u64>,
    ) -> Self {
        let reached = |mark: Option<Mark>| values?.has_reached(mark?);
        let passed = last_passed(entries, values);
        let is_gated = |one: &Entry<T>| {
            let is_shut = |gate: &Gate| reached(gate.mark) == Some(false);
            (one.gates()).any(|gate| gate.wait.precedes(&one.span) && is_shut(gate))
        };
        let is_held = |one: &Entry<T>| reached(one.before) == Some(false) || is_gated(one);
        let mut rest = entries.iter().skip(passed.unwrap_or(0));
        let stop = rest.find(|one| is_held(one) || reached(one.after) == Some(false));
        let passed = passed.map(|place| &entries[place]);
        let last_mark = passed.and_then(|one| one.after.or(one.before));
        let mut progress = Self {
            stream,
            finished: Vec::new(),
            running: Vec::new(),
            waiting: Vec::new(),
            forgotten: if passed.is_some() { 0 } else { forgotten },
            is_busy: stop.is_some_and(|one| !is_held(one) || one.detour.is_none()),
            has_begun: passed.is_some(),
            may_be_copying: false,
            moved_ns: last_mark.and_then(|mark| Some(values?.get(mark.word)?.changed_ns)),
        };
        for entry in entries {
            let is_finished = reached(entry.after) == Some(true)
                || Some(entry.span.ended_ns) <= done_ns
                || passed.is_some_and(|passed| entry.span.precedes(&passed.span));
            let is_waiting =
                || is_held(entry) || stop.is_some_and(|stop| stop.span.precedes(&entry.span));
            let list = match () {
                _ if is_finished => &mut progress.finished,
                _ if is_waiting() => &mut progress.waiting,
                _ => {
                    let is_let_in = entry.detour.is_none() || reached(entry.before) == Some(true);
                    progress.has_begun &= is_let_in;
                    progress.is_busy &= is_let_in;
                    progress.may_be_copying |=
                        entry.follows_copy && reached(entry.before) != Some(true);
                    &mut progress.running
                }
            };
            list.push((entry.span.began_ns, &entry.launch));
        }
        progress.is_busy &= !progress.running.is_empty();
        progress
    }
}
