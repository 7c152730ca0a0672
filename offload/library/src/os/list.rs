//! A list that only grows and needs no lock, which a fork could leave taken.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::*};

struct Node<T> {
    next: *mut Node<T>,
    item: T,
}

pub struct List<T>(AtomicPtr<Node<T>>);

impl<T: Sync + 'static> List<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Newest first.
    #[inline]
    pub fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<&'static T> {
        let mut next = self.0.load(Acquire);
        loop {
            // SAFETY: nodes are never freed.
            let node = unsafe { next.as_ref() }?;
            if is_wanted(&node.item) {
                return Some(&node.item);
            }
            next = node.next;
        }
    }

    pub fn push(&self, item: T) -> &'static T {
        let next = null_mut();
        let node = Box::into_raw(Box::new(Node { next, item }));
        let _ = self.0.fetch_update(AcqRel, Acquire, |head| {
            // SAFETY: no other thread has seen it yet.
            unsafe { (*node).next = head };
            Some(node)
        });
        // SAFETY: nodes are never freed.
        unsafe { &(*node).item }
    }

    /// Leaks the items, which other threads may still be using.
    pub fn clear(&self) {
        if !self.0.load(Relaxed).is_null() {
            self.0.store(null_mut(), Release);
        }
    }
}
