//! Shares values between threads in ways that survive a fork or a caught panic.

use std::sync::atomic::{AtomicPtr, Ordering};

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

/// Locks a mutex, even one that a caught panic has poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
