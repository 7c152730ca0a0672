//! A thread's own copies of what [`Kernels`] knows, so that a launch takes no lock.

use crate::store::words::{WordMap, mix, same};
use crate::track::kernels::{Kernel, Kernels, Layout, generation};
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

/// The kernels that it launched.
#[derive(Default)]
pub struct KnownKernels {
    by_handle: WordMap<Arc<Kernel>>,
    generation: u64,
}

impl KnownKernels {
    #[inline]
    pub fn get(&mut self, all: &Kernels, handle: u64, accepted: bool) -> Option<&Arc<Kernel>> {
        let generation = generation();
        if generation != self.generation {
            self.by_handle.clear();
            self.generation = generation;
        }
        Some(match self.by_handle.entry(handle) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(new) => new.insert(all.describe(handle, accepted)?),
        })
    }

    /// Whether [`Self::get`] has it at hand.
    #[inline]
    pub fn has(&self, handle: u64) -> bool {
        generation() == self.generation && self.by_handle.contains_key(&handle)
    }

    /// Whether it is one of the program's own kernels, and the thread has met it.
    #[inline]
    pub fn is_own(&self, handle: u64) -> bool {
        self.by_handle.get(&handle).is_some_and(|one| one.is_own)
    }

    /// The layout of a kernel that the thread has met, if its launches are wanted.
    #[inline(always)]
    pub fn layout(&self, handle: u64) -> Option<&Layout> {
        let is_fresh = generation() == self.generation;
        let kernel = self.by_handle.get(&handle).filter(|_| is_fresh)?;
        kernel.wanted.then_some(&kernel.layout)
    }
}

/// What `cuKernelGetFunction` gave a thread lately. cuDNN asks before each launch.
#[derive(Default)]
pub struct KnownFunctions([[u64; 3]; 16]);

impl KnownFunctions {
    /// Whether the process is sure to know that the function stands for the kernel.
    #[inline(always)]
    pub fn holds(&self, function: u64, kernel: u64) -> bool {
        same(
            &self.0[Self::slot(kernel)],
            &[function, kernel, generation() + 1],
        )
    }

    /// Tells it so.
    pub fn note(&mut self, all: &Kernels, function: u64, kernel: u64) {
        let fact = [function, kernel, generation() + 1];
        if all.function_of_kernel(function, kernel).is_some() {
            self.0[Self::slot(kernel)] = fact;
        }
    }

    #[inline(always)]
    fn slot(kernel: u64) -> usize {
        mix(0, kernel) as usize % 16
    }
}
