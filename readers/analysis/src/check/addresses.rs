//! Checks the addresses that copies, memsets, frees and kernels are given.

use super::Kind;
use super::blocks::{self, BEFORE_START};
use super::doubts::Doubts;
use super::finding::{Innocence, Problem};
use crate::describe::Describer;
use crate::labels::allocation as label;
use crate::signature::{Class, Parameter, Signature};
use cuda_api::{Call, Role};
use cuda_types::{CUdevice_attribute, CUresult};
use std::ops::Range;
use trace_format::read::Process;
use trace_model::{
    Allocation, Event, Executable, GraphWatch, MemoryKind, Model, Place, Region, State, Transfer,
    Work,
};

/// Programs put small and negative numbers in pointers that they do not use.
const REAL_ADDRESSES: Range<u64> = 1 << 16..1 << 63;
/// The driver's own allocations lie within this distance of the program's.
const DRIVER_NEIGHBOURHOOD: u64 = 64 << 30;
/// Kernel names in messages are cut to this many characters.
const NAME_CHARACTERS: usize = 200;

#[derive(Default)]
pub(super) struct Addresses {
    /// A forked child has not called `cuInit`, and its parent's allocations are not in its trace.
    started_here: bool,
    /// Whether the program was told that kernels can use any host memory.
    pageable_access: bool,
    /// Whether it can have learnt an address from a kernel, such as one on the device's heap.
    reads_device: bool,
    graphs: GraphWatch,
    /// The kernel arguments that may be right.
    pub doubts: Doubts,
    /// Those of the last call, until they are taken.
    pub problems: Vec<Problem>,
}

impl Addresses {
    pub fn new(process: &Process) -> Self {
        // The calls that were dropped may have done anything.
        let cut = process.cut();
        Self {
            started_here: cut,
            pageable_access: cut,
            reads_device: cut,
            ..Self::default()
        }
    }

    pub fn add(&mut self, event: &Event, call: &Call, state: &State, describer: &mut Describer) {
        let Some(model) = state.model() else { return };
        let refused = call
            .status
            .is_some_and(|status| status.is(CUresult::CUDA_ERROR_INVALID_VALUE));
        let runs = || !event.failed() && !state.is_captured(event, call);
        if event.concerns.transfers && (refused || runs()) {
            for transfer in trace_model::transfers(call) {
                self.reads_device |=
                    transfer.source.is_some() && transfer.destination.place != Place::Device;
                self.transfer(&transfer, refused, model);
            }
        }
        for role in call.function.roles {
            match *role {
                Role::Init => self.started_here = true,
                Role::DeviceAttribute(value, attribute) => {
                    self.pageable_access |= call.word(attribute) as u32
                        == CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS.0
                        && call.value(value).and_then(|value| value.number()) == Some(1);
                }
                Role::Allocate(
                    MemoryKind::Managed | MemoryKind::Pinned | MemoryKind::Registered,
                    ..,
                ) => self.reads_device = true,
                Role::Free(address) => {
                    self.problems
                        .extend(self.free(call, call.word(address), refused, model))
                }
                Role::Unmap(address, _) if refused => {
                    self.problems
                        .extend(self.free(call, call.word(address), false, model))
                }
                Role::Launch if runs() => {
                    for launch in call.kernels() {
                        if let Some(signature) = describer.signature(event.process, launch.kernel) {
                            self.kernel(launch.kernel, signature, launch.bytes, model);
                        }
                    }
                }
                Role::LaunchGraph if runs() => {
                    if let Some(graph) = state.launched_graph(call) {
                        self.graph(graph, event.process, model, describer);
                    }
                }
                _ => {}
            }
        }
    }

