//! Picks the calls that the page lists, and plots memory on the same pass.

use super::clipped_lines;
use super::limits::*;
use super::rows::Rows;
use super::verdict::Focus;
use crate::listing::Describer;
use crate::memory_curve::{Level, MemoryCurve};
use crate::state::{Concerns, State};
use crate::{Event, read_into};
use serde_json::{Value, json};
use trace_format::read::Process;

/// The times that the page spans, in nanoseconds since 1970.
pub type Span = std::ops::Range<u64>;

pub struct Calls {
    /// The first calls, those before and after the focus, the last, and notable ones elsewhere.
    pub groups: [Rows; 5],
    /// The calls that could be listed.
    pub listable: u64,
    /// The successful repeated queries, which could not.
    pub repeats: u64,
    /// By process: for each step in which memory changed, the most held and the last.
    pub plots: Vec<Vec<[u64; 5]>>,
}

struct Reader {
    state: State,
    describer: Describer,
    curve: MemoryCurve,
    plot: Vec<[u64; 5]>,
}

impl Reader {
    fn plot(&mut self, level: Option<Level>, span: &Span) {
        let Some(Level {
            at_ns,
            held: [device, pinned],
        }) = level
        else {
            return;
        };
        let share = at_ns.saturating_sub(span.start) as f64 / (span.end - span.start) as f64;
        let step = (share.min(1.0) * PLOT_STEPS as f64) as u64;
        match self.plot.last_mut() {
            Some(last) if last[0] >= step => {
                *last = [
                    last[0],
                    last[1].max(device),
                    device,
                    last[3].max(pinned),
                    pinned,
                ]
            }
            _ => self.plot.push([step, device, device, pinned, pinned]),
        }
    }
}

fn is_real_failure(event: &Event) -> bool {
    event.failed() && event.function.is_some() && !event.failed_routinely()
}

/// Hands over the calls that the page could list, of a trace that has `total` in all.
fn read_listable(
    processes: &[Process],
    total: u64,
    progress: impl FnMut(f64),
    mut take: impl FnMut(&Event),
) {
    let is_short = total <= SHORT_TRACE;
    read_into(
        processes,
        progress,
        &mut take,
        |take, event| {
            if is_short || !event.raw.repeat || is_real_failure(event) {
                take(event);
            }
        },
        |_, _, _| !is_short,
    );
}

/// `total` is the number of all calls. `progress` is told which of two passes is how far.
pub fn read(
    processes: &[Process],
    total: u64,
    focus: Option<Focus>,
    span: &Span,
    mut progress: impl FnMut(u8, f64),
) -> Calls {
    let is_focus = |event: &Event| focus.as_ref().is_some_and(|focus| focus.is(event));
    let (mut listable, mut focus_at) = (0u64, None);
    read_listable(
        processes,
        total,
        |done| progress(0, done),
        |event| {
            focus_at = focus_at.or(is_focus(event).then_some(listable));
            listable += 1;
        },
    );
    let before = focus_at.map_or(0..0, |at| at.saturating_sub(NEIGHBOURS)..at + 1);
    let after = focus_at.map_or(0..0, |at| at + 1..at + 1 + AFTERMATH);

    let reader = |process| Reader {
        state: State::new(process),
        describer: Describer::default(),
        curve: MemoryCurve::default(),
        plot: Vec::new(),
    };
    let mut readers: Vec<_> = processes.iter().map(reader).collect();
    let mut groups = [(); 5].map(|()| Rows::new(CALL_GROUP_BYTES));
    let mut next = 0;
    read_listable(
        processes,
        total,
        |done| progress(1, done),
        |event| {
            let (index, reader) = (next, &mut readers[event.raw.process]);
            next += 1;
            let concerns = event.function.map(Concerns::of).unwrap_or_default();
            reader.state.enter(event);
            let mut row = || row(event, index, Some(index) == focus_at, reader, span.start);
            let [first, leading, following, last, notable] = &mut groups;
            if before.contains(&index) {
                leading.push_out(&row());
            } else if after.contains(&index) {
                following.push(row);
            } else if index < NEIGHBOURS {
                first.push(row);
            } else if (index..=index + NEIGHBOURS).contains(&listable) {
                last.push_out(&row());
            } else if is_real_failure(event)
                || event.is_unfinished()
                || concerns.loads
                || !event.raw.remarks.is_empty()
            {
                notable.push(row);
            }
            if reader.state.follows(concerns)
                && let Some(call) = event.call()
            {
                let level = reader.curve.entered(&reader.state, event.raw.at_ns);
                reader.plot(level, span);
                reader.state.apply(event, &call);
                let level = reader.curve.applied(&reader.state, event);
                reader.plot(level, span);
            }
        },
    );
    let plot = |(mut reader, process): (Reader, &Process)| {
        reader.state.finish(process);
        let level = reader.curve.entered(&reader.state, u64::MAX);
        reader.plot(level, span);
        reader.plot
    };
    Calls {
        groups,
        listable,
        repeats: total.saturating_sub(listable),
        plots: readers.into_iter().zip(processes).map(plot).collect(),
    }
}

/// An array, since a page has many: see `callOf` in `page.js`.
fn row(event: &Event, index: u64, is_focus: bool, reader: &mut Reader, origin_ns: u64) -> Value {
    let kind = match event.failed() {
        _ if is_focus => "focus",
        _ if event.is_unfinished() => "unfinished",
        true if is_real_failure(event) => "failed",
        true => "routine",
        false => "",
    };
    json!([
        index,
        event.raw.process,
        event.raw.tid,
        event.raw.at_ns.saturating_sub(origin_ns),
        event.raw.duration_ns,
        kind,
        clipped_lines(&reader.describer.describe(event, &reader.state)),
    ])
}
