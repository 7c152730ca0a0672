//! `--copy-data`: saves the host's side of each copy between host and device.

use crate::hooks::shared::span::{is_on_device, read_rows};
use crate::hooks::shared::{Shared, graph_captures::GraphCaptures, saving::Saving};
use crate::hooks::shared::{stream::Stream, stream_handle::StreamHandle};
use crate::os;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, Role};
use trace_format::buffers::{Buffer, Store, When};
use trace_model::{Direction, Place, Region, Transfer};

struct CopyData {
    captures: &'static GraphCaptures,
    buffers: &'static Store,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    shared.options.copy_data.then(|| {
        shared.tracker.allocations.require();
        CopyData {
            captures: shared.graph_captures(),
            buffers: &shared.buffers,
        }
    })
}

impl Hook for CopyData {
    fn interest(&self, function: &Function) -> Option<Interest> {
        use Role::*;
        let is_copy = |role: &Role| {
            matches!(
                role,
                Copy(..) | CopyShaped(_) | CopyBatch(..) | CopyOperations(_)
            )
        };
        function
            .roles
            .iter()
            .any(is_copy)
            .then_some(Interest::Calls)
    }

    fn after(&self, visit: &mut Visit) {
        self.save(visit);
    }
}

/// The host's side and the device's side, if a copy has one of each.
fn sides(visit: &Visit, transfer: &Transfer) -> Option<(Region, Region)> {
    let allocations = &visit.thread.tracker.allocations;
    let direction = allocations.read(|model| model.direction(transfer))?;
    let (host, device) = match direction {
        Direction::ToDevice => (transfer.source?, transfer.destination),
        Direction::ToHost => (transfer.destination, transfer.source?),
        Direction::OnDevice | Direction::OnHost => return None,
    };
    // The model takes an address that it does not know for the host's.
    let doubtful =
        host.place == Place::Unified && !visit.thread.tracker.settings.errors_are_watched();
    (!(doubtful && is_on_device(host.base))).then_some((host, device))
}

impl CopyData {
    fn save(&self, visit: &mut Visit) -> Option<()> {
        let call = Some(visit.call).filter(|call| call.succeeded())?;
        let transfers = trace_model::transfers(call).filter(|transfer| transfer.bytes() > 0);
        let allocations = &visit.thread.tracker.allocations;
        let transfers: Vec<_> = transfers
            .filter_map(|transfer| allocations.read(|model| model.in_bytes(transfer)))
            .filter_map(|transfer| Some((transfer, sides(visit, &transfer)?)))
            .collect();
        transfers.first()?;
        let saving = Saving::begin(self.buffers, visit, "data of this copy")?;
        // Earlier work on the stream may still be writing the host's side, whichever way this goes.
        if call.function.name.contains("Async") {
            Stream::idle(self.captures, StreamHandle::of(call))
                .inspect_err(|halt| visit.remark(&format!("no data of this copy: {halt}")))
                .ok()?;
        }
        for (transfer, (host, device)) in transfers {
            let allocation = allocations.read(|model| match device.address() {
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
            let rows = transfer.rows(&host)?;
            let read = |offset, into: &mut [u8]| read_rows(rows, offset, into);
            if let Err(error) = os::uninterrupted(|| saving.save(&mut buffer, None, read)) {
                saving.explain(visit, "no data of this copy", error);
            }
        }
        Some(())
    }
}