    fn free(&self, call: &Call, address: u64, refused: bool, model: &Model) -> Option<Problem> {
        if let Some((live, offset)) = model.find(address) {
            let message = || {
                format!(
                    "{address:#x} is {offset} bytes into {}, and only its start can be freed",
                    label(live)
                )
            };
            return (refused && offset > 0)
                .then(|| Problem::about(Kind::InvalidPointer, message(), live));
        }
        match model.find_ended(address) {
            _ if model.graph_may_hold(address) => None,
            // If the driver accepts it, it is memory that was not seen allocated. Pools do not check.
            Some((ended, 0)) if !call.succeeded() || ended.is_stream_ordered() => {
                Some(Problem::about(
                    Kind::DoubleFree,
                    format!("{} is freed again", label(ended)),
                    ended,
                ))
            }
            _ => (refused && self.is_unheld(address, model)).then(|| {
                Problem::new(
                    Kind::InvalidPointer,
                    format!("{address:#x} is freed, and no allocation holds it"),
                    (0, address),
                )
            }),
        }
    }

    fn is_unheld(&self, address: u64, model: &Model) -> bool {
        self.started_here
            && REAL_ADDRESSES.contains(&address)
            && !model.may_hold(address)
            && !model.graph_may_hold(address)
    }

    fn transfer(&mut self, transfer: &Transfer, refused: bool, model: &Model) {
        let transfer = &model.in_bytes(*transfer).unwrap_or(*transfer);
        let sides = [
            ("read from", transfer.source),
            ("written to", Some(transfer.destination)),
        ];
        for (verb, region) in sides.into_iter().filter(|_| transfer.bytes() > 0) {
            let problem =
                region.and_then(|side| self.region(transfer, &side, verb, refused, model));
            self.problems.extend(problem);
        }
    }

    fn region(
        &self,
        transfer: &Transfer,
        region: &Region,
        verb: &str,
        refused: bool,
        model: &Model,
    ) -> Option<Problem> {
        let reach = transfer.reach(region);
        let overrun = |allocation: &Allocation, offset: u64, room: u64| {
            let message = format!(
                "{reach} bytes are {verb} offset {offset} of {}: {} too many",
                label(allocation),
                reach - room
            );
            Problem::about(Kind::OutOfBounds, message, allocation)
        };
        let Some(address) = region.address() else {
            let array = model.array(region.base).filter(|_| refused)?;
            let room = array.size?.saturating_sub(region.offset);
            return (reach > room).then(|| overrun(array, region.offset, room));
        };
        if let Some(problem) = blocks::region(address, reach, verb, model) {
            return Some(problem);
        }
        // Anything else may be the program's own memory, at an address that the driver once had.
        let is_device = region.place == Place::Device;
        if !(is_device || refused) || model.graph_may_hold(address) {
            return None;
        }
        if let Some((live, offset)) = model.find(address) {
            let room = model.room(address)?;
            return (reach > room && (refused || !live.is_host()))
                .then(|| overrun(live, offset, room));
        }
        if let Some((ended, offset)) = model.find_ended(address) {
            let is_gone = is_device || (region.place == Place::Unified && !ended.is_host());
            let message = || {
                format!(
                    "{reach} bytes are {verb} offset {offset} of {}, which has been freed",
                    label(ended)
                )
            };
            return (is_gone && (refused || !ended.is_host()))
                .then(|| Problem::about(Kind::UseAfterFree, message(), ended));
        }
        let near = model
            .find(region.base)
            .or_else(|| model.find(address.wrapping_sub(1)));
        match near.filter(|(live, _)| live.size.is_some()) {
            _ if !(is_device && refused) => None,
            Some((live, _)) => Some(overrun(live, address.wrapping_sub(live.address), 0)),
            None => self.is_unheld(address, model).then(|| {
                let message =
                    format!("{reach} bytes are {verb} {address:#x}, which no allocation holds");
                Problem::new(Kind::InvalidPointer, message, (0, address))
            }),
        }
    }

    fn graph(
        &mut self,
        graph: &Executable,
        process: &Process,
        model: &Model,
        describer: &mut Describer,
    ) {
        if graph.uncertain {
            return;
        }
        let mut graphs = std::mem::take(&mut self.graphs);
        graphs.visit(graph, model, |step| {
            let before = self.problems.len();
            match &step.work {
                Work::Kernel(kernel, bytes) => {
                    if let Some(signature) = describer.signature(process, *kernel) {
                        self.kernel(*kernel, signature, bytes, model);
                    }
                }
                Work::Transfers(all) => all
                    .iter()
                    .for_each(|transfer| self.transfer(transfer, false, model)),
            }
            self.problems.len() > before
        });
        self.graphs = graphs;
    }

