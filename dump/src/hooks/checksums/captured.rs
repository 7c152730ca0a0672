//! Remembers the blocks of each launch that is captured into a graph. By the time the graph is
//! instantiated, most of them have been freed and given out again.

use super::regions::Region;
use crate::track::kernels::Kernel;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use trace_format::python::StackId;

/// With more launches than this, those of earlier captures are forgotten.
const MOST_LAUNCHES: usize = 1 << 17;

#[derive(Clone)]
pub struct CapturedLaunch {
    pub regions: Vec<Region>,
    pub python: StackId,
}

#[derive(Default)]
pub struct Captured {
    /// How many captures have begun.
    captures: u64,
    /// By [`key`]: the last capture that had such launches, and those in their order.
    launches: HashMap<u64, (u64, Vec<CapturedLaunch>)>,
}

/// Stands for a kernel with its arguments.
pub fn key(kernel: &Kernel, arguments: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    kernel.entry.name.hash(&mut hasher);
    let places = kernel.entry.params.iter().flatten();
    places.for_each(|place| arguments.get(place.range()).hash(&mut hasher));
    hasher.finish()
}

impl Captured {
    pub fn begin_capture(&mut self) {
        self.captures += 1;
        if self.launches.len() > MOST_LAUNCHES {
            self.launches.clear();
        }
    }

    pub fn add(&mut self, key: u64, launch: CapturedLaunch) {
        let (capture, launches) = self.launches.entry(key).or_default();
        if std::mem::replace(capture, self.captures) != self.captures {
            launches.clear();
        }
        launches.push(launch);
    }

    /// The launch that a graph's node came from, if `earlier` nodes have the same key.
    pub fn get(&self, key: u64, earlier: usize) -> Option<&CapturedLaunch> {
        let (_, launches) = self.launches.get(&key)?;
        launches.get(earlier).or(launches.last())
    }
}
