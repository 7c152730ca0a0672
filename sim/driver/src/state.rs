//! Everything that the driver remembers, behind one lock.

use crate::address_space::{AddressSpace, Block};
use crate::entry_point::Status;
use crate::errors::INVALID_HANDLE;
use crate::function::Function;
use crate::graph::Graph;
use crate::module::Module;
use crate::stream::{Capture, Event};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The address-sized name of a driver object.
pub type Handle = usize;

pub struct State {
    pub memory: AddressSpace,
    pub contexts: Handles<(), 1>,
    pub streams: Handles<Option<Capture>, 2>,
    pub events: Handles<Event, 3>,
    pub modules: Handles<Module, 4>,
    /// The module behind each library.
    pub libraries: Handles<Handle, 5>,
    pub functions: Handles<Function, 6>,
    /// The function behind each kernel.
    pub kernels: Handles<Handle, 7>,
    pub links: Handles<crate::link::Link, 8>,
    pub graphs: Handles<Graph, 9>,
    pub executable_graphs: Handles<Graph, 10>,
    pub physical_memory: Handles<Arc<Block>, 11>,
    pub arrays: Handles<(), 12>,
}

static STATE: Mutex<State> = Mutex::new(State {
    memory: AddressSpace::new(),
    contexts: Handles::new(),
    streams: Handles::new(),
    events: Handles::new(),
    modules: Handles::new(),
    libraries: Handles::new(),
    functions: Handles::new(),
    kernels: Handles::new(),
    links: Handles::new(),
    graphs: Handles::new(),
    executable_graphs: Handles::new(),
    physical_memory: Handles::new(),
    arrays: Handles::new(),
});

/// Locks the state of an initialised driver.
pub fn state() -> Status<MutexGuard<'static, State>> {
    crate::device::require_init()?;
    Ok(STATE.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Locks the state for a call that needs a current context.
pub fn state_in_context() -> Status<MutexGuard<'static, State>> {
    crate::context::current()?;
    state()
}

/// The live objects of one kind. The handle freed last is the next one given out.
pub struct Handles<T, const KIND: usize> {
    slots: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T, const KIND: usize> Handles<T, KIND> {
    const FIRST: Handle = (0x100 + KIND) << 32;
    const STEP: usize = 0x40;

    const fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    pub fn add(&mut self, value: T) -> Handle {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(value);
        Self::FIRST + index * Self::STEP
    }

    pub fn get(&mut self, handle: Handle) -> Status<&mut T> {
        let slot = self.slots.get_mut(Self::index(handle)?);
        slot.and_then(Option::as_mut).ok_or(INVALID_HANDLE)
    }

    pub fn remove(&mut self, handle: Handle) -> Status<T> {
        let index = Self::index(handle)?;
        let value = self
            .slots
            .get_mut(index)
            .and_then(Option::take)
            .ok_or(INVALID_HANDLE)?;
        self.free.push(index);
        Ok(value)
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    fn index(handle: Handle) -> Status<usize> {
        let offset = handle
            .checked_sub(Self::FIRST)
            .filter(|offset| offset % Self::STEP == 0);
        Ok(offset.ok_or(INVALID_HANDLE)? / Self::STEP)
    }
}
