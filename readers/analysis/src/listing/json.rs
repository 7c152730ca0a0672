//! A call as a line of JSON.

use super::kernels::{Known, is_freed, locate};
use super::{Knowledge, Listing, Prefix};
use crate::Event;
use crate::launch::Geometry;
use crate::state::Concerns;
use cuda_api::text::{decimal, hex, hex_bytes, quoted};
use cuda_api::{Call, CudaDisplay, Role, Style};
use trace_format::read::Process;
use trace_model::{Allocation, Model, Place, Region, Transfer};

pub(super) fn prefix(process: &Process) -> Prefix {
    let mut label = b"{\"id\":".to_vec();
    quoted(&mut label, process.name.as_bytes());
    // The id goes on inside the quotes.
    label.pop();
    let mut json_fields = b"\",\"process\":".to_vec();
    quoted(&mut json_fields, process.name.as_bytes());
    json_fields.extend_from_slice(b",\"host\":");
    quoted(&mut json_fields, process.meta.host.as_bytes());
    number(
        &mut json_fields,
        ",\"rank\":",
        process.meta.rank.map(u64::from),
    );
    number(&mut json_fields, ",\"pid\":", Some(process.meta.pid.into()));
    Prefix { label, json_fields }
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

pub(super) fn line(listing: &mut Listing, event: &Event, call: Option<&Call>, out: &mut Vec<u8>) {
    let (raw, prefix) = (&event.raw, &listing.prefixes[event.raw.process]);
    out.extend_from_slice(&prefix.label);
    number(out, ".", Some(raw.thread.into()));
    number(out, ".", Some(raw.number));
    out.extend_from_slice(&prefix.json_fields);
    number(out, ",\"tid\":", Some(raw.tid.into()));

    match call {
        Some(_) => outcome(event, call, out),
        None => listing.remembered(event, out, |out| outcome(event, event.call().as_ref(), out)),
    }
    number(
        out,
        ",\"start_ns\":",
        raw.timed
            .then(|| raw.at_ns.saturating_sub(listing.origin_ns)),
    );
    number(out, ",\"duration_ns\":", raw.duration_ns);
    if let Some(call) = call {
        extras(&mut listing.known[raw.process], event, call, out);
    }
    let describer = &mut listing.known[raw.process].describer;
    describer.write_around_as_json(event, listing.origin_ns, out);
    if !raw.remarks.is_empty() {
        list(out, ",\"remarks\":", raw.remarks, |out, remark| {
            quoted(out, remark.as_bytes())
        });
    }
    out.extend_from_slice(b"}\n");
}

fn outcome(event: &Event, call: Option<&Call>, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"function\":");
    quoted(out, event.name().as_bytes());
    out.extend_from_slice(b",\"args\":");
    match call {
        Some(call) => call.write(out, Style::JSON),
        None => out.extend_from_slice(b"{}"),
    }
    out.extend_from_slice(b",\"status\":");
    match event.status {
        Some(status) => status.write(out, Style::JSON),
        None if event.is_blind() => out.extend_from_slice(b"\"unknown\""),
        None => out.extend_from_slice(b"null"),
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

fn extras(known: &mut Knowledge, event: &Event, call: &Call, out: &mut Vec<u8>) {
    let Knowledge {
        state, describer, ..
    } = known;
    let (concerns, model) = (Concerns::of(call.function), state.model());
    if let Some(module) = call.module() {
        number(out, ",\"module\":", Some(module.into()));
    }
    if let Some(launch) = call.kernels().next()
        && let Some(known) = describer.known(event.process, launch.kernel)
    {
        kernel(known, &Geometry::of(call, 0), launch.bytes, model, out);
    }
    if concerns.launches && call.function.does(Role::LaunchGraph) {
        match state.launched_graph(call) {
            Some(graph) => list(out, ",\"kernels\":", graph.kernels(), |out, (id, _)| {
                let known = describer.known(event.process, id);
                out.extend_from_slice(known.map_or(b"null", |known| &known.quoted_symbol));
            }),
            None => out.extend_from_slice(b",\"kernels\":null"),
        }
    }
    if concerns.transfers {
        list(
            out,
            ",\"transfers\":",
            trace_model::transfers(call),
            |out, each| transfer(&each, model, out),
        );
    }
    if (concerns.launches || concerns.transfers) && state.is_captured(event, call) {
        out.extend_from_slice(b",\"captured\":true");
    }
    if let [Role::Free(freed) | Role::Unmap(freed, _), ..] = call.function.roles
        && let Some((freed, _)) = model.and_then(|model| locate(model, call.word(*freed), true))
    {
        allocation(freed, out);
    }
    if let Some(made) = state.apply(event, call) {
        allocation(&made, out);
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
fn place((allocation, offset): (&Allocation, u64), out: &mut Vec<u8>) {
    number(out, ",\"allocation\":", Some(allocation.id));
    number(out, ",\"offset\":", Some(offset));
    if is_freed(allocation) {
        out.extend_from_slice(b",\"freed\":true");
    }
}

fn transfer(transfer: &Transfer, model: Option<&Model>, out: &mut Vec<u8>) {
    let side = |out: &mut Vec<u8>, before, region: Region| {
        address(out, before, region.address().unwrap_or(region.base));
        let found = model.and_then(|model| match region.address() {
            Some(address) => locate(model, address, region.place != Place::Host),
            None => Some((model.array(region.base)?, region.offset)),
        });
        if let Some(found) = found {
            place(found, out);
            text(out, ",\"name\":", found.0.name.as_deref());
        }
        out.push(b'}');
    };
    number(out, "{\"bytes\":", Some(transfer.bytes()));
    if let Some(source) = transfer.source {
        side(out, ",\"from\":{\"address\":", source);
    }
    side(out, ",\"to\":{\"address\":", transfer.destination);
    out.push(b'}');
}

fn kernel(
    kernel: &Known,
    geometry: &Geometry,
    bytes: &[u8],
    model: Option<&Model>,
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
        kernel.arguments(bytes),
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
                    place(found, out);
                    out.push(b'}');
                });
            }
            out.push(b'}');
        },
    );
    out.push(b'}');
}
