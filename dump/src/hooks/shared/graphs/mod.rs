//! Reaches into the program's graphs: reads them, adds kernels of ours, and runs them node by node.

pub mod escort;
pub mod executable;
pub mod graft;
pub mod marks;
pub mod node_kernel;
pub mod outline;
pub mod part;
mod placement;
pub mod stepping;

use crate::os::lock;
use crate::record::hook::Hook;
use escort::Escort;
use std::sync::Mutex;
use stepping::KernelWatcher;

/// The options that take part in the kernels of graphs. They sign up at start-up.
#[derive(Default)]
pub struct Followers {
    watchers: Mutex<Vec<&'static dyn KernelWatcher>>,
    escort: Mutex<Option<&'static dyn Escort>>,
}

impl Followers {
    /// Shows a hook the kernels of graphs too.
    pub fn watched_by(
        &self,
        hook: Option<impl Hook + KernelWatcher + 'static>,
    ) -> Option<&'static dyn Hook> {
        let hook = &*Box::leak(Box::new(hook?));
        lock(&self.watchers).push(hook);
        Some(hook)
    }

    pub fn escort_with(&self, escort: &'static dyn Escort) {
        *lock(&self.escort) = Some(escort);
    }

    pub fn watchers(&self) -> Vec<&'static dyn KernelWatcher> {
        lock(&self.watchers).clone()
    }

    pub fn escort(&self) -> Option<&'static dyn Escort> {
        *lock(&self.escort)
    }
}
