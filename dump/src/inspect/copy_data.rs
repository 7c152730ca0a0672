//! `--copy-data`: saves the host's side of each copy between host and device.

use super::Visit;
use super::saving::Saving;
use super::span::read_host;
use super::stream::{Handle, Stream};
use crate::driver::ask_for;
use crate::shelter;
use cuda_api::{Function, Role, id};
use cuda_types::{CUmemorytype, CUpointer_attribute};
use trace_format::buffers::{Buffer, When};
use trace_model::{Direction, Place, Region, Transfer};

pub fn copies(function: &Function) -> bool {
    use Role::*;
    let is_copy = |role: &Role| {
        matches!(
            role,
            Copy(..) | CopyShaped(_) | CopyBatch(..) | CopyOperations(_)
        )
    };
    function.roles.iter().any(is_copy)
}

/// The host's side and the device's side, if a copy has one of each.
fn sides(visit: &Visit, transfer: &Transfer) -> Option<(Region, Region)> {
    let direction = visit
        .inspector
        .live
        .read(|model| model.direction(transfer))?;
    let (host, device) = match direction {
        Direction::ToDevice => (transfer.source?, transfer.destination),
        Direction::ToHost => (transfer.destination, transfer.source?),
        Direction::OnDevice | Direction::OnHost => return None,
    };
    // The model takes an address that it does not know for the host's.
    let doubtful =
        host.place == Place::Unified && !visit.thread.process.settings.errors_are_watched;
    (!(doubtful && is_on_device(host.base))).then_some((host, device))
}

fn is_on_device(address: u64) -> bool {
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        .0
        .into();
    // SAFETY: it takes an output, an attribute and an address. This attribute is an `unsigned`.
    let kind = unsafe { ask_for::<u32>(id::cuPointerGetAttribute, [attribute, address, 0]) };
    kind == Some(CUmemorytype::CU_MEMORYTYPE_DEVICE.0)
}

/// Reads from the copy's rows as if no gaps lay between them.
fn read_rows(
    transfer: &Transfer,
    host: &Region,
    mut offset: u64,
    mut into: &mut [u8],
) -> Result<(), String> {
    while !into.is_empty() {
        let (row, column) = (offset / transfer.width, offset % transfer.width);
        let (slice, row) = (row / transfer.height, row % transfer.height);
        let length = (transfer.width - column).min(into.len() as u64);
        let (part, rest) = into.split_at_mut(length as usize);
        let start = host.base + host.offset + slice * host.slice_pitch + row * host.pitch;
        read_host(start + column, part)?;
        (offset, into) = (offset + length, rest);
    }
    Ok(())
}

pub fn after(visit: &mut Visit) -> Option<()> {
    let call = Some(visit.call).filter(|call| call.succeeded())?;
    let transfers = trace_model::transfers(call).filter(|transfer| transfer.bytes() > 0);
    let transfers: Vec<_> = transfers
        .filter_map(|transfer| Some((transfer, sides(visit, &transfer)?)))
        .collect();
    transfers.first()?;
    let saving = Saving::begin(visit, "data of this copy")?;
    // Earlier work on the stream may still be writing the host's side, whichever way this goes.
    if call.function.name.contains("Async") {
        Stream::idle(&visit.inspector.gate, Handle::of(call))
            .inspect_err(|halt| visit.remark(&format!("no data of this copy: {halt}")))
            .ok()?;
    }
    for (transfer, (host, device)) in transfers {
        let allocation = visit.inspector.live.read(|model| match device.address() {
            Some(address) => model.find(address).map(|found| found.0.id),
            None => model.array(device.base).map(|array| array.id),
        });
        let mut buffer = Buffer {
            when: When::Copy,
            function: call.function.name.to_owned(),
            allocation,
            address: device.address().unwrap_or(0),
            bytes: transfer.bytes(),
            ..Buffer::default()
        };
        let read = |offset, into: &mut [u8]| read_rows(&transfer, &host, offset, into);
        if let Err(error) = shelter::deep(|| saving.save(&mut buffer, None, read)) {
            saving.explain(visit, "no data of this copy", error);
        }
    }
    Some(())
}
