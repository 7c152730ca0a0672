//! A call as text: its line, and below it the kernels, remarks and stack that belong to it.

pub mod address;
mod blocks;
pub mod kernel;
pub mod palette;

use crate::gpu_times::{self, GpuTimes};
use crate::labels;
use crate::signature::{Signature, Signatures};
use crate::stacks::{self, Frame, python};
use address::{locate, write_in_brackets};
use cuda_api::text::plain;
use cuda_api::{Call, CudaDisplay, Geometry, Style};
use foldhash::HashMap;
use kernel::KernelText;
use palette::{Palette, coloured};
use std::collections::hash_map::Entry;
use std::rc::Rc;
use trace_format::duration;
use trace_format::gpu_time::GpuTime;
use trace_format::read::Process;
use trace_model::{Allocation, Event, Executable, Model, State, Work};

/// The kernels that are listed under a graph launch.
const GRAPH_KERNELS: usize = 32;

/// Describes the calls of one process. It keeps what it has worked out about kernels and stacks.
#[derive(Default)]
pub struct Describer {
    stacks: stacks::Resolver,
    pub python: python::Written,
    pub python_form: python::Form,
    gpu_times: GpuTimes,
    signatures: Signatures,
    blocks: blocks::BlockLines,
    kernels: HashMap<u32, KernelText>,
}

impl Describer {
    /// The signature of a kernel, if the catalog has the kernel.
    pub fn signature(&mut self, process: &Process, id: u32) -> Option<&Signature> {
        Some(&self.kernel(process, id)?.signature)
    }

