//! Finds the memory that a call's work uses and that the host can touch too.

use crate::hooks::shared::span::is_on_device;
use crate::record::hook::Visit;
use cuda_api::{Function, Place, Value};
use trace_format::replayable::Rows;
use trace_model::{Allocation, MemoryKind, Model, NodeWork, Region, Transfer};

/// Each but the first with the id of its allocation, or the address of its variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Pageable,
    Pinned(u64),
    Managed(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// By a copy.
    Read,
    Written,
    /// By a memset.
    Filled,
    /// A kernel gets a pointer into the allocation.
    Given,
    /// A struct holds a pointer into pinned memory. It may be an old one in padding, so the memory
    /// is saved and nothing is expected of it.
    InStruct,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Use {
    /// As the host sees them.
    pub rows: Rows,
    pub memory: Memory,
    pub way: Way,
}

impl Use {
    fn of_whole(allocation: &Allocation, way: Way) -> Option<Self> {
        let memory = match allocation.kind {
            MemoryKind::Managed => Memory::Managed(allocation.id),
            _ => Memory::Pinned(allocation.id),
        };
        let rows = Rows::linear(allocation.address..allocation.end());
        allocation
            .is_seen_by_host()
            .then_some(Self { rows, memory, way })
    }

    pub fn writes(&self) -> bool {
        matches!(self.way, Way::Written | Way::Filled | Way::Given)
    }

    /// Whether its memory has not been freed since it was found.
    pub fn is_live(&self, model: &Model) -> bool {
        let now = model.find(self.rows.address).map(|found| found.0.id);
        match self.memory {
            Memory::Pageable => now.is_none(),
            Memory::Pinned(id) | Memory::Managed(id) => now == Some(id),
        }
    }
}

pub fn is_asynchronous(function: &Function) -> bool {
    function.name.contains("Async")
}

/// The allocation that holds an address, if the host can touch it.
pub fn allocation_at(visit: &Visit, address: u64) -> Option<Use> {
    let find = |model: &Model| Use::of_whole(model.find(address)?.0, Way::Given);
    visit.thread.tracker.allocations.read_without_blocks(find)
}

/// Whether a call makes its stream wait for a value in such memory.
pub fn waits_for_host(visit: &Visit) -> bool {
    let of_operation = |one: Value| one.field("waitValue")?.field("address")?.number();
    let batch = visit
        .call
        .named("paramArray")
        .into_iter()
        .flat_map(|all| all.items());
    let single = visit
        .call
        .named("addr")
        .and_then(|address| address.number());
    (batch.filter_map(of_operation).chain(single))
        .any(|address| allocation_at(visit, address).is_some())
}

/// One side of a transfer, and whether only the driver can say that it is the host's.
fn side(model: &Model, transfer: &Transfer, region: &Region, way: Way) -> Option<(Use, bool)> {
    let mut rows = transfer.rows(region).filter(|rows| rows.bytes() > 0)?;
    if model.is_pageable(region) {
        let memory = Memory::Pageable;
        return Some((Use { rows, memory, way }, region.place == Place::Unified));
    }
    let (allocation, offset) = model.find(rows.address)?;
    rows.address = allocation.address + offset;
    Some((
        Use {
            rows,
            ..Use::of_whole(allocation, way)?
        },
        false,
    ))
}

/// Those of a launch, a copy or a memset, or of the graph node that a call describes.
pub fn of(visit: &Visit) -> Vec<Use> {
    let (call, tracker, mut uses) = (visit.call, visit.thread.tracker, Vec::new());
    let in_node = match trace_model::node_work(call) {
        Some(NodeWork::Transfers(all)) => all,
        _ => Vec::new(),
    };
    tracker.allocations.read_without_blocks(|model| {
        for transfer in trace_model::transfers(call)
            .chain(in_node)
            .filter_map(|one| model.in_bytes(one))
        {
            let way = if transfer.source.is_some() {
                Way::Written
            } else {
                Way::Filled
            };
            uses.extend(
                transfer
                    .source
                    .and_then(|source| side(model, &transfer, &source, Way::Read)),
            );
            uses.extend(side(model, &transfer, &transfer.destination, way));
        }
    });
    let may_ask = !tracker.settings.errors_are_watched();
    uses.retain(|(one, is_doubtful)| !(*is_doubtful && may_ask && is_on_device(one.rows.address)));
    let mut uses: Vec<_> = uses.into_iter().map(|one| one.0).collect();
    for launch in call.kernels() {
        let mut found = Vec::new();
        tracker.allocations.read_without_blocks(|model| {
            let whole = |one: trace_model::Pointer| {
                Some((one.at, Use::of_whole(one.allocation, Way::Given)?))
            };
            found.extend(model.pointers(launch.bytes).filter_map(whole));
        });
        for (at, mut one) in found {
            let is_own = |param: &trace_format::catalog::Param| param.range() == (at..at + 8);
            let layout = visit.thread.kernels.layout(visit.open.kernel);
            let params = layout.and_then(|layout| layout.params.as_deref());
            if matches!(one.memory, Memory::Pinned(_))
                && params.is_some_and(|all| !all.iter().any(is_own))
            {
                one.way = Way::InStruct;
            }
            uses.extend((!uses.contains(&one)).then_some(one));
        }
    }
    uses
}
