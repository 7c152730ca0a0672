//! What each call does to the model.
//!
//! Calls of different threads overlap. So an allocation takes effect when its call returns, and a
//! call ends only those allocations that were there when it began.

use crate::{Allocation, Cause, End, MemoryKind, Model, Moment, NodeWork, Site, node_work};
use cuda_api::{Argument, Call, Function, NodeKind, Role, Value};
use cuda_types::{CUarray_format as Format, CUresult};

impl Model {
    /// Whether a function's calls can change a model. No other needs to be applied.
    pub fn affects(function: &Function) -> bool {
        use {NodeKind::*, Role::*};
        function.roles.iter().any(|role| {
            matches!(
                role,
                Allocate(..)
                    | AllocateRows(..)
                    | Import(_)
                    | MapExternal(..)
                    | FindGlobal(..)
                    | CreateArray(..)
                    | DeviceAlias(..)
                    | FindRange(..)
                    | Reserve(..)
                    | Unreserve(_)
                    | Free(_)
                    | Unmap(..)
                    | DestroyArray(_)
                    | Unload(_)
                    | ModuleOfLibrary(..)
                    | CreateContext(_)
                    | DestroyContext(_)
                    | SetContext(_)
                    | PushContext(_)
                    | PopContext
                    | RetainPrimary(..)
                    | ReleasePrimary(_)
                    | ResetPrimary(_)
                    | ExportTable(..)
                    | BeginCapture
                    | EndCapture
                    | Node(AllocateNode | FreeNode | TaggedNode, _)
            )
        })
    }

    /// Takes calls in the order in which they return. Gives the allocation that this one made.
    pub fn apply(&mut self, call: &Call, moment: Moment) -> Option<Allocation> {
        let made = self.apply_at_start(call, moment);
        self.advance(moment.end);
        made
    }

    /// Takes calls in the order in which they begin. Gives the allocation that this one makes,
    /// which is not found until [`Self::advance`] or a later call has passed this one's end.
    pub fn apply_at_start(&mut self, call: &Call, moment: Moment) -> Option<Allocation> {
        self.advance(moment.start);
        self.lost_with_context.clear();
        if call.function.does(Role::EndCapture) && ends_capture(call) {
            self.captures = self.captures.saturating_sub(1);
        }
        if !call.succeeded() {
            return None;
        }
        let mut effect = Effect {
            model: self,
            call,
            moment,
            made: None,
        };
        for role in call.function.roles {
            effect.of(*role);
        }
        effect.made
    }
}

/// Whether a call that is meant to end a capture did so.
pub fn ends_capture(call: &Call) -> bool {
    call.succeeded()
        || call.status.is_some_and(|status| {
            status.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
                || status.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        })
}

struct Effect<'a> {
    model: &'a mut Model,
    call: &'a Call<'a>,
    moment: Moment,
    made: Option<Allocation>,
}