    #[inline]
    pub fn kernel(&mut self, process: &Process, id: u32) -> Option<&KernelText> {
        match self.kernels.entry(id) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(place) => {
                let kernel = process.catalog.kernels.get(&id)?;
                Some(place.insert(KernelText::new(
                    kernel,
                    self.signatures.get(process, kernel),
                )))
            }
        }
    }

    /// The time that a launch or a copy ran on the GPU, if that was measured.
    #[inline]
    pub fn gpu_time(&mut self, event: &Event) -> Option<GpuTime> {
        self.gpu_times.of(event)
    }

    /// The times of the nodes of a graph's launch, if they have their own.
    pub fn node_times(&mut self, event: &Event, call: &Call, state: &State) -> Vec<GpuTime> {
        let graph = state.launched_graph(call).map(|graph| &**graph);
        gpu_times::nodes(self.gpu_times.parts(event), graph, event.process)
    }

    /// The stack of a call, if that was recorded.
    #[inline]
    pub fn stack(&mut self, event: &Event) -> Option<Rc<[Frame]>> {
        let frames = self
            .stacks
            .frames(&event.process.catalog, event.raw.stack?)?;
        Some(match event.raw.python.is_known() {
            true => stacks::outside_python(&frames),
            false => frames,
        })
    }

    /// A call as plain lines, without time or thread.
    pub fn describe(&mut self, event: &Event, state: &State) -> Vec<String> {
        let (mut out, call, palette) = (Vec::new(), event.call(), Palette::default());
        outcome(event, call.as_ref(), state.model(), &palette, &mut out);
        out.push(b'\n');
        self.place(event, state, &mut out);
        if let Some(call) = &call {
            self.details(event, call, state, &palette, &mut out);
        }
        self.last_lines(event, None, &mut out);
        String::from_utf8_lossy(&out)
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The lines on where a call was made: in Python, in which library's call, and in which ranges.
    #[inline]
    pub fn place(&mut self, event: &Event, state: &State, out: &mut Vec<u8>) {
        let python = (self.python).get(event.process, event.raw.python, self.python_form);
        out.extend_from_slice(python.as_bytes());
        let concerns = event.concerns;
        let does_work = concerns.works() || concerns.allocations;
        let is_placed =
            does_work || event.raw.python.is_known() || event.failed() || event.is_unfinished();
        let own = state.libraries.own(event);
        if let Some(own) = own.filter(|own| own.operation.is_some() || own.membership.is_some()) {
            indented(out, &own.line());
        }
        if is_placed && let Some(parent) = state.libraries.parent(event) {
            indented(out, &format!("in {}", parent.line()));
        }
        if state.ranges.changes > 0
            && is_placed
            && let ranges @ [_, ..] = state.ranges.of(event)
        {
            let names = Vec::from_iter(ranges.iter().map(|range| &*range.name));
            indented(out, &format!("in range {}", names.join(" > ")));
        }
    }

    /// The lines on the allocation that a call made, its remarks, its time on the GPU and its stack.
    #[inline]
    pub fn last_lines(&mut self, event: &Event, made: Option<&Allocation>, out: &mut Vec<u8>) {
        if let Some(made) = made {
            indented(out, &labels::allocation(made));
        }
        let remarks = event.raw.remarks.iter().flat_map(|remark| remark.lines());
        remarks.for_each(|line| indented(out, line));
        if let Some(time) = self.gpu_time(event) {
            indented(
                out,
                &format!("ran on the GPU for {}", duration::format(time.duration_ns)),
            );
        }
        if let Some(frames) = self.stack(event) {
            stacks::lines(&frames)
                .iter()
                .for_each(|line| indented(out, line));
        }
    }

    /// The lines on what a call loads, launches or puts in a graph.
    #[inline]
    pub fn details(
        &mut self,
        event: &Event,
        call: &Call,
        state: &State,
        palette: &Palette,
        out: &mut Vec<u8>,
    ) {
        let concerns = event.concerns;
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
            let Some(kernel) = self.kernel(event.process, launch.kernel) else {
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
        if concerns.works()
            && let Some(model) = state.model().filter(|model| model.block_count() > 0)
        {
            self.blocks.write(event, call, model, out);
        }
        if concerns.launches_graph {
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
        let with_arguments = event.pinned_error().is_some() && !graph.uncertain;
        let pinned = event.pinned_node();
        let of_kernels = graph
            .steps()
            .filter(|step| matches!(step.work, Work::Kernel(..)));
        let shown = (1..).zip(graph.kernels().zip(of_kernels));
        let shown = shown.filter(|(node, _)| pinned.is_none_or(|pinned| pinned == *node));
        let kernels = shown.map(|(_, kernel)| kernel);
        for ((id, bytes), step) in kernels.take(GRAPH_KERNELS) {
            let Some(kernel) = self.kernel(event.process, id) else {
                continue;
            };
            kernel.write_name(palette, out);
            out.push(b'\n');
            if with_arguments {
                kernel.write_arguments(bytes, model, out);
            }
            let place = (self.python).get(event.process, step.origin.python, self.python_form);
            place.lines().for_each(|line| indented(out, line));
        }
        let listed = pinned.map_or(GRAPH_KERNELS, |_| 1);
        if let more @ 1.. = graph.kernels().count().saturating_sub(listed) {
            indented(
                out,
                &format!("and {more} more (`cutape show --json` lists all)"),
            );
        }
    }
}

/// The function, its arguments and its status.
pub fn outcome(
    event: &Event,
    call: Option<&Call>,
    model: Option<&Model>,
    palette: &Palette,
    out: &mut Vec<u8>,
) {
    coloured(out, &palette.name, |out| {
        plain(out, event.name().as_bytes())
    });
    match call.or(event.library_call().as_ref()) {
        Some(call) => {
            // Other calls may be giving a freed address out again.
            let uses_memory = event.concerns.transfers || call.freed().is_some();
            let describe = |out: &mut Vec<u8>, address| {
                if let Some(found) = model.and_then(|model| locate(model, address, uses_memory)) {
                    write_in_brackets(found, out);
                }
            };
            let mut style = Style::TEXT;
            style.describe_address = Some(&describe);
            call.write(out, style);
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
        None if !event.is_unfinished() => plain(
            out,
            event
                .returned_name()
                .as_deref()
                .unwrap_or("unknown")
                .as_bytes(),
        ),
        // Its return may lie in the part that is missing.
        None if !event.process.problems().is_empty() => out.extend_from_slice(b"unknown"),
        None => out.extend_from_slice(b"(did not return)"),
    });
}

fn indented(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(b"    ");
    plain(out, text.as_bytes());
    out.push(b'\n');
}
