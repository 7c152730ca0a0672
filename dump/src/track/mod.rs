//! What the program has made so far: modules, kernels, links and allocations.

pub mod allocations;
pub mod driver;
pub mod kernel_layout;
pub mod kernels;
pub mod known_kernels;
pub mod links;
pub mod marks;
pub mod modules;
pub mod python;

use crate::store::{Store, settings::Settings};

/// The tables that the threads of one process share.
pub struct Tracker {
    pub settings: &'static Settings,
    pub store: &'static Store,
    pub modules: &'static modules::Modules,
    pub kernels: kernels::Kernels,
    pub links: links::Links,
    pub allocations: allocations::Allocations,
    pub python: Option<&'static python::Stacks>,
    pub marks: marks::memory::MarkMemory,
    pub triggers: marks::overlap::Triggers,
}

impl Tracker {
    pub fn new(settings: &'static Settings, store: &'static Store) -> Self {
        let modules = Box::leak(Box::new(modules::Modules::new(settings, store)));
        Self {
            settings,
            store,
            modules,
            kernels: kernels::Kernels::new(settings, store, modules),
            links: Default::default(),
            allocations: Default::default(),
            python: python::Stacks::start(store),
            marks: marks::memory::MarkMemory::new(settings, store),
            triggers: Default::default(),
        }
    }
}