impl Effect<'_> {
    fn number(&self, argument: Argument) -> Option<u64> {
        self.call.value(argument)?.number()
    }

    fn site(&self) -> Site {
        Site {
            function: self.call.function.id,
            tid: self.moment.tid,
            at: self.moment.start,
        }
    }

    fn of(&mut self, role: Role) -> Option<()> {
        let (call, tid) = (self.call, self.moment.tid);
        match role {
            Role::Allocate(kind, address, size) => {
                let kind = match kind {
                    // Other streams may have joined the capture, so any capture counts.
                    MemoryKind::Async | MemoryKind::Pooled if self.model.captures > 0 => {
                        MemoryKind::Graph
                    }
                    kind => kind,
                };
                self.add(self.allocation(kind, self.number(address)?, self.number(size)));
            }
            Role::AllocateRows(address, pitch, rows) => {
                let size = self.number(pitch)?.checked_mul(self.number(rows)?);
                self.add(self.allocation(MemoryKind::Pitched, self.number(address)?, size));
            }
            Role::Import(address) => {
                self.add(self.allocation(MemoryKind::Ipc, self.number(address)?, None))
            }
            Role::MapExternal(address, description) => {
                let size = call.value(description)?.field("size")?.number();
                self.add(self.allocation(MemoryKind::External, self.number(address)?, size));
            }
            Role::FindGlobal(address, size, owner, name) => {
                let owner = call.word(owner);
                let name = call
                    .value(name)
                    .map(|name| String::from_utf8_lossy(name.bytes()).into_owned());
                self.add(Allocation {
                    name,
                    owner: *self.model.libraries.get(&owner).unwrap_or(&owner),
                    ..self.allocation(MemoryKind::Global, self.number(address)?, self.number(size))
                });
            }
            Role::CreateArray(handle, description) => {
                let size = call.value(description).and_then(array_bytes);
                self.add(self.allocation(MemoryKind::Array, self.number(handle)?, size));
            }
            Role::Node(..) => match node_work(call)? {
                NodeWork::Allocate { address, size } => {
                    self.add(self.allocation(MemoryKind::Graph, address, Some(size)))
                }
                NodeWork::Free(address) => self.free(address)?,
                _ => {}
            },
            Role::DeviceAlias(device, host) => self.alias(self.number(device)?, call.word(host))?,
            Role::FindRange(start, size) => {
                self.measure(self.number(start)?, self.number(size)?)?
            }
            Role::Reserve(start, size) => {
                let start = self.number(start)?;
                let end = start.saturating_add(call.word(size));
                self.model.reserved.insert(start, end);
            }
            Role::Unreserve(start) => drop(self.model.reserved.remove(&call.word(start))),
            Role::Free(address) => self.free(self.number(address)?)?,
            Role::Unmap(start, size) => {
                let start = call.word(start);
                let inside = self
                    .model
                    .live
                    .range(start..start.saturating_add(call.word(size)));
                for address in inside.map(|(address, _)| *address).collect::<Vec<_>>() {
                    self.free(address);
                }
            }
            Role::DestroyArray(handle) => {
                let array = self.model.arrays.get(&call.word(handle))?;
                if array.ready <= self.moment.start {
                    let array = self.model.arrays.remove(&call.word(handle))?;
                    self.retire(array, Cause::Freed);
                }
            }
            Role::ModuleOfLibrary(module, library) => {
                self.model
                    .libraries
                    .insert(self.number(module)?, call.word(library));
            }
            Role::Unload(owner) => {
                let owner = Some(call.word(owner)).filter(|owner| *owner != 0)?;
                self.model.libraries.retain(|_, library| *library != owner);
                self.end_all(Cause::Unloaded, |allocation| allocation.owner == owner);
            }
            Role::CreateContext(context) => self.model.contexts.push(tid, self.number(context)?),
            Role::PushContext(context) => self.model.contexts.push(tid, call.word(context)),
            Role::SetContext(context) => self.model.contexts.set(tid, call.word(context)),
            Role::PopContext => self.model.contexts.pop(tid),
            Role::DestroyContext(context) => {
                if self.model.context(tid) == call.word(context) {
                    self.model.contexts.pop(tid);
                }
                self.end_context(call.word(context));
            }
            Role::RetainPrimary(context, device) => {
                self.model
                    .contexts
                    .retain(call.word(device) as u32, self.number(context)?);
            }
            Role::ReleasePrimary(device) => {
                let context = self.model.contexts.release(call.word(device) as u32)?;
                // The runtime can hold a reference of its own through a private table.
                if !self.model.runtime {
                    self.end_context(context);
                }
            }
            Role::ResetPrimary(device) => {
                self.end_context(self.model.contexts.primary(call.word(device) as u32)?)
            }
            Role::ExportTable(..) => self.model.runtime = true,
            Role::BeginCapture => self.model.captures = self.model.captures.saturating_add(1),
            _ => {}
        }
        Some(())
    }

    fn allocation(&self, kind: MemoryKind, address: u64, size: Option<u64>) -> Allocation {
        use MemoryKind::*;
        let outlives_context = matches!(kind, Async | Pooled | Mapped | Graph);
        Allocation {
            id: self.model.count.wrapping_add(1),
            kind,
            address,
            size,
            name: None,
            alias: None,
            made: self.site(),
            ended: None,
            ready: self.moment.end,
            context: if outlives_context {
                0
            } else {
                self.model.context(self.moment.tid)
            },
            owner: 0,
            reopened: 0,
        }
    }

    fn add(&mut self, new: Allocation) {
        if new.address == 0 || new.size == Some(0) {
            return;
        }
        let model = &mut *self.model;
        // These kinds can be asked for again and again, and are the same each time.
        if matches!(
            new.kind,
            MemoryKind::Global | MemoryKind::Ipc | MemoryKind::Graphics
        ) {
            let known = model
                .live
                .get_mut(&new.address)
                .into_iter()
                .chain(&mut model.pending);
            let is_same = |old: &&mut Allocation| {
                (old.address, old.kind, &old.name, old.owner)
                    == (new.address, new.kind, &new.name, new.owner)
                    && (old.size == new.size || old.size.is_none() || new.size.is_none())
            };
            if let Some(old) = { known }.find(is_same) {
                old.reopened = old
                    .reopened
                    .saturating_add((new.kind == MemoryKind::Ipc).into());
                new.size.and_then(|size| self.measure(new.address, size));
                return;
            }
        }
        model.count = new.id;
        self.made = Some(new.clone());
        model.announce(new);
    }

    /// Learns the size of an allocation that came without one.
    fn measure(&mut self, start: u64, size: u64) -> Option<()> {
        let end = start.checked_add(size)?;
        let mut inside = self
            .model
            .live
            .range_mut(start..end)
            .map(|(_, allocation)| allocation);
        let (allocation, None) = (inside.next()?, inside.next()) else {
            return None;
        };
        if allocation.size.is_none() && !allocation.is_owned() {
            allocation.size = Some(end - allocation.address);
            self.model.forget_ended(start..end);
        }
        Some(())
    }

    fn alias(&mut self, device: u64, host: u64) -> Option<()> {
        let (allocation, offset) = self.model.find(host).filter(|_| device != host)?;
        let (address, size) = (allocation.address, allocation.size?);
        let alias = device.checked_sub(offset)?;
        let old = self.model.live.get_mut(&address)?.alias.replace(alias);
        old.and_then(|old| self.model.aliases.remove(&old));
        self.model.aliases.insert(alias, address);
        self.model.forget_ended(alias..alias.saturating_add(size));
        Some(())
    }

    fn free(&mut self, address: u64) -> Option<()> {
        let allocation = self.model.live.get_mut(&address)?;
        if allocation.ready > self.moment.start {
            return None;
        }
        match allocation.reopened.checked_sub(1) {
            Some(left) => allocation.reopened = left,
            None => {
                let allocation = self.model.live.remove(&address)?;
                self.retire(allocation, Cause::Freed);
            }
        }
        Some(())
    }

    fn retire(&mut self, allocation: Allocation, cause: Cause) {
        self.model.retire(
            allocation,
            End {
                cause,
                site: self.site(),
            },
        );
    }

    fn end_context(&mut self, context: u64) {
        if context != 0 {
            self.end_all(Cause::Context, |allocation| allocation.context == context);
        }
    }

    fn end_all(&mut self, cause: Cause, chosen: impl Fn(&Allocation) -> bool) {
        let (start, mut ended) = (self.moment.start, Vec::new());
        for map in [&mut self.model.live, &mut self.model.arrays] {
            map.retain(|_, allocation| {
                let ends = allocation.ready <= start && chosen(allocation);
                ended.extend(ends.then(|| allocation.clone()));
                !ends
            });
        }
        for allocation in ended {
            self.retire(allocation, cause);
        }
    }
}

/// The size of one channel of an array's element, for the formats that have a plain one.
pub fn channel_bytes(format: Format) -> Option<u64> {
    Some(match format {
        Format::CU_AD_FORMAT_UNSIGNED_INT8 | Format::CU_AD_FORMAT_SIGNED_INT8 => 1,
        Format::CU_AD_FORMAT_UNSIGNED_INT16
        | Format::CU_AD_FORMAT_SIGNED_INT16
        | Format::CU_AD_FORMAT_HALF => 2,
        Format::CU_AD_FORMAT_UNSIGNED_INT32
        | Format::CU_AD_FORMAT_SIGNED_INT32
        | Format::CU_AD_FORMAT_FLOAT => 4,
        _ => return None,
    })
}

/// The size of an array's elements together, without padding or smaller mipmap levels.
fn array_bytes(description: Value) -> Option<u64> {
    let field = |name| description.field(name)?.number();
    let channel = channel_bytes(Format(field("Format")? as u32))?;
    ["Width", "Height", "Depth", "NumChannels"]
        .into_iter()
        .try_fold(channel, |size: u64, name| {
            size.checked_mul(field(name).unwrap_or(0).max(1))
        })
}
