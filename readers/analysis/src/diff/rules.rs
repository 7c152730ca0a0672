//! Says how the calls of each function take part in a comparison.

use crate::diff::step::Transfer;
use cuda_api::schema::{Field, Shape};
use cuda_api::{Argument, Call, FUNCTION_COUNT, FUNCTIONS, Function, Role, id};
use cuda_types::CUresult;
use std::sync::LazyLock;
use trace_format::read::Process;
use trace_model::{Event, State, is_left_out_by_lean};

const MANY_NUMBERS: usize = 4;

/// What both runs have recorded, and so what can be compared.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// One is a text log, which has no threads and may lack any part of a call.
    pub flat: bool,
    /// Module images.
    pub images: bool,
    /// Which allocation an address lies in.
    pub allocations: bool,
    /// The buffers of launches.
    pub snapshots: bool,
    /// Calls of libraries, and those of which only the name was recorded.
    pub name_only_calls: bool,
    /// The answers to pure queries, and not only their failures.
    pub answers: bool,
}

impl Terms {
    pub fn between([a, b]: [&Process; 2]) -> Self {
        let kind = |Process { meta, .. }: &Process| {
            (
                meta.from_log,
                meta.options.private_calls,
                meta.options.libraries.clone(),
            )
        };
        let in_both = |test: fn(&Process) -> bool| test(a) && test(b);
        Self {
            allocations: in_both(|process| State::new(process).coverage.allocations.is_none()),
            snapshots: in_both(|process| process.meta.options.snapshot.is_some()),
            flat: a.meta.from_log || b.meta.from_log,
            images: in_both(|process| !process.meta.options.no_modules),
            name_only_calls: kind(a) == kind(b),
            answers: in_both(|process| !process.meta.options.lean),
        }
    }

    /// The sequence that a call is compared in.
    pub fn thread(self, event: &Event) -> u32 {
        if self.flat { 0 } else { event.raw.thread }
    }

