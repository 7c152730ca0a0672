//! Makes the calls that allocate and free: device memory in the arena, and all other kinds by the
//! driver, wherever it puts them.

use crate::arena::Arena;
use crate::arguments::Arguments;
use crate::drivers::Drivers;
use crate::host::pages_for;
use crate::places::Places;
use cuda_api::{Argument, Call, MemoryKind, Role, id};
use cuda_driver::{CallError, DriverApi};
use foldhash::HashMap;
use memmap2::MmapMut;
use std::ops::Range;
use trace_model::{Allocation, NodeWork};

/// No process has an address from here on.
const ADDRESS_LIMIT: u64 = 1 << 57;

#[derive(Default)]
pub struct Memory {
    pub arena: Arena,
    pub places: Places,
    /// How many device allocations the driver has placed.
    pub relocated: u64,
    /// What stands in for the memory that the program registered, by its address.
    registered: HashMap<u64, MmapMut>,
    /// For each stream, an event behind the last allocation that it gave back to a pool.
    freed: HashMap<u64, usize>,
}

/// What a call is given to work with.
pub struct Request<'a> {
    pub call: &'a Call<'a>,
    pub arguments: &'a mut Arguments,
    /// The allocation that it made in the recording.
    pub made: Option<&'a Allocation>,
    /// The replay's handle of its stream.
    pub stream: u64,
    /// Whether any stream is being captured, and whether its own is.
    pub captures: [bool; 2],
}

fn number(call: &Call, argument: Argument) -> u64 {
    call.value(argument)
        .and_then(|value| value.number())
        .unwrap_or(0)
}

fn range_of(call: &Call, start: Argument, size: Argument) -> Range<u64> {
    number(call, start)..number(call, start).saturating_add(number(call, size))
}

/// The device addresses that a call took from the driver, if the arena can stand in for that.
pub fn device_range(call: &Call, made: Option<&Allocation>) -> Option<Range<u64>> {
    use MemoryKind::*;
    let reserved = call.function.roles.iter().find_map(|role| match *role {
        Role::Reserve(start, size) if call.succeeded() => Some(range_of(call, start, size)),
        _ => None,
    });
    let made = made.filter(|one| {
        matches!(one.kind, Plain | Pitched | Async | Pooled | Graph) && !one.is_host()
    });
    let range = reserved.or(made.map(|one| one.address..one.end()));
    range.filter(|range| range.start > 0 && !range.is_empty() && range.end < ADDRESS_LIMIT)
}

