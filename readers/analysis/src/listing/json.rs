//! A call as a line of JSON.

use super::block_keys::{BlockKeys, Lines};
use super::repeats::Repeats;
use crate::describe::Describer;
use crate::describe::address::{Spot, is_freed, locate};
use crate::describe::kernel::KernelText;
use crate::stacks::python::Form;
use cuda_api::text::{decimal, escape, hex, hex_bytes, quoted};
use cuda_api::{Call, CudaDisplay, Geometry, Style};
use serde_json::json;
use trace_format::read::Process;
use trace_model::{Allocation, Event, Model, Place, Region, State, Transfer, Visit};

/// Writes the lines of one process. It streams bytes, since serde would take several times as long.
pub struct Json {
    /// The parts of a line that depend on the process alone: before a call's number, and after.
    fixed: [Vec<u8>; 2],
    origin_ns: u64,
    block_lines: Lines,
}

impl Json {
    pub fn new(process: &Process, origin_ns: u64) -> Self {
        let [mut id, mut fields] = [Vec::new(), Vec::new()];
        text(&mut id, "{\"id\":", Some(&process.name));
        // The id goes on inside the quotes.
        id.pop();
        text(&mut fields, "\",\"process\":", Some(&process.name));
        text(&mut fields, ",\"host\":", Some(&process.meta.host));
        number(&mut fields, ",\"rank\":", process.meta.rank.map(u64::from));
        number(&mut fields, ",\"pid\":", Some(process.meta.pid.into()));
        Self {
            fixed: [id, fields],
            origin_ns,
            block_lines: Lines::default(),
        }
    }

    /// The keys that depend on the state that the call finds.
    pub fn start(
        &self,
        visit: Visit,
        describer: &mut Describer,
        repeats: &mut Repeats,
        out: &mut Vec<u8>,
    ) {
        let (event, call, state) = (visit.event, visit.call, visit.state);
        let raw = event.raw;
        out.extend_from_slice(&self.fixed[0]);
        number(out, ".", Some(raw.thread.into()));
        number(out, ".", Some(raw.number));
        out.extend_from_slice(&self.fixed[1]);
        number(out, ",\"tid\":", Some(raw.tid.into()));
        match call {
            Some(_) => outcome(event, call, out),
            None => repeats.write(event, out, |out| outcome(event, event.call().as_ref(), out)),
        }
        let start_ns = raw.timed.then(|| raw.at_ns.saturating_sub(self.origin_ns));
        number(out, ",\"start_ns\":", start_ns);
        number(out, ",\"duration_ns\":", raw.duration_ns);
        if let ranges @ [_, ..] = state.ranges.of(event) {
            list(out, ",\"ranges\":", ranges, |out, range| {
                quoted(out, range.name.as_bytes())
            });
        }
        libraries(event, state, &self.fixed[0], out);
        if let Some(call) = call {
            details(event, call, state, describer, &self.block_lines, out);
        }
    }

    /// The rest of the line.
    #[inline]
    pub fn end(
        &self,
        event: &Event,
        made: Option<&Allocation>,
        describer: &mut Describer,
        out: &mut Vec<u8>,
    ) {
        if let Some(made) = made {
            allocation(made, out);
        }
        if let Some(time) = describer.gpu_time(event) {
            let start_ns = event
                .process
                .gpu_start_ns(&time)
                .saturating_sub(self.origin_ns);
            let gpu = json!({"device": time.device, "start_ns": start_ns, "duration_ns": time.duration_ns});
            out.extend(format!(",\"gpu\":{gpu}").bytes());
        }
        if let Some(frames) = describer.stack(event) {
            // Its escapes are JSON's, and cover controls that JSON would leave as they are.
            out.extend(format!(",\"stack\":{}", escape(&json!(*frames).to_string())).bytes());
        }
        let python = (describer.python).get(event.process, event.raw.python, Form::Json);
        out.extend_from_slice(python.as_bytes());
        if !event.raw.remarks.is_empty() {
            list(out, ",\"remarks\":", event.raw.remarks, |out, remark| {
                quoted(out, remark.as_bytes())
            });
        }
        out.extend_from_slice(b"}\n");
    }
}

