//! A call as a line of text, with its remarks indented below it.

use super::kernels::{locate, write_in_brackets};
use super::{Describer, Knowledge, Listing, Prefix};
use crate::fault::pinned_error;
use crate::labels::{self};
use crate::launch::Geometry;
use crate::state::{Concerns, Executable, State};
use crate::{Event, is_routine};
use cuda_api::text::{decimal, escape, plain};
use cuda_api::{Call, CudaDisplay, Role, Style};
use trace_format::duration;
use trace_format::read::Process;
use trace_model::Model;

/// The kernels that are listed under a graph launch.
const GRAPH_KERNELS: usize = 32;

/// The escape sequences that start each colour. All are empty when there is none.
#[derive(Default)]
pub struct Palette {
    pub(super) name: String,
    faint: String,
    bad: String,
}

impl Palette {
    /// Colours for functions and kernels, for detail, and for failures.
    pub fn new(name: anstyle::Style, faint: anstyle::Style, bad: anstyle::Style) -> Self {
        Self {
            name: name.to_string(),
            faint: faint.to_string(),
            bad: bad.to_string(),
        }
    }
}

#[inline]
pub(super) fn coloured(out: &mut Vec<u8>, colour: &str, write: impl FnOnce(&mut Vec<u8>)) {
    if colour.is_empty() {
        return write(out);
    }
    out.extend_from_slice(colour.as_bytes());
    write(out);
    out.extend_from_slice(b"\x1b[0m");
}

pub(super) fn prefix(process: &Process, processes: usize) -> Prefix {
    let label = match process.meta.rank {
        _ if processes == 1 => " [".to_owned(),
        Some(rank) => format!(" [rank {rank} {} ", process.meta.host),
        None => format!(" [{} ", process.name),
    };
    Prefix {
        label: escape(&label).into_owned().into_bytes(),
        json_fields: Vec::new(),
    }
}

pub(super) fn line(listing: &mut Listing, event: &Event, call: Option<&Call>, out: &mut Vec<u8>) {
    let (raw, palette) = (&event.raw, &listing.options.palette);
    let bare = listing.options.bare;
    if !bare {
        coloured(out, &palette.faint, |out| {
            seconds(out, raw.at_ns.saturating_sub(listing.origin_ns));
            out.extend_from_slice(&listing.prefixes[raw.process].label);
            decimal(out, raw.tid);
            out.extend_from_slice(b"] ");
        });
    }
    match call {
        Some(_) => outcome(
            event,
            call,
            listing.known[raw.process].state.model().filter(|_| !bare),
            palette,
            out,
        ),
        None => listing.remembered(event, out, |out| {
            outcome(event, event.call().as_ref(), None, palette, out)
        }),
    }
    // A bare line must read back as a line of `log.txt`.
    if event.failed()
        && !bare
        && let Some((function, status)) = event.function.zip(event.status)
        && is_routine(function, status)
    {
        coloured(out, &palette.faint, |out| {
            out.extend_from_slice(b" (routine)")
        });
    }
    if let Some(duration) = raw.duration_ns.filter(|_| !bare) {
        coloured(out, &palette.faint, |out| {
            out.extend_from_slice(b" <");
            duration::write(out, duration);
            out.push(b'>');
        });
    }
    out.push(b'\n');
    if let Some(call) = call {
        let Knowledge {
            state, describer, ..
        } = &mut listing.known[raw.process];
        describer.details(event, call, state, palette, out);
        if let Some(made) = state.apply(event, call) {
            indented(out, &labels::allocation(&made));
        }
    }
    remarks(event, out);
    let describer = &mut listing.known[raw.process].describer;
    describer.write_around(event, out);
}

