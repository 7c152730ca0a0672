//! Adds up the bytes that a process copies, and the kernels that its graphs launch.

use foldhash::HashMap;
use serde::Serialize;
use std::rc::Rc;
use trace_model::{Direction, Executable, Model, Place, State, Transfer, Work};

/// Graphs whose launches are counted before their nodes are.
const OPEN_GRAPHS: usize = 256;

/// A process's memory. A figure that the trace cannot give is left out.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Memory {
    /// The most device memory that it owned at one time.
    pub peak_bytes: Option<u64>,
    /// The most pinned and registered host memory.
    pub peak_host_bytes: Option<u64>,
    /// How many allocations it made.
    pub allocations: Option<u64>,
    /// Copied from the host to a device.
    pub to_device_bytes: Option<u64>,
    /// Copied from a device to the host.
    pub to_host_bytes: Option<u64>,
    /// Copied within a device, or between two.
    pub on_device_bytes: Option<u64>,
    /// Copied within the host.
    pub on_host_bytes: Option<u64>,
    /// Copied in a direction that only the allocations could tell, while those were unknown.
    pub unknown_direction_bytes: Option<u64>,
}

/// Bytes copied: by [`Direction`], then in an unknown one.
type Bytes = [u64; 5];

/// What ran, through calls and through graphs.
#[derive(Default)]
pub(crate) struct Traffic {
    bytes: Bytes,
    /// By address: a graph, the bytes that one launch copies, and its launches not yet added up.
    open: HashMap<*const Executable, (Rc<Executable>, Bytes, u64)>,
    pub graph_launches: u64,
    /// Launches through graphs, by kernel.
    pub graph_kernels: HashMap<u32, u64>,
}

fn add_transfer(bytes: &mut Bytes, transfer: &Transfer, model: Option<&Model>) {
    let Some(source) = transfer.source else {
        return;
    };
    let is_declared = ![source.place, transfer.destination.place].contains(&Place::Unified);
    let direction = match model {
        Some(model) => model.direction(transfer),
        None => Model::default().direction(transfer).filter(|_| is_declared),
    };
    let total = &mut bytes[direction.map_or(4, |direction| direction as usize)];
    *total = total.saturating_add(transfer.bytes());
}

impl Traffic {
    #[inline]
    pub fn add_copy(&mut self, transfer: &Transfer, state: &State) {
        add_transfer(&mut self.bytes, transfer, state.model());
    }

    pub fn add_graph_launch(&mut self, graph: Option<&Rc<Executable>>, state: &State) {
        self.graph_launches += 1;
        let Some(graph) = graph else { return };
        if self.open.len() >= OPEN_GRAPHS {
            self.close();
        }
        let open = self.open.entry(Rc::as_ptr(graph)).or_insert_with(|| {
            let mut bytes = Bytes::default();
            for step in graph.steps().filter(|step| !step.conditional) {
                if let Work::Transfers(transfers) = &step.work {
                    transfers
                        .iter()
                        .for_each(|transfer| add_transfer(&mut bytes, transfer, state.model()));
                }
            }
            (graph.clone(), bytes, 0)
        });
        open.2 += 1;
    }

    fn close(&mut self) {
        for (_, (graph, bytes, launches)) in self.open.drain() {
            for (total, bytes) in self.bytes.iter_mut().zip(bytes) {
                *total = total.saturating_add(bytes.saturating_mul(launches));
            }
            for step in graph.steps().filter(|step| !step.conditional) {
                if let Work::Kernel(kernel, _) = step.work {
                    *self.graph_kernels.entry(kernel).or_default() += launches;
                }
            }
        }
    }

    pub fn finish(&mut self, state: &State) -> Memory {
        self.close();
        let model = state.model();
        let copied = (!state.coverage.copies_filtered).then_some(self.bytes);
        let bytes = |direction: Direction| copied.map(|bytes| bytes[direction as usize]);
        Memory {
            peak_bytes: model.map(|model| model.device_usage().peak),
            peak_host_bytes: model.map(|model| model.host_usage().peak),
            allocations: model.map(Model::count),
            to_device_bytes: bytes(Direction::ToDevice),
            to_host_bytes: bytes(Direction::ToHost),
            on_device_bytes: bytes(Direction::OnDevice),
            on_host_bytes: bytes(Direction::OnHost),
            unknown_direction_bytes: copied.map(|bytes| bytes[4]),
        }
    }
}
