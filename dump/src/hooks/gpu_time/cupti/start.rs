//! Takes CUPTI on a thread of our own, while the program's first launch or copy waits for a moment.
//!
//! Loading needs the loader's lock, whose owner may be waiting for that launch. It also replaces the
//! thread's `dlerror`, and starts threads that must get none of the program's signals.

use super::{Cupti, of_this_process, take};
use crate::os::helpers::{self, Background};
use crate::os::lock;
use crate::record::thread;
use crate::track::{Tracker, driver::unrecorded};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// It usually takes 30 ms.
const PATIENCE: Duration = Duration::from_secs(2);

struct Start {
    tracker: &'static Tracker,
    /// Until the thread has ended, or our patience has.
    is_awaited: Mutex<bool>,
    ended: Condvar,
}

impl Background for Start {
    fn run(&self) {
        thread::current().never_record();
        let is_awaited = || *lock(&self.is_awaited);
        _ = catch_unwind(AssertUnwindSafe(|| {
            unrecorded(|| take(self.tracker, is_awaited))
        }));
        *lock(&self.is_awaited) = false;
        self.ended.notify_all();
    }
}

/// Gives CUPTI if it was loaded in time. It need not be ours.
pub fn start(tracker: &'static Tracker) -> Option<&'static Cupti> {
    let start = &*Box::leak(Box::new(Start {
        tracker,
        is_awaited: Mutex::new(true),
        ended: Condvar::new(),
    }));
    helpers::spawn(start).then_some(())?;
    lock(&start.is_awaited).wait_while(&start.ended, PATIENCE, |is_awaited| *is_awaited);
    *lock(&start.is_awaited) = false;
    of_this_process()
}
