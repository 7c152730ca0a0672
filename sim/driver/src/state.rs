//! Everything that the driver remembers, behind one lock.

use crate::address_space::{AddressSpace, Block};
use crate::entry_point::Status;
use crate::graph_executable::Executable;
use crate::graph_nodes::Graph;
use crate::handles::{Handle, Handles};
use crate::objects::{Capture, Event, Function, Link, Module};
use crate::stalls::Stalls;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct State {
    pub memory: AddressSpace,
    pub stalls: Stalls,
    pub contexts: Handles<(), 1>,
    pub streams: Handles<Option<Capture>, 2>,
    pub events: Handles<Event, 3>,
    pub modules: Handles<Module, 4>,
    /// The module behind each library.
    pub libraries: Handles<Handle, 5>,
    pub functions: Handles<Function, 6>,
    /// The function behind each kernel.
    pub kernels: Handles<Handle, 7>,
    pub links: Handles<Link, 8>,
    pub graphs: Handles<Graph, 9>,
    pub executable_graphs: Handles<Arc<Executable>, 10>,
    pub physical_memory: Handles<Arc<Block>, 11>,
    pub arrays: Handles<(), 12>,
}

static STATE: Mutex<State> = Mutex::new(State {
    memory: AddressSpace::new(),
    stalls: Stalls::new(),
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
    crate::context_stack::current()?;
    state()
}
