//! Foresees whether the launch after a kernel's will be a programmatic dependent launch.
//!
//! A mark between the two would keep them from overlapping. So such a kernel gets no mark after it,
//! and the next launch gets one before it if that turns out to be an ordinary one.

use crate::os::{self, lock, pages};
use crate::track::modules::{Modules, PARSING_FACTOR};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Larger modules are not searched.
const MODULE_BYTES: usize = 4 << 20;
const MODULES: usize = 1 << 16;

const UNKNOWN: u8 = 0;
const STANDS_ALONE: u8 = 1;
const OVERLAPS: u8 = 2;

/// What is known of one kernel.
#[derive(Default)]
pub struct Overlap(AtomicU8);

impl Overlap {
    /// It was on either side of a programmatic dependent launch.
    pub fn notice(&self) {
        self.0.store(OVERLAPS, Relaxed);
    }

    /// `triggers` is asked only the first time.
    #[inline]
    pub fn is_likely(&self, triggers: impl FnOnce() -> bool) -> bool {
        if self.0.load(Relaxed) == UNKNOWN {
            let found = if triggers() { OVERLAPS } else { STANDS_ALONE };
            self.0.fetch_max(found, Relaxed);
        }
        self.0.load(Relaxed) == OVERLAPS
    }
}

/// For each module that was searched: whether its code lets dependents start early.
#[derive(Default)]
pub struct Triggers(Mutex<BTreeMap<u32, bool>>);

impl Triggers {
    #[cold]
    pub fn are_in(&self, modules: &Modules, module: u32) -> bool {
        let search = || {
            let image = modules.image(module).ok()?;
            (image.len() <= MODULE_BYTES && pages::has_room(PARSING_FACTOR * image.len()))
                .then_some(())?;
            let members = cuda_image::members(&image).members;
            Some((members.iter()).any(|member| member.triggers_dependents() == Some(true)))
        };
        os::uninterrupted(|| {
            let known = lock(&self.0).get(&module).copied();
            known.unwrap_or_else(|| {
                let found = search().unwrap_or(false);
                let mut known = lock(&self.0);
                if known.len() >= MODULES {
                    known.clear();
                }
                known.insert(module, found);
                found
            })
        })
    }
}
