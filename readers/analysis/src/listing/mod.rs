//! Lists calls, one a line, as text or JSON.

mod around;
mod json;
mod kernels;
mod text;

use crate::Event;
use crate::state::{Concerns, State};
use cuda_api::{Call, FUNCTIONS, Role};
use regex::Regex;
use std::collections::HashMap;
use trace_format::read::Process;
use trace_format::record::SLOTS;

pub use kernels::Describer;
pub use text::Palette;

/// Which calls to list, and how.
#[derive(Default)]
pub struct Options {
    /// JSON Lines instead of text.
    pub json: bool,
    /// Only calls that returned an error.
    pub failed: bool,
    /// Only calls whose function or kernel matches.
    pub only: Option<Regex>,
    /// Text without times and threads, as in `log.txt`.
    pub bare: bool,
    /// The colours of text.
    pub palette: Palette,
}

/// The part of a line that a repeated query shares with the call before it in its slot.
#[derive(Clone, Default)]
struct Remembered {
    thread: Option<(usize, u32)>,
    text: Vec<u8>,
}

/// Turns the calls of a trace into lines.
pub struct Listing<'a> {
    options: &'a Options,
    origin_ns: u64,
    /// Whether each function matches `only`, by id.
    matching: Vec<bool>,
    /// What each process's lines start with.
    prefixes: Vec<Prefix>,
    /// By process.
    known: Vec<Knowledge>,
    slots: Vec<Remembered>,
}

/// What has been worked out about a process.
struct Knowledge {
    name: String,
    state: State,
    describer: Describer,
    /// Whether each kernel matches `only`, by id.
    matching: foldhash::HashMap<u32, bool>,
}

/// What a listing of a growing trace passes on to the next.
#[derive(Default)]
pub struct Handover(HashMap<String, Knowledge>);

/// The parts of a line that depend on the process alone.
struct Prefix {
    label: Vec<u8>,
    json_fields: Vec<u8>,
}

impl<'a> Listing<'a> {
    /// Times count from `origin_ns`.
    pub fn new(processes: &[Process], origin_ns: u64, options: &'a Options) -> Self {
        Self::resume(processes, origin_ns, options, Handover::default())
    }

    /// Goes on where an earlier listing stopped.
    pub fn resume(
        processes: &[Process],
        origin_ns: u64,
        options: &'a Options,
        mut earlier: Handover,
    ) -> Self {
        let knowledge = |process: &Process| match earlier.0.remove(&process.name) {
            Some(mut known) => {
                known.state.resume();
                known
            }
            None => Knowledge {
                name: process.name.clone(),
                state: State::new(process),
                describer: Describer::default(),
                matching: Default::default(),
            },
        };
        let matches = |name| options.only.as_ref().is_none_or(|only| only.is_match(name));
        let prefix = |process| {
            if options.json {
                json::prefix(process)
            } else {
                text::prefix(process, processes.len())
            }
        };
        Self {
            options,
            origin_ns,
            matching: FUNCTIONS
                .iter()
                .map(|function| matches(function.name))
                .collect(),
            prefixes: processes.iter().map(prefix).collect(),
            known: processes.iter().map(knowledge).collect(),
            slots: vec![Remembered::default(); SLOTS],
        }
    }

    /// Ends the listing.
    pub fn hand_over(self) -> Handover {
        Handover(
            self.known
                .into_iter()
                .map(|known| (known.name.clone(), known))
                .collect(),
        )
    }

    /// Takes the next call, and appends its lines if it is wanted.
    #[inline]
    pub fn add(&mut self, event: &Event, out: &mut Vec<u8>) {
        if let (Some(slot), false) = (event.raw.slot, event.raw.repeat) {
            self.slots[usize::from(slot)].thread = None;
        }
        let concerns = event.function.map(Concerns::of).unwrap_or_default();
        let may_be_wanted = !self.options.failed || event.failed();
        let is_wanted = may_be_wanted && self.function_matches(event);
        let may_match = may_be_wanted && concerns.launches;
        let state = &mut self.known[event.raw.process].state;
        // A query holds no address, and is written from its slot.
        let is_needed =
            event.raw.slot.is_none() && (is_wanted || may_match || state.follows(concerns));
        let call = if is_needed { event.call() } else { None };
        if call.is_some() {
            state.enter(event);
            if concerns.launches || concerns.transfers || concerns.allocations {
                state.coverage.notice_damage(event.process);
            }
        }
        let call = call.as_ref();
        if is_wanted || (may_match && call.is_some_and(|call| self.kernel_matches(event, call))) {
            match self.options.json {
                true => json::line(self, event, call, out),
                false => text::line(self, event, call, out),
            }
        } else if let Some(call) = call {
            self.known[event.raw.process].state.apply(event, call);
        }
    }

    #[inline]
    fn function_matches(&self, event: &Event) -> bool {
        match (&self.options.only, event.function) {
            (None, _) => true,
            (Some(_), Some(function)) => self.matching[usize::from(function.id)],
            (Some(only), None) => only.is_match(&event.name()),
        }
    }

    fn kernel_matches(&mut self, event: &Event, call: &Call) -> bool {
        let Knowledge {
            state, matching, ..
        } = &mut self.known[event.raw.process];
        let is_match = |id| {
            let kernel = event.process.catalog.kernels.get(&id);
            kernel
                .zip(self.options.only.as_ref())
                .is_some_and(|(kernel, only)| {
                    only.is_match(&kernel.name) || only.is_match(&cuda_api::demangle(&kernel.name))
                })
        };
        let in_graph = state
            .launched_graph(call)
            .into_iter()
            .flat_map(|graph| graph.kernels());
        let mut ids = call
            .kernels()
            .map(|launch| launch.kernel)
            .chain(in_graph.map(|(id, _)| id));
        ids.any(|id| *matching.entry(id).or_insert_with(|| is_match(id)))
    }

    /// Appends what `write` would, without calling it for a query that repeats.
    #[inline]
    fn remembered(&mut self, event: &Event, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(slot) = event.raw.slot else {
            return write(out);
        };
        let (slot, thread) = (
            &mut self.slots[usize::from(slot)],
            Some((event.raw.process, event.raw.thread)),
        );
        if slot.thread != thread {
            slot.text.clear();
            write(&mut slot.text);
            slot.thread = thread;
        }
        out.extend_from_slice(&slot.text);
    }
}

/// Whether a call's addresses should be live. Other calls may be giving a freed one out again.
fn uses_memory(call: &Call) -> bool {
    Concerns::of(call.function).transfers
        || matches!(call.function.roles, [Role::Free(_) | Role::Unmap(..), ..])
}