    /// For any call but a repeated query, which takes no part.
    #[inline]
    pub fn part(self, event: &Event) -> Part {
        let Some(function) = event.function else {
            return match self.name_only_calls {
                false => Part::Ignored,
                true if event.library.is_some_and(|one| !one.does_work()) => Part::Query,
                true if event.library.is_some() && !self.flat => Part::Step,
                // What is no driver function is a library's, or lies in a private table.
                true if event.name().starts_with("cu") && !self.flat => Part::Step,
                true => Part::Query,
            };
        };
        let is_waiting = || {
            event
                .status
                .is_some_and(|status| status.is(CUresult::CUDA_ERROR_NOT_READY))
        };
        let rules = Rules::of(function);
        match rules.part {
            Part::Ignored if event.failed() && !is_waiting() => Part::Query,
            Part::Query if !self.answers && !event.failed() && is_left_out_by_lean(function) => {
                Part::Ignored
            }
            part => part,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Compared in its thread's order.
    Step,
    /// Only its answer is compared: not when, where or how often it was asked.
    Query,
    /// A poll, or a change of context. Each step carries the context that it ran in.
    Ignored,
}

pub struct Rules {
    part: Part,
    /// It gives out or ends a handle.
    pub changes_handles: bool,
    /// A handle that it gives out is new, even if an old one had the same value.
    pub creates: bool,
    pub asks_device: bool,
    pub releases: bool,
    /// Its plain numbers, if it has many: the index of each, and the bits of its word that it leaves.
    pub numbers: Vec<(usize, u32)>,
    /// The parameters that get leaves, with the first of those numbers standing for all, and without.
    pub walked: [Vec<usize>; 2],
    /// A bit for each parameter that equal runs do not share.
    pub volatile: u32,
    /// For a copy or a memset of one stretch: what it does for a length of 1, and its length.
    transfer: Option<(Transfer, Argument)>,
}

impl Rules {
    #[inline]
    pub fn of(function: &Function) -> &'static Self {
        static ALL: LazyLock<[Rules; FUNCTION_COUNT]> =
            LazyLock::new(|| FUNCTIONS.each_ref().map(Rules::new));
        &ALL[usize::from(function.id)]
    }

    #[inline]
    pub fn transfer(&self, call: &Call) -> Option<Transfer> {
        let (one, length) = self.transfer.filter(|_| call.succeeded())?;
        let bytes = one.bytes.saturating_mul(call.word(length));
        Some(Transfer { bytes, ..one })
    }

    fn new(function: &Function) -> Self {
        use Role::*;
        let name = function.name;
        let any = |wanted: fn(&Role) -> bool| function.roles.iter().any(wanted);
        let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let asks_device = starts(&[
            "cuDeviceGet",
            "cuDeviceTotalMem",
            "cuDeviceComputeCapability",
            "cuDriverGetVersion",
        ]);
        let part = if any(|role| matches!(role, SetContext(_) | PushContext(_) | PopContext))
            || starts(&[
                "cuEventQuery",
                "cuStreamQuery",
                "cuEventElapsedTime",
                // CuPy destroys an event once a poll has found it complete.
                "cuEventDestroy",
                "cuCtxGetCurrent",
            ]) {
            Part::Ignored
        } else if asks_device
            || any(|role| matches!(role, Query | LookUp(..) | ExportTable(..) | Init))
            || starts(&["cuMemGetInfo", "cuGetError"])
        {
            Part::Query
        } else {
            Part::Step
        };
        let gives_handle = function.parameters.iter().any(|field| {
            matches!(field.shape, Shape::Pointer(pointer) if pointer.after && matches!(pointer.item, Shape::Handle(_)))
        });
        let makers = [
            "Create",
            "Load",
            "Add",
            "Instantiate",
            "GraphClone",
            "Import",
            "Open",
        ];
        let parameters = || function.parameters.iter().enumerate();
        let volatile = parameters().fold(0, |bits, (index, field)| {
            bits | u32::from(is_volatile(function, field.name)) << index
        });
        let mut numbers: Vec<_> = parameters()
            .filter(|(index, field)| is_number(field) && volatile >> index & 1 == 0)
            .map(|(index, field)| (index, 64 - 8 * field.shape.size() as u32))
            .collect();
        if numbers.len() < MANY_NUMBERS {
            numbers.clear();
        }
        let walked = [numbers.get(1..).unwrap_or_default(), &[]].map(|left_out| {
            let is_left_out = |index| left_out.iter().any(|number| number.0 == index);
            let kept = parameters()
                .filter(|(index, field)| !is_left_out(*index) && !is_kernel_part(field));
            kept.map(|(index, _)| index).collect()
        });
        Self {
            numbers,
            walked,
            volatile,
            transfer: transfer(function),
            part,
            changes_handles: gives_handle
                || any(|role| matches!(role, EndHandle(_) | RecordEvent(_))),
            creates: makers.iter().any(|word| name.contains(word))
                || any(|role| matches!(role, LoadImage(..))),
            asks_device,
            releases: any(|role| {
                matches!(
                    role,
                    EndHandle(_) | Free(_) | Unmap(..) | Unreserve(_) | ReleasePrimary(_)
                )
            }),
        }
    }
}

fn transfer(function: &Function) -> Option<(Transfer, Argument)> {
    let find = |names: &[&str]| {
        let mut parameters = function.parameters.iter();
        parameters.position(|field| names.contains(&field.name))
    };
    let length = find(&["ByteCount", "N"])?;
    // Addresses and lengths had 32 bits in the first versions of these functions.
    (function.parameters[length].shape.size() == 8).then_some(())?;
    let value = find(&["uc", "us", "ui"]).map(|index| &function.parameters[index]);
    let one = Transfer {
        destination: find(&["dst", "dstDevice", "dstHost"])? as u32,
        source: find(&["src", "srcDevice", "srcHost", "srcArray"]).map(|index| index as u32),
        bytes: value.map_or(1, |value| value.shape.size() as u64),
    };
    Some((one, Argument(length)))
}

fn is_number(field: &Field) -> bool {
    use Shape::*;
    matches!(field.shape, Unsigned(_) | Signed(_) | Named(..) | Flags(..))
        && !field.name.starts_with('_')
}

/// The kernel and its parameters are compared as groups of their own.
fn is_kernel_part(field: &Field) -> bool {
    match field.shape {
        Shape::Address => matches!(field.name, "kernelParams" | "extra"),
        _ => matches!(field.shape, Shape::Kernel(_)),
    }
}

/// Whether an output is a serial number, a descriptor or a gauge, which equal runs do not share.
fn is_volatile(function: &Function, argument: &str) -> bool {
    match argument {
        "free" | "pciBusId" | "uuid" | "luid" | "ctxId" | "streamId" | "greenCtxId" | "id_out"
        | "graphId" | "nodeId" | "toolsNodeId" | "shareableHandle" | "handle_out" | "fname"
        | "fileName" | "path" => true,
        "value" => function.id == id::cuMemPoolGetAttribute,
        _ => false,
    }
}

/// Whether an attribute, by its name, tells one card or buffer from another of the same kind.
pub fn is_identity(attribute: &str) -> bool {
    [
        "_PCI_BUS_ID",
        "_PCI_DEVICE_ID",
        "_PCI_DOMAIN_ID",
        "_NUMA_ID",
        "_BOARD_GROUP_ID",
        "_BUFFER_ID",
        "_BLOCK_ID",
        "_P2P_TOKENS",
    ]
    .iter()
    .any(|end| attribute.ends_with(end) && !attribute.ends_with("GPU_PCI_DEVICE_ID"))
}
