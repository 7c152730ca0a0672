//! Shares values between threads in ways that survive a fork or a caught panic.

use crate::os::threads::Exclusive;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A value that is made on first use, without waiting for another thread.
///
/// Waiting could deadlock: that thread may need the loader's lock, or be gone after a fork. So
/// several threads may each make a value. The first is kept, for ever.
pub struct NoWaitOnce<T>(AtomicPtr<T>);

impl<T: Sync + 'static> NoWaitOnce<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a box that is never freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let ours = Box::into_raw(Box::new(make()));
            let first = self.0.compare_exchange(
                std::ptr::null_mut(),
                ours,
                Ordering::AcqRel,
                Ordering::Acquire,
            );
            // SAFETY: both pointers are boxes that are never freed.
            unsafe { &*first.err().unwrap_or(ours) }
        })
    }

    /// Makes the next use start again.
    pub fn forget(&self) {
        self.0.store(std::ptr::null_mut(), Ordering::Release);
    }
}

/// A locked mutex, of which a signal handler on this thread knows.
pub struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _exclusive: Exclusive,
}

/// Locks a mutex, even one that a caught panic has poisoned.
#[inline(always)]
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    Locked {
        _exclusive: Exclusive::begin_busy(),
        guard: mutex.lock().unwrap_or_else(PoisonError::into_inner),
    }
}

impl<T> Locked<'_, T> {
    /// Gives up the lock, and waits for as long as a condition holds, or until the time is over.
    pub fn wait_while(self, changed: &Condvar, most: Duration, holds: impl FnMut(&mut T) -> bool) {
        drop(changed.wait_timeout_while(self.guard, most, holds));
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