#[inline]
fn number(out: &mut Vec<u8>, before: &str, value: Option<u64>) {
    out.extend_from_slice(before.as_bytes());
    match value {
        Some(value) => decimal(out, value),
        None => out.extend_from_slice(b"null"),
    }
}

fn list<T>(
    out: &mut Vec<u8>,
    before: &str,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.extend_from_slice(before.as_bytes());
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item);
    }
    out.push(b']');
}

fn outcome(event: &Event, call: Option<&Call>, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"function\":");
    quoted(out, event.name().as_bytes());
    out.extend_from_slice(b",\"args\":");
    match call.or(event.library_call().as_ref()) {
        Some(call) => call.write(out, Style::JSON),
        None => out.extend_from_slice(b"{}"),
    }
    out.extend_from_slice(b",\"status\":");
    match event.status {
        Some(status) => status.write(out, Style::JSON),
        None if !event.is_unfinished() => quoted(
            out,
            event
                .status_name()
                .as_deref()
                .unwrap_or("unknown")
                .as_bytes(),
        ),
        None => out.extend_from_slice(b"null"),
    }
}

/// The keys of a library's call, and of a call that was made in one. `id` starts a line.
#[inline]
fn libraries(event: &Event, state: &State, id: &[u8], out: &mut Vec<u8>) {
    let (own, parent) = (state.libraries.own(event), state.libraries.parent(event));
    text(
        out,
        ",\"library\":",
        event.library.map(|one| one.family().name),
    );
    if let Some(parent) = parent {
        out.extend_from_slice(b",\"parent\":");
        out.extend_from_slice(&id[b"{\"id\":".len()..]);
        number(out, ".", Some(parent.key.1.into()));
        number(out, ".", Some(parent.key.2));
        out.push(b'"');
    }
    let described = own.or(parent.filter(|_| event.concerns.launches));
    text(
        out,
        ",\"operation\":",
        described.and_then(|one| one.operation.as_deref()),
    );
    if let Some(place) = own.and_then(|one| one.membership) {
        let size = (place.size > 0).then_some(place.size);
        let sequence = (place.sequence > 0).then_some(place.sequence);
        let id = format!("{:016x}", place.group);
        let object = json!({"id": id, "rank": size.and(Some(place.rank)), "size": size, "sequence": sequence});
        out.extend(format!(",\"communicator\":{object}").bytes());
    }
}

fn address(out: &mut Vec<u8>, before: &str, value: u64) {
    out.extend_from_slice(before.as_bytes());
    out.push(b'"');
    hex(out, value);
    out.push(b'"');
}

fn text(out: &mut Vec<u8>, before: &str, value: Option<&str>) {
    if let Some(value) = value {
        out.extend_from_slice(before.as_bytes());
        quoted(out, value.as_bytes());
    }
}

fn details(
    event: &Event,
    call: &Call,
    state: &State,
    describer: &mut Describer,
    lines: &Lines,
    out: &mut Vec<u8>,
) {
    let (concerns, model) = (event.concerns, state.model());
    let blocks = &BlockKeys::new(event.process, lines);
    if let Some(module) = call.module() {
        number(out, ",\"module\":", Some(module.into()));
    }
    if let Some(launch) = call.kernels().next()
        && let Some(known) = describer.kernel(event.process, launch.kernel)
    {
        kernel(
            known,
            &Geometry::of(call, 0),
            launch.bytes,
            model,
            blocks,
            out,
        );
    }
    if concerns.launches_graph {
        match state.launched_graph(call) {
            Some(graph) => list(out, ",\"kernels\":", graph.kernels(), |out, (id, _)| {
                let known = describer.kernel(event.process, id);
                out.extend_from_slice(known.map_or(b"null", |known| &known.quoted_symbol));
            }),
            None => out.extend_from_slice(b",\"kernels\":null"),
        }
    }
    if concerns.transfers && trace_model::misses_transfers(call) {
        out.extend_from_slice(b",\"transfers\":null");
    } else if concerns.transfers {
        list(
            out,
            ",\"transfers\":",
            trace_model::transfers(call),
            |out, each| transfer(&each, model, blocks, out),
        );
    }
    if concerns.works() && state.is_captured(event, call) {
        out.extend_from_slice(b",\"captured\":true");
    }
    if let Some(freed) = call.freed()
        && let Some(freed) = model.and_then(|model| locate(model, freed, true))
    {
        allocation(freed.allocation, out);
    }
}

