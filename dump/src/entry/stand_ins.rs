//! Gives out the addresses that stand in for the driver's functions. A function whose signature is
//! unknown gets a thunk, which records only its name.

use crate::os::thunks::{BYTES, COUNT};
use crate::os::{self, NoWaitOnce};
use crate::record::{process, thread::Thread};
use crate::store::burst::Line;
use crate::track::{Tracker, driver};
use cuda_api::{FUNCTION_COUNT, Function, text::escape};
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};
use trace_format::record::NAME_ONLY;

/// The address of a stub.
pub struct Stub(pub *const ());

// SAFETY: it is the address of code, which never changes.
unsafe impl Sync for Stub {}

/// The function that a thunk leads to.
struct Target {
    name: String,
    real: usize,
    wanted: bool,
}

impl Target {
    fn new(tracker: &Tracker, name: &str, real: usize) -> Self {
        let filter = tracker.settings.options.function_filter();
        Self {
            name: name.to_owned(),
            real,
            wanted: os::uninterrupted(|| filter.passes(&[name])),
        }
    }
}

static TARGETS: [NoWaitOnce<Target>; COUNT] = [const { NoWaitOnce::new() }; COUNT];

pub struct StandIns {
    stubs: &'static [Stub; FUNCTION_COUNT],
    first_thunk: unsafe extern "C" fn(),
    /// The names under which the first thunks are exported.
    exports: &'static [&'static str],
    used_thunks: AtomicUsize,
}

impl StandIns {
    pub const fn new(
        stubs: &'static [Stub; FUNCTION_COUNT],
        first_thunk: unsafe extern "C" fn(),
        exports: &'static [&'static str],
    ) -> Self {
        Self {
            stubs,
            first_thunk,
            exports,
            used_thunks: AtomicUsize::new(exports.len()),
        }
    }

    pub fn stub(&self, function: &Function) -> usize {
        self.stubs[usize::from(function.id)].0 as usize
    }

    pub fn is_stub(&self, address: usize) -> bool {
        self.stubs.iter().any(|stub| stub.0 as usize == address)
    }

    fn thunk_at(&self, index: usize) -> usize {
        self.first_thunk as usize + index * BYTES
    }

    pub fn is_thunk(&self, address: usize) -> bool {
        (self.thunk_at(0)..self.thunk_at(COUNT)).contains(&address)
    }

    /// An address that records a call under `name`, and goes on to `real`.
    pub fn thunk(&self, tracker: &Tracker, name: &str, real: usize) -> usize {
        let is_same = |known: &Target| known.real == real && known.name == name;
        let mut used = TARGETS
            .iter()
            .take(self.used_thunks.load(Ordering::Relaxed));
        if let Some(index) = used.position(|known| known.get().is_some_and(is_same)) {
            return self.thunk_at(index);
        }
        let index = self.used_thunks.fetch_add(1, Ordering::Relaxed);
        let Some(free) = TARGETS.get(index) else {
            tracker.store.warn(format!(
                "more than {COUNT} functions are unknown; calls of the rest are not recorded"
            ));
            return real;
        };
        free.get_or_make(|| Target::new(tracker, name, real));
        self.thunk_at(index)
    }

    /// Records the call that came through a thunk, and returns where it goes on.
    pub fn record_thunk(&self, index: usize) -> usize {
        let exported = || {
            let find = || driver::loaded()?.symbol(&CString::new(self.exports[index]).ok()?);
            find().unwrap_or(driver::missing as *const () as usize)
        };
        if let Some(process) = process::started() {
            process.with(|thread| {
                let new = || Target::new(process.tracker, self.exports[index], exported());
                let Target { name, wanted, .. } = TARGETS[index].get_or_make(new);
                if *wanted {
                    record_name(thread, name);
                }
            });
        }
        TARGETS[index]
            .get()
            .map_or_else(exported, |target| target.real)
    }
}

/// Records a call whose arguments and return are not seen.
pub fn record_name(thread: &mut Thread, name: &str) {
    thread.writer.begin(NAME_ONLY, name.as_bytes());
    if thread.store.has_log {
        let line = format!("{}(...) -> unknown\n", escape(name));
        thread.store.write_log(Line::Urgent, line.as_bytes());
    }
}
