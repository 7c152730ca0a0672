//! The large allocations that are alive, and the mark on threads whose allocations are not the program's.

use super::managed::Block;
use crate::process::lock;
use blas_shared::routines::Routine;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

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
        let (word, bit) = (
            &mut self.users[usize::from(routine.0 / 64)],
            1 << (routine.0 % 64),
        );
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

type Objects = BTreeMap<usize, Object>;

static OBJECTS: Mutex<Objects> = Mutex::new(BTreeMap::new());

/// How many objects have each hash. Nearly every `free` finds 0 here, and takes no lock.
static FILTER: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];

/// Not `thread_local!`: the loader calls `malloc` and `free` while it sets those up.
static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
const IS_OURS: usize = 1;
const HOLDS_LOCK: usize = 2;

pub fn start() -> bool {
    let mut key = 0;
    // SAFETY: the pointer is to a local.
    unsafe { libc::pthread_key_create(&mut key, None) == 0 && KEY.set(key).is_ok() }
}

fn marks() -> usize {
    // SAFETY: the key is never deleted.
    KEY.get()
        .map_or(0, |key| unsafe { libc::pthread_getspecific(*key) } as usize)
}

fn set_marks(marks: usize) {
    // SAFETY: the key is never deleted, and its value is never followed.
    KEY.get()
        .map(|key| unsafe { libc::pthread_setspecific(*key, marks as *const _) });
}

/// While it lasts, this thread's allocations are neither counted nor placed.
pub struct Ours(usize);

impl Ours {
    fn with(more: usize) -> Self {
        let before = marks();
        set_marks(before | more);
        Self(before)
    }

    pub fn enter() -> Self {
        Self::with(IS_OURS)
    }

    pub fn is_entered() -> bool {
        marks() != 0
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        set_marks(self.0);
    }
}

pub struct Held {
    pub objects: MutexGuard<'static, Objects>,
    _marks: Ours,
}

pub fn hold() -> Held {
    let marks = Ours::with(HOLDS_LOCK);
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
