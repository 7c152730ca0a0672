//! Chooses the calls to list, and writes them in batches.

use super::json::Json;
use super::places::Places;
use super::repeats::Repeats;
use super::text::{self, Text};
use crate::describe::Describer;
use crate::describe::palette::Palette;
use crate::stacks::python::Form;
use cuda_api::{Call, FUNCTIONS};
use foldhash::HashMap;
use regex::Regex;
use std::io::{self, Write};
use trace_format::read::{Process, start_ns};
use trace_model::{Consumer, Event, State, Visit};

const BATCH_BYTES: usize = 64 << 10;

/// Which calls to list, and how.
#[derive(Default)]
pub struct Options {
    /// JSON Lines instead of text.
    pub json: bool,
    /// Only calls that returned an error.
    pub failed: bool,
    /// Only calls whose function, kernel, Python line or range matches.
    pub only: Option<Regex>,
    /// Text without times and threads, as in `log.txt`.
    pub bare: bool,
    /// Whole Python stacks in text, and not only their leading lines.
    pub stacks: bool,
    /// The colours of text.
    pub palette: Palette,
}

/// Lists all calls that the options choose.
pub fn write(processes: &[Process], options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let mut listing = Listing::new(processes, start_ns(processes), options, out);
    trace_model::read(processes, &mut listing, |_| {});
    listing.finish()
}

enum Format<'a> {
    Text(Text<'a>),
    Json(Json),
}

pub(super) struct Listing<'a> {
    options: &'a Options,
    /// By process.
    formats: Vec<Format<'a>>,
    /// By process.
    pub describers: Vec<Describer>,
    /// Whether each function matches `only`, by id.
    matching_functions: Vec<bool>,
    /// Whether each kernel does, by process and id.
    matching_kernels: HashMap<(usize, u32), bool>,
    places: Places,
    repeats: Repeats,
    /// Whether the call being read is listed.
    is_listed: bool,
    batch: Vec<u8>,
    out: &'a mut dyn Write,
    error: Option<io::Error>,
}

impl<'a> Listing<'a> {
    /// Times count from `origin_ns`.
    pub fn new(
        processes: &[Process],
        origin_ns: u64,
        options: &'a Options,
        out: &'a mut dyn Write,
    ) -> Self {
        let matches = |name| options.only.as_ref().is_none_or(|only| only.is_match(name));
        let format = |process| match options.json {
            true => Format::Json(Json::new(process, origin_ns)),
            false => Format::Text(Text {
                label: text::label(process, processes.len()),
                origin_ns,
                bare: options.bare,
                palette: &options.palette,
            }),
        };
        Self {
            options,
            formats: processes.iter().map(format).collect(),
            describers: processes.iter().map(|_| Describer::default()).collect(),
            matching_functions: FUNCTIONS.iter().map(|known| matches(known.name)).collect(),
            matching_kernels: HashMap::default(),
            places: Places::default(),
            repeats: Repeats::new(),
            is_listed: false,
            batch: Vec::with_capacity(2 * BATCH_BYTES),
            out,
            error: None,
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.error
            .map_or_else(|| self.out.write_all(&self.batch), Err)
    }

    #[inline]
    fn status_matches(&self, event: &Event) -> bool {
        !self.options.failed || event.failed()
    }

    #[inline]
    fn function_matches(&self, event: &Event) -> bool {
        match (&self.options.only, event.function) {
            (None, _) => true,
            (Some(_), Some(function)) => self.matching_functions[usize::from(function.id)],
            (Some(only), None) => only.is_match(&event.name()),
        }
    }

    fn kernel_matches(&mut self, event: &Event, call: &Call, state: &State) -> bool {
        let is_match = |id| {
            let kernel = event.process.catalog.kernels.get(&id);
            kernel
                .zip(self.options.only.as_ref())
                .is_some_and(|(kernel, only)| {
                    let names = cuda_api::names::all(&kernel.name);
                    names.iter().any(|name| only.is_match(name))
                })
        };
        let graph = state.launched_graph(call);
        let in_graph = graph.into_iter().flat_map(|graph| graph.kernels());
        let own = call.kernels().map(|launch| launch.kernel);
        own.chain(in_graph.map(|(id, _)| id)).any(|id| {
            let known = self.matching_kernels.entry((event.raw.process, id));
            *known.or_insert_with(|| is_match(id))
        })
    }
}

impl Consumer for Listing<'_> {
    const PRINTS_AT_ONCE: bool = true;

    fn skips_polls(&self, event: &Event) -> bool {
        !self.status_matches(event)
            || !(self.function_matches(event) || self.places.has_matched_range)
    }

    #[inline]
    fn wants_arguments(&self, event: &Event) -> bool {
        // A query holds no address, and is written from its slot.
        event.raw.slot.is_none()
            && self.status_matches(event)
            && (event.concerns.launches || self.function_matches(event))
    }

    #[inline]
    fn before(&mut self, visit: Visit) {
        let Visit { event, state, .. } = visit;
        self.repeats.notice(event);
        self.is_listed = self.status_matches(event)
            && (self.function_matches(event)
                || (self.options.only.as_ref())
                    .is_some_and(|only| self.places.matches(only, event, state))
                || (self
                    .options
                    .only
                    .as_ref()
                    .zip(state.libraries.parent(event)))
                .is_some_and(|(only, parent)| {
                    event.concerns.launches && only.is_match(parent.function.signature.name)
                })
                || visit.call.is_some_and(|call| {
                    event.concerns.launches && self.kernel_matches(event, call, state)
                }));
        if !self.is_listed {
            return;
        }
        let describer = &mut self.describers[event.raw.process];
        if self.options.stacks {
            describer.python_form = Form::Whole;
        }
        // A call that only its place has chosen is yet to be decoded.
        let lacks_call = visit.call.is_none() && event.raw.slot.is_none();
        let decoded = lacks_call.then(|| event.call()).flatten();
        let call = visit.call.or(decoded.as_ref());
        let visit = Visit { call, ..visit };
        let (repeats, out) = (&mut self.repeats, &mut self.batch);
        match &self.formats[event.raw.process] {
            Format::Text(text) => text.start(visit, describer, repeats, out),
            Format::Json(json) => json.start(visit, describer, repeats, out),
        }
    }

    #[inline]
    fn after(&mut self, Visit { event, made, .. }: Visit) {
        if !self.is_listed {
            return;
        }
        let describer = &mut self.describers[event.raw.process];
        match &self.formats[event.raw.process] {
            Format::Text(_) => describer.last_lines(event, made, &mut self.batch),
            Format::Json(json) => json.end(event, made, describer, &mut self.batch),
        }
        if self.batch.len() >= BATCH_BYTES {
            self.error = self.out.write_all(&self.batch).err();
            self.batch.clear();
        }
    }

    fn is_done(&self) -> bool {
        self.error.is_some()
    }
}
