//! Marks a thread while its allocations are ours, and not the program's.

use std::sync::OnceLock;

/// Not `thread_local!`: the loader calls `malloc` and `free` while it sets those up.
static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
const IS_OURS: usize = 1;
/// The thread holds the lock on the registry of allocations.
pub const HOLDS_LOCK: usize = 2;

pub fn start() -> bool {
    let mut key = 0;
    // SAFETY: the pointer is to a local.
    unsafe { libc::pthread_key_create(&mut key, None) == 0 && KEY.set(key).is_ok() }
}

pub fn marks() -> usize {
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
pub struct Untracked(usize);

impl Untracked {
    pub fn with(more: usize) -> Self {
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

impl Drop for Untracked {
    fn drop(&mut self) {
        set_marks(self.0);
    }
}
