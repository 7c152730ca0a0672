//! The large allocations that are alive.

use super::managed::Block;
use crate::os::process::lock;
use crate::os::untracked::{HOLDS_LOCK, Untracked, marks};
use blas_shared::routines::Routine;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy)]
pub struct Object {
    pub nth: u64,
    pub size: usize,
    /// If it is in managed memory.
    pub block: Option<Block>,
    /// A bit for each routine that has used it.
    pub users: [u64; Routine::LIMIT.div_ceil(64)],
}

impl Object {
    pub fn first_use(&mut self, routine: Routine) -> bool {
        let word = &mut self.users[usize::from(routine.0 / 64)];
        let bit = 1 << (routine.0 % 64);
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

type Objects = BTreeMap<usize, Object>;

static OBJECTS: Mutex<Objects> = Mutex::new(BTreeMap::new());

/// How many objects have each hash. Nearly every `free` finds 0 here, and takes no lock.
static FILTER: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];

pub struct Held {
    pub objects: MutexGuard<'static, Objects>,
    _marks: Untracked,
}

pub fn hold() -> Held {
    let marks = Untracked::with(HOLDS_LOCK);
    Held {
        objects: lock(&OBJECTS),
        _marks: marks,
    }
}

pub fn with<T>(work: impl FnOnce(&mut Objects) -> T) -> T {
    work(&mut hold().objects)
}

fn count_of(address: usize) -> &'static AtomicU32 {
    &FILTER[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48]
}

/// The map frees its own nodes while the lock is held.
#[inline]
pub fn may_hold(address: usize) -> bool {
    count_of(address).load(Relaxed) > 0 && marks() & HOLDS_LOCK == 0
}

pub fn insert(address: usize, object: Object) {
    if with(|all| all.insert(address, object)).is_none() {
        count_of(address).fetch_add(1, Relaxed);
    }
}

pub fn get(address: usize) -> Option<Object> {
    may_hold(address).then(|| with(|all| all.get(&address).copied()))?
}

pub fn remove(address: usize) -> Option<Object> {
    let object = may_hold(address).then(|| with(|all| all.remove(&address)))??;
    count_of(address).fetch_sub(1, Relaxed);
    Some(object)
}