fn allocation(allocation: &Allocation, out: &mut Vec<u8>) {
    number(out, ",\"allocation\":{\"id\":", Some(allocation.id));
    text(out, ",\"kind\":", Some(allocation.kind_name()));
    address(out, ",\"address\":", allocation.address);
    number(out, ",\"size\":", allocation.size);
    text(out, ",\"name\":", allocation.name.as_deref());
    out.push(b'}');
}

/// The keys that say where a pointer leads.
fn place(spot: Spot, blocks: &BlockKeys, out: &mut Vec<u8>) {
    number(out, ",\"allocation\":", Some(spot.allocation.id));
    number(out, ",\"offset\":", Some(spot.offset));
    if is_freed(spot.allocation) {
        out.extend_from_slice(b",\"freed\":true");
    }
    if let Some(found) = spot.block {
        blocks.write(found, out);
    }
}

fn transfer(transfer: &Transfer, model: Option<&Model>, blocks: &BlockKeys, out: &mut Vec<u8>) {
    let side = |out: &mut Vec<u8>, before, region: Region| {
        address(out, before, region.address().unwrap_or(region.base));
        let found = model.and_then(|model| match region.address() {
            Some(address) => locate(model, address, region.place != Place::Host),
            None => Some(Spot {
                allocation: model.array(region.base)?,
                offset: region.offset,
                block: None,
            }),
        });
        if let Some(found) = found {
            place(found, blocks, out);
            text(out, ",\"name\":", found.allocation.name.as_deref());
        }
        out.push(b'}');
    };
    let sized = model.and_then(|model| model.in_bytes(*transfer));
    match sized.or(Some(*transfer).filter(|_| !transfer.in_elements)) {
        Some(sized) => number(out, "{\"bytes\":", Some(sized.bytes())),
        None => out.extend_from_slice(b"{\"bytes\":null"),
    }
    if let Some(source) = transfer.source {
        side(out, ",\"from\":{\"address\":", source);
    }
    side(out, ",\"to\":{\"address\":", transfer.destination);
    out.push(b'}');
}

fn kernel(
    kernel: &KernelText,
    geometry: &Geometry,
    bytes: &[u8],
    model: Option<&Model>,
    blocks: &BlockKeys,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(b",\"kernel\":{\"name\":");
    out.extend_from_slice(&kernel.quoted_symbol);
    out.extend_from_slice(b",\"demangled\":");
    out.extend_from_slice(&kernel.quoted_name);
    number(out, ",\"module\":", kernel.module.map(u64::from));
    number(out, ",\"registers\":", kernel.registers.map(u64::from));
    for (key, triple) in [
        (",\"grid\":", geometry.grid),
        (",\"block\":", geometry.block),
        (",\"cluster\":", geometry.cluster),
    ] {
        if let Some(triple) = triple {
            list(out, key, triple, decimal);
        }
    }
    number(out, ",\"shared_bytes\":", geometry.shared_bytes);
    if let Some(stream) = geometry.stream {
        address(out, ",\"stream\":", stream);
    }
    list(
        out,
        ",\"params\":",
        kernel.signature.arguments(bytes),
        |out, (parameter, bytes)| {
            number(out, "{\"offset\":", Some(parameter.place.offset.into()));
            number(out, ",\"size\":", Some(parameter.place.size.into()));
            text(out, ",\"name\":", parameter.name.as_deref());
            text(out, ",\"type\":", parameter.type_name.as_deref());
            out.extend_from_slice(b",\"bytes\":\"");
            hex_bytes(out, bytes);
            out.push(b'"');
            if let Some(model) = model {
                let words = trace_model::words(bytes, parameter.place.offset as usize);
                let pointers = words
                    .filter_map(|(at, word)| Some((at, locate(model, word, bytes.len() == 8)?)));
                list(out, ",\"pointers\":", pointers, |out, (at, found)| {
                    number(out, "{\"at\":", Some(at as u64));
                    place(found, blocks, out);
                    out.push(b'}');
                });
            }
            out.push(b'}');
        },
    );
    out.push(b'}');
}