impl Memory {
    /// Does a call's work in the arena and fills in its outputs, or gives false if the driver must.
    pub fn stand_in(
        &mut self,
        drivers: &Drivers,
        request: &mut Request,
    ) -> Result<bool, CallError> {
        let call = request.call;
        if let Some(range) =
            device_range(call, request.made).filter(|range| self.arena.holds(range.start))
        {
            self.places.remove(range.clone());
            return self.allocate(drivers, request, range).map(|()| true);
        }
        if let Some(NodeWork::Free(address)) = trace_model::node_work(call) {
            return Ok(self.arena.holds(address));
        }
        for role in call.function.roles {
            match *role {
                Role::Unreserve(start) => return Ok(self.arena.holds(call.word(start))),
                Role::Free(start) if self.arena.is_live(call.word(start)) => return Ok(true),
                Role::Allocate(MemoryKind::Mapped, start, size)
                    if self.arena.has_unused(&range_of(call, start, size)) =>
                {
                    // SAFETY: it takes no arguments.
                    _ = unsafe { drivers.own.cuCtxSynchronize() };
                    self.arena.release(drivers, &range_of(call, start, size));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    fn allocate(
        &mut self,
        drivers: &Drivers,
        request: &mut Request,
        range: Range<u64>,
    ) -> Result<(), CallError> {
        let call = request.call;
        let is_old = request.made.is_some() && self.arena.allocate(drivers, range.clone())?;
        // The pool knew that the memory's last user had ended, and made the stream wait if not.
        if is_old && call.function.does(Role::Enqueue) && !request.captures[1] {
            for (_, &event) in self
                .freed
                .iter()
                .filter(|(stream, _)| **stream != request.stream)
            {
                // SAFETY: the event is ours, and the call uses the stream.
                drivers.aside(|driver| unsafe {
                    driver.cuStreamWaitEvent(request.stream as _, event as _, 0)
                })?;
            }
        }
        for role in call.function.roles {
            let outputs = match *role {
                Role::Allocate(_, start, _) | Role::Reserve(start, _) => &[start][..],
                Role::AllocateRows(start, pitch, _) => &[start, pitch],
                _ => &[],
            };
            (outputs.iter()).for_each(|&one| request.arguments.set_output(one, number(call, one)));
        }
        Ok(())
    }

    /// Ends an allocation of the arena, once the recorder has seen the call that frees it.
    pub fn free(&mut self, drivers: &Drivers, request: &Request) -> Result<(), CallError> {
        // A graph has the same memory at each launch.
        let address = request.call.freed().filter(|_| !request.captures[1]);
        let Some(range) = address.and_then(|address| self.arena.free(address)) else {
            return Ok(());
        };
        if request.call.function.does(Role::Enqueue) {
            let event = drivers.event_behind(request.stream)?;
            if let Some(old) = self.freed.insert(request.stream, event as usize) {
                // SAFETY: the event is ours.
                _ = unsafe { drivers.own.cuEventDestroy_v2(old as _) };
            }
        } else if !request.captures[0] {
            // SAFETY: it takes no arguments. The driver's own call waits for the device too.
            match unsafe { drivers.own.cuCtxSynchronize() } {
                Ok(()) => self.arena.release(drivers, &range),
                Err(error) if trace_model::is_fault(error.status()) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Takes the allocations that ended with their context.
    pub fn lose(&mut self, drivers: &Drivers, lost: &[Allocation]) {
        for allocation in lost {
            self.places.remove(allocation.address..allocation.end());
            self.arena
                .free(allocation.address)
                .inspect(|range| self.arena.release(drivers, range));
        }
    }

    /// Forgets our events, which may have ended with a context.
    pub fn forget_events(&mut self) {
        self.freed.clear();
    }

    /// Gives a call that registers the program's memory some of ours.
    pub fn prepare(&mut self, call: &Call, arguments: &mut Arguments) -> Result<(), String> {
        for role in call.function.roles {
            match *role {
                Role::Allocate(MemoryKind::Registered, start, size) => {
                    let (pages, own) = pages_for(&range_of(call, start, size))?;
                    // The driver may still hold an earlier one.
                    std::mem::forget(self.registered.insert(call.word(start), pages));
                    arguments.set_word(start, own);
                }
                Role::Reserve(..) => {
                    let wish = call
                        .function
                        .parameters
                        .iter()
                        .position(|one| one.name == "addr");
                    wish.into_iter()
                        .for_each(|wish| arguments.set_word(Argument(wish), 0));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Learns where the driver has put what a call made. The error says what is not as recorded.
    pub fn learn(&mut self, request: &mut Request) -> Result<(), &'static str> {
        let (call, arguments) = (request.call, &mut *request.arguments);
        let whole = request
            .made
            .map(|made| (made.address..made.end(), made.is_seen_by_host()));
        self.relocated += u64::from(device_range(call, request.made).is_some());
        for role in call.function.roles {
            let (recorded, own) = match *role {
                Role::Allocate(MemoryKind::Mapped, ..) => continue,
                Role::Allocate(MemoryKind::Registered, start, _) => {
                    (whole.clone(), arguments.word(start))
                }
                Role::AllocateRows(_, pitch, _)
                    if arguments.output(pitch) != number(call, pitch) =>
                {
                    return Err(
                        "the driver chose another pitch for an allocation, and kernels still get the recorded one",
                    );
                }
                Role::Allocate(_, start, _) | Role::AllocateRows(start, ..) => {
                    (whole.clone(), arguments.output(start))
                }
                Role::Reserve(start, size) => (
                    Some((range_of(call, start, size), false)),
                    arguments.output(start),
                ),
                Role::FindGlobal(start, size, ..) => {
                    let address = number(call, start);
                    let end = address.saturating_add(arguments.output(size).max(1));
                    (
                        Some((address..end, call.function.id == id::cuLibraryGetManaged))
                            .filter(|_| address != 0),
                        arguments.output(start),
                    )
                }
                Role::DeviceAlias(alias, host) if number(call, alias) != call.word(host) => {
                    let (start, room) = (number(call, alias), self.places.room(call.word(host)));
                    (
                        Some((start..start.saturating_add(room), false)),
                        arguments.output(alias),
                    )
                }
                Role::Node(..) if request.made.is_some() => {
                    return Err(
                        "a graph's allocation node got another address, and kernels still get the recorded one",
                    );
                }
                Role::Free(start) | Role::Unreserve(start) => {
                    let start = call.word(start);
                    self.places.remove(start..start.saturating_add(1));
                    self.registered.remove(&start);
                    continue;
                }
                _ => continue,
            };
            recorded
                .into_iter()
                .for_each(|(range, is_on_host)| self.places.add(range, own, is_on_host));
        }
        Ok(())
    }
}
