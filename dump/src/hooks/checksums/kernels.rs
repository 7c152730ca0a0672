//! Counts the launches of each kernel, and keeps what its name says about how to scan them.

use super::table::mode;
use crate::os::{self, lock};
use crate::track::kernels::Kernel;
use cuda_api::element_types;
use cuda_api::parameter_types::{parameter_types, pointee};
use regex::Regex;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use trace_format::checksums::Float;

/// These kernels of PyTorch take an array of pointers, and write only through the first.
const ONE_OUTPUT: [&str; 2] = [
    "void at::native::vectorized_elementwise_kernel<",
    "void at::native::unrolled_elementwise_kernel<",
];

pub struct KernelFacts {
    /// Whether the option's regex matches it.
    pub is_chosen: bool,
    /// The bits of a row's mode for the fp8 format that it names.
    pub fp8: u16,
    /// The parameter bytes whose pointers it only reads through.
    read_only: Vec<Range<usize>>,
    launches: AtomicU64,
}

pub struct Kernels {
    chosen: &'static Regex,
    /// Kernels of one name share their facts, and so a count.
    by_name: Mutex<HashMap<String, Arc<KernelFacts>>>,
    by_id: Mutex<HashMap<u32, Arc<KernelFacts>>>,
}

impl Kernels {
    pub fn new(chosen: &'static Regex) -> Self {
        Self {
            chosen,
            by_name: Mutex::default(),
            by_id: Mutex::default(),
        }
    }

    pub fn facts(&self, kernel: &Kernel) -> Arc<KernelFacts> {
        let by_name = || {
            let make = || Arc::new(os::uninterrupted(|| KernelFacts::of(kernel, self.chosen)));
            (lock(&self.by_name).entry(kernel.entry.name.clone()))
                .or_insert_with(make)
                .clone()
        };
        (lock(&self.by_id).entry(kernel.entry.id))
            .or_insert_with(by_name)
            .clone()
    }
}

impl KernelFacts {
    fn of(kernel: &Kernel, chosen: &Regex) -> Self {
        let symbol = &kernel.entry.name;
        let name = cuda_api::demangle(symbol);
        let places = kernel.entry.params.as_deref().unwrap_or_default();
        let types = parameter_types(&name).filter(|types| types.len() == places.len());
        let has_one_output = ONE_OUTPUT.iter().any(|start| name.starts_with(start));
        let read_only = (types.iter().flatten().zip(places)).filter_map(|(name, place)| {
            let range = place.range();
            match pointee(name) {
                Some((_, is_const)) => is_const.then_some(range),
                None => (has_one_output && name.starts_with("std::array<char*"))
                    .then(|| range.start + 8..range.end),
            }
        });
        Self {
            is_chosen: (cuda_api::names::all(symbol).iter()).any(|name| chosen.is_match(name)),
            fp8: match element_types::mentioned(&name).has(Float::Fp8) {
                true if name.contains("e5m2") && !name.contains("e4m3") => mode::E5M2,
                true => mode::E4M3,
                false => 0,
            },
            read_only: read_only.collect(),
            launches: AtomicU64::new(0),
        }
    }

    /// Counts a launch, and gives its number.
    pub fn count(&self) -> u64 {
        self.launches.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Whether it may write through the pointer at this offset of its parameters.
    pub fn may_write(&self, at: usize) -> bool {
        !self.read_only.iter().any(|range| range.contains(&at))
    }
}
