//! Adds up the bytes that a process copies, and the kernels that its graphs launch.

use cuda_api::Call;
use foldhash::HashMap;
use serde::Serialize;
use std::sync::Arc;
use trace_model::{Direction, Executable, Model, Place, Runs, State, Step, Transfer, Work};

/// A process's memory. A figure that the trace cannot give is left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Memory {
    /// The most device memory that it owned at one time.
    pub peak_bytes: Option<u64>,
    /// The most host memory that it had from the driver, or had registered.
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
    /// Who held it.
    #[serde(flatten)]
    pub holding: crate::summary::holders::Holding,
}

/// What some copies moved.
#[derive(Clone, Copy, Default)]
struct Copied {
    /// By [`Direction`], then in an unknown one.
    bytes: [u64; 5],
    /// Whether there were further copies, whose sizes the trace does not show.
    is_partial: bool,
}

impl Copied {
    fn add(&mut self, transfer: Transfer, model: Option<&Model>) {
        let Some(source) = transfer.source else {
            return;
        };
        let sized = match model {
            Some(model) => model.in_bytes(transfer),
            None => Some(transfer).filter(|_| !transfer.in_elements),
        };
        let is_declared = ![source.place, transfer.destination.place].contains(&Place::Unified);
        let direction = match model {
            Some(model) => model.direction(&transfer),
            None => Model::default()
                .direction(&transfer)
                .filter(|_| is_declared),
        };
        let total = &mut self.bytes[direction.map_or(4, |direction| direction as usize)];
        *total = total.saturating_add(sized.map_or(0, |sized| sized.bytes()));
        self.is_partial |= sized.is_none();
    }
}

/// What one step of a graph adds each time that it runs.
enum Share {
    Kernel(u32),
    Copies(Box<Copied>),
    /// It lies in a conditional node, so how often it runs is unknown.
    Nothing,
}

impl Share {
    fn of(step: &Step, model: Option<&Model>) -> Self {
        match &step.work {
            _ if step.conditional => Self::Nothing,
            Work::Kernel(kernel, _) => Self::Kernel(*kernel),
            Work::Transfers(transfers) => {
                let mut copied = Copied::default();
                transfers
                    .iter()
                    .for_each(|transfer| copied.add(*transfer, model));
                Self::Copies(copied.into())
            }
        }
    }

    fn add_to(&self, copied: &mut Copied, kernels: &mut HashMap<u32, u64>, times: u64) {
        match self {
            Self::Kernel(kernel) => *kernels.entry(*kernel).or_default() += times,
            Self::Copies(once) => {
                for (total, bytes) in copied.bytes.iter_mut().zip(once.bytes) {
                    *total = total.saturating_add(bytes.saturating_mul(times));
                }
                copied.is_partial |= once.is_partial;
            }
            Self::Nothing => {}
        }
    }
}

/// What ran, through calls and through graphs.
#[derive(Default)]
pub(crate) struct Traffic {
    copied: Copied,
    runs: Runs<Share>,
    pub graph_launches: u64,
    /// Launches through graphs, by kernel.
    pub graph_kernels: HashMap<u32, u64>,
}

impl Traffic {
    #[inline]
    pub fn add_copies(&mut self, call: &Call, state: &State) {
        trace_model::transfers(call).for_each(|transfer| self.copied.add(transfer, state.model()));
        self.copied.is_partial |= trace_model::misses_transfers(call);
    }

    pub fn add_graph_launch(&mut self, graph: Option<&Arc<Executable>>, state: &State) {
        self.graph_launches += 1;
        let Some(graph) = graph else {
            // A trace with gaps gives the sums of the calls that it has, and says so.
            let coverage = state.coverage;
            self.copied.is_partial |= coverage.graphs.is_none() && coverage.calls_from_ns == 0;
            return;
        };
        self.runs.add(
            graph,
            |step| Share::of(step, state.model()),
            |share, times| share.add_to(&mut self.copied, &mut self.graph_kernels, times),
        );
    }

    pub fn finish(&mut self, state: &State) -> Memory {
        self.runs
            .finish(|share, times| share.add_to(&mut self.copied, &mut self.graph_kernels, times));
        let model = state.model();
        let is_whole = !state.coverage.copies_filtered && !self.copied.is_partial;
        let copied = is_whole.then_some(self.copied.bytes);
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
            holding: Default::default(),
        }
    }
}
