//! What each call does to the model.
//!
//! Calls of different threads overlap. So an allocation takes effect when its call returns, and a
//! call ends only those allocations that were there when it began.

use crate::arrays;
use crate::indexes::Holder;
use crate::physical::Physical;
use crate::{Allocation, Cause, End, MemoryKind, Model, Moment, NodeWork, Site, node_work};
use cuda_api::{Argument, Call, Function, NodeKind, Role, Value};
use cuda_types::{CUmemAllocationType, CUmemLocationType, CUresult};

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
                    | AttachContext
                    | DetachContext(_)
                    | CreateGreen(..)
                    | ContextOfGreen(..)
                    | DestroyGreen(_)
                    | CreateStream(_)
                    | CreateGreenStream(..)
                    | DestroyStream(_)
                    | CreatePool(..)
                    | FindPool(..)
                    | DevicePool(_)
                    | CreateBlock(..)
                    | ImportBlock(_)
                    | RetainBlock(..)
                    | ReleaseBlock(_)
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
        self.ended_contexts.clear();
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
            effect.on_memory(*role);
            effect.on_pools_and_blocks(*role);
            effect.on_contexts(*role);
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

    fn on_memory(&mut self, role: Role) -> Option<()> {
        let call = self.call;
        match role {
            Role::Allocate(kind, address, size) => {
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
                let mut array = self.allocation(MemoryKind::Array, self.number(handle)?, None);
                if let Some(description) = call.value(description) {
                    arrays::describe(&mut array, description);
                }
                self.add(array);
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
                let (module, library) = (self.number(module)?, call.word(library));
                self.model.libraries.insert(module, library);
                self.model.indexes.add_module(library, module);
            }
            Role::Unload(owner) => {
                let owner = call.word(owner);
                for module in self.model.indexes.take_modules(owner) {
                    if self.model.libraries.get(&module) == Some(&owner) {
                        self.model.libraries.remove(&module);
                    }
                }
                self.end_all(Cause::Unloaded, Holder::Module(owner));
            }
            Role::ExportTable(..) => self.model.runtime = true,
            Role::BeginCapture => self.model.captures = self.model.captures.saturating_add(1),
            _ => {}
        }
        Some(())
    }

    fn on_pools_and_blocks(&mut self, role: Role) -> Option<()> {
        let (call, Moment { start, end, .. }) = (self.call, self.moment);
        match role {
            Role::CreatePool(pool, properties) => {
                let field = |name| call.value(properties)?.field(name);
                self.name_pool(pool, field("location"), field("allocType"))?;
            }
            Role::FindPool(pool, location, kind) => {
                self.name_pool(pool, call.value(location), call.value(kind))?
            }
            Role::DevicePool(pool) => self.name_pool(pool, None, None)?,
            Role::CreateBlock(handle, size, properties) => {
                let location = call.value(properties).and_then(|all| all.field("location"));
                let block = Physical::own(call.word(size), location.is_some_and(is_host), end);
                self.model.create_physical(self.number(handle)?, block);
            }
            Role::ImportBlock(handle) => self.model.import_physical(self.number(handle)?, end),
            Role::RetainBlock(handle, address) => {
                let block = self.model.find(call.word(address))?.0.physical;
                self.model.retain_physical(self.number(handle)?, block)?;
            }
            Role::ReleaseBlock(handle) => self.model.release_physical(call.word(handle), start)?,
            Role::FromBlock(handle) => {
                let made = self.made.as_mut()?;
                self.model.map_physical(call.word(handle), made)?;
                let mut pending = self.model.pending.iter_mut();
                pending.find(|one| one.id == made.id)?.clone_from(made);
            }
            _ => {}
        }
        Some(())
    }

    fn name_pool(
        &mut self,
        pool: Argument,
        location: Option<Value>,
        kind: Option<Value>,
    ) -> Option<()> {
        let managed = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED.0.into();
        let (pool, pools) = (self.number(pool)?, &mut self.model.pools);
        if kind.and_then(|kind| kind.number()) == Some(managed) {
            pools.insert(pool, MemoryKind::Managed);
        } else if location.is_some_and(is_host) {
            pools.insert(pool, MemoryKind::Pinned);
        } else {
            pools.remove(&pool);
        }
        Some(())
    }

    fn on_contexts(&mut self, role: Role) -> Option<()> {
        let (call, tid) = (self.call, self.moment.tid);
        let output = |argument| call.value(argument)?.number();
        let device = |argument| call.word(argument) as u32;
        let contexts = &mut self.model.contexts;
        match role {
            Role::CreateContext(context) => contexts.push(tid, output(context)?),
            Role::PushContext(context) => contexts.push(tid, call.word(context)),
            Role::SetContext(context) => contexts.set(tid, call.word(context)),
            Role::PopContext => contexts.pop(tid),
            Role::AttachContext => contexts.attach(contexts.current(tid)),
            Role::DetachContext(context) if !contexts.detach(call.word(context)) => {}
            Role::DetachContext(context) | Role::DestroyContext(context) => {
                contexts.destroy(tid, call.word(context));
                self.end_context(call.word(context));
            }
            Role::RetainPrimary(context, on) => contexts.retain(device(on), output(context)?),
            Role::ReleasePrimary(on) => self.release_primary(device(on)),
            Role::ResetPrimary(on) => self.end_primary(device(on)),
            Role::CreateGreen(green, on) => contexts.create_green(output(green)?, device(on)),
            Role::ContextOfGreen(context, green) => {
                contexts.convert_green(output(context)?, call.word(green))
            }
            Role::DestroyGreen(green) => {
                let device = contexts.destroy_green(call.word(green))?;
                self.release_primary(device);
            }
            Role::CreateStream(stream) => {
                contexts.create_stream(output(stream)?, contexts.current(tid))
            }
            Role::CreateGreenStream(stream, green) => {
                contexts.create_stream(output(stream)?, call.word(green))
            }
            Role::DestroyStream(stream) => contexts.destroy_stream(call.word(stream)),
            _ => {}
        }
        Some(())
    }

    fn allocation(&self, kind: MemoryKind, address: u64, size: Option<u64>) -> Allocation {
        let pool = pool_argument(self.call.function).map(|pool| self.call.word(pool));
        let when = (self.site(), self.moment.end);
        self.model
            .next_allocation(kind, (address, size), pool, when)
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

    fn release_primary(&mut self, device: u32) {
        // The runtime can hold a reference of its own through a private table.
        if self.model.contexts.release(device) && !self.model.runtime {
            self.end_primary(device);
        }
    }

    fn end_primary(&mut self, device: u32) {
        for context in self.model.contexts.names_of_primary(device) {
            self.end_context(context);
        }
    }

    fn end_context(&mut self, context: u64) {
        if context != 0 {
            self.model.ended_contexts.push(context);
            self.end_all(Cause::Context, Holder::Context(context));
        }
    }

    fn end_all(&mut self, cause: Cause, holder: Holder) {
        for (is_array, address) in self.model.indexes.held_by(holder) {
            let map = match is_array {
                true => &mut self.model.arrays,
                false => &mut self.model.live,
            };
            if (map.get(&address)).is_some_and(|held| held.ready <= self.moment.start)
                && let Some(held) = map.remove(&address)
            {
                self.retire(held, cause);
            }
        }
    }
}

/// Where a function takes the pool that it allocates from.
pub(crate) fn pool_argument(function: &Function) -> Option<Argument> {
    function.roles.iter().find_map(|role| match *role {
        Role::FromPool(pool) => Some(pool),
        _ => None,
    })
}

/// Whether a `CUmemLocation` is in the host's memory.
fn is_host(location: Value) -> bool {
    let kind = location.field("type").and_then(|kind| kind.number());
    matches!(
        kind.map(|kind| CUmemLocationType(kind as u32)),
        Some(
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST
                | CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA
                | CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT
        )
    )
}