impl Describer {
    /// A call and its remarks as plain lines, without time or thread.
    pub fn describe(&mut self, event: &Event, state: &State) -> Vec<String> {
        let (mut out, call, palette) = (Vec::new(), event.call(), Palette::default());
        outcome(event, call.as_ref(), state.model(), &palette, &mut out);
        out.push(b'\n');
        if let Some(call) = &call {
            self.details(event, call, state, &palette, &mut out);
        }
        remarks(event, &mut out);
        self.write_around(event, &mut out);
        String::from_utf8_lossy(&out)
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The lines on what a call loads, launches or puts in a graph.
    #[inline]
    fn details(
        &mut self,
        event: &Event,
        call: &Call,
        state: &State,
        palette: &Palette,
        out: &mut Vec<u8>,
    ) {
        let concerns = Concerns::of(call.function);
        if let Some(module) = call
            .module()
            .and_then(|number| event.process.catalog.modules.get(&number))
        {
            // ZLUDA's logs give no size.
            match event.process.meta.from_log && module.bytes == 0 {
                true => indented(out, &format!("module {}: {}", module.number, module.kind)),
                false => indented(out, &module.to_string()),
            }
        }
        for (position, launch) in call.kernels().enumerate() {
            let Some(kernel) = self.known(event.process, launch.kernel) else {
                continue;
            };
            kernel.write_name(palette, out);
            kernel.write_geometry(&Geometry::of(call, position), out);
            if concerns.launches && state.is_captured(event, call) {
                out.extend_from_slice(b", captured");
            }
            out.push(b'\n');
            kernel.write_arguments(launch.bytes, state.model(), out);
        }
        if concerns.launches && call.function.does(Role::LaunchGraph) {
            match state.launched_graph(call) {
                Some(graph) => self.graph(event, graph, state.model(), palette, out),
                None => indented(out, "the trace does not show what this graph holds"),
            }
        }
    }

    fn graph(
        &mut self,
        event: &Event,
        graph: &Executable,
        model: Option<&Model>,
        palette: &Palette,
        out: &mut Vec<u8>,
    ) {
        let with_arguments = pinned_error(event).is_some() && !graph.uncertain;
        let mut kernels = graph.kernels();
        for (id, bytes) in kernels.by_ref().take(GRAPH_KERNELS) {
            let Some(kernel) = self.known(event.process, id) else {
                continue;
            };
            kernel.write_name(palette, out);
            out.push(b'\n');
            if with_arguments {
                kernel.write_arguments(bytes, model, out);
            }
        }
        if let more @ 1.. = kernels.count() {
            indented(
                out,
                &format!("and {more} more (`cutape show --json` lists all)"),
            );
        }
    }
}

/// Seconds with six decimals.
#[inline]
fn seconds(out: &mut Vec<u8>, ns: u64) {
    decimal(out, ns / 1_000_000_000);
    let point = out.len();
    decimal(out, 1_000_000 + ns / 1_000 % 1_000_000);
    out[point] = b'.';
}

fn outcome(
    event: &Event,
    call: Option<&Call>,
    model: Option<&Model>,
    palette: &Palette,
    out: &mut Vec<u8>,
) {
    coloured(out, &palette.name, |out| {
        plain(out, event.name().as_bytes())
    });
    match call {
        Some(call) => {
            let describe = |out: &mut Vec<u8>, address| {
                if let Some(found) =
                    model.and_then(|model| locate(model, address, super::uses_memory(call)))
                {
                    write_in_brackets(found, out);
                }
            };
            call.write(
                out,
                Style {
                    describe_address: Some(&describe),
                    ..Style::TEXT
                },
            );
        }
        None => out.extend_from_slice(b"(...)"),
    }
    out.extend_from_slice(b" -> ");
    let colour = if event.failed() || event.is_unfinished() {
        &palette.bad
    } else {
        ""
    };
    coloured(out, colour, |out| match event.status {
        Some(status) => status.write(out, Style::TEXT),
        None if event.is_blind() => out.extend_from_slice(b"unknown"),
        None => out.extend_from_slice(b"(did not return)"),
    });
}

pub(super) fn indented(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(b"    ");
    plain(out, text.as_bytes());
    out.push(b'\n');
}

#[inline]
fn remarks(event: &Event, out: &mut Vec<u8>) {
    let lines = event.raw.remarks.iter().flat_map(|remark| remark.lines());
    lines.for_each(|line| indented(out, line));
}