    fn kernel(&mut self, id: u32, signature: &Signature, bytes: &[u8], model: &Model) {
        for (position, (parameter, word)) in (1u64..).zip(signature.arguments(bytes)) {
            if model.block_count() > 0 && blocks::holds_only_pointers(parameter) {
                for (_, address) in trace_model::words(word, 0) {
                    let argument = || argument_name(position, parameter, signature);
                    let problem =
                        blocks::pointer(address, (signature, bytes), parameter, argument, model);
                    self.problems.extend(problem.map(|problem| Problem {
                        subject: (problem.subject.0, u64::from(id) << 32 | position),
                        ..problem
                    }));
                }
            }
            let Ok(address) = word.try_into().map(u64::from_le_bytes) else {
                continue;
            };
            if !matches!(parameter.class, Class::Pointer | Class::Unknown)
                || !REAL_ADDRESSES.contains(&address)
            {
                continue;
            }
            if model.find(address).is_some() || model.graph_may_hold(address) {
                continue;
            }
            let ended = model.find_ended(address);
            let subject = (
                ended.map_or(0, |(ended, _)| ended.id),
                u64::from(id) << 32 | position,
            );
            let is_before_start = model
                .find(address + BEFORE_START)
                .is_some_and(|(_, offset)| offset < BEFORE_START);
            let host_is_reachable = self.pageable_access || model.uses_runtime();
            let unseen = |may_be: bool| may_be.then_some(Innocence::UnseenMemory);
            let neighbour = model.find(address - 1).map(|(live, _)| live);
            let innocence = match (neighbour, ended) {
                // The driver packs allocations, so the end of one is often the start of another.
                (Some(live), Some((_, 0))) if points_into(bytes, live) => {
                    Some(Innocence::EndOfRange)
                }
                (Some(_), Some((_, 0))) => Some(Innocence::EndPointer),
                (Some(_), _) => continue,
                (None, Some((ended, offset))) => unseen(
                    (is_before_start && offset > 0) || (ended.is_host() && host_is_reachable),
                ),
                _ if parameter.class == Class::Pointer && self.is_unheld(address, model) => {
                    let span = model.span();
                    let near = span.start.saturating_sub(DRIVER_NEIGHBOURHOOD)
                        ..span.end.saturating_add(DRIVER_NEIGHBOURHOOD);
                    unseen(
                        is_before_start
                            || host_is_reachable
                            || (self.reads_device && near.contains(&address)),
                    )
                }
                _ => continue,
            };
            if innocence.is_some() && self.doubts.has_run_cleanly(subject, address) {
                continue;
            }
            let argument = argument_name(position, parameter, signature);
            let problem = match ended {
                Some((ended, offset)) => {
                    let freed = label(ended);
                    let message = match neighbour.map(label) {
                        Some(live) => format!(
                            "{argument} is either the start of {freed}, which has been freed, or one past the end of {live}"
                        ),
                        None => format!(
                            "{argument} points to offset {offset} of {freed}, which has been freed"
                        ),
                    };
                    Problem::about(Kind::UseAfterFree, message, ended)
                }
                None => {
                    let message = format!("{argument} is {address:#x}, which no allocation holds");
                    Problem::new(Kind::InvalidPointer, message, subject)
                }
            };
            self.problems.push(Problem {
                subject,
                doubt: innocence.map(|innocence| (address, innocence)),
                ..problem
            });
        }
    }
}

fn argument_name(position: u64, parameter: &Parameter, signature: &Signature) -> String {
    let name = parameter.name.as_ref();
    let name = name.map_or(String::new(), |name| format!(" ({name})"));
    let kernel: String = signature.name.chars().take(NAME_CHARACTERS).collect();
    format!("argument {position}{name} of kernel {kernel}")
}

/// Whether an aligned word of a launch's arguments, also inside a struct, lies in an allocation.
fn points_into(arguments: &[u8], allocation: &Allocation) -> bool {
    trace_model::words(arguments, 0)
        .any(|(_, word)| (allocation.address..allocation.end()).contains(&word))
}
