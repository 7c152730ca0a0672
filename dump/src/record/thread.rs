//! Each thread's state, and the guard through which all of our work runs.

use crate::os::cpu::rare;
use crate::os::threads::{self, BUSY, Local};
use crate::os::{self, known_pages::KnownPages, pages, signals};
use crate::record::{lines::Lines, range::Pushed};
use crate::store::{Store, writer::Writer};
use crate::track::known_kernels::{KnownFunctions, KnownKernels};
use crate::track::{Tracker, python};
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{Ordering, compiler_fence};
use trace_format::{gpu_time::GpuTime, record::Body};

/// What `cutape replay` has said of a thread's next call.
#[derive(Clone, Copy, Default)]
pub struct Told {
    /// That of the original call.
    pub stack: trace_format::python::StackId,
    /// The replay has done the call's work and filled in its outputs, so it is only recorded.
    pub is_made: bool,
}

/// What most calls need comes first, where short instructions reach it.
#[repr(C)]
pub struct Thread {
    pub writer: Writer,
    pub store: &'static Store,
    pub tracker: &'static Tracker,
    pub python: Option<&'static python::Stacks>,
    /// It has launched without Python frames, as autograd's threads do.
    pub is_worker: bool,
    errno: &'static Cell<i32>,
    /// The record being built.
    pub body: Body,
    /// The most bytes that it may have.
    pub largest_body: usize,
    pub kernels: KnownKernels,
    pub functions: KnownFunctions,
    pub lines: Lines,
    pub pages: KnownPages,
    pub ranges: Pushed,
    pub told: Told,
    /// The call whose work CUPTI is about to number.
    pub timed: Option<GpuTime>,
}

/// A thread's state, followed by what the fast paths keep for it.
#[repr(C)]
pub struct State<Extra> {
    pub thread: Thread,
    pub extra: Extra,
}

/// More than a new state takes, with its first record.
const STATE_BYTES: usize = 256 << 10;

/// Room for any launch.
const BODY_BYTES: usize = trace_format::limits::PARAMETER_BYTES + 4096;

impl Thread {
    /// Gives back the memory that a very long record took.
    #[inline(always)]
    pub fn shrink(&mut self) {
        if self.body.capacity() > BODY_BYTES {
            rare();
            self.body = Body::with_capacity(BODY_BYTES);
        }
        self.lines.shrink(BODY_BYTES);
    }

    /// Does some work, and leaves `errno` as it was.
    #[inline(always)]
    pub fn keeping_errno<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let saved = self.errno.get();
        let result = work(self);
        self.errno.set(saved);
        result
    }

    /// Does some work, and reports a panic in it.
    #[inline(always)]
    pub fn attempt<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        let result = catch_unwind(AssertUnwindSafe(|| work(self)));
        result.map_err(|panic| report(self.store, panic)).ok()
    }
}

/// Gives out the calling thread's state, to one user at a time.
#[derive(Clone, Copy)]
pub struct Guard(&'static Local);

#[inline(always)]
pub fn current() -> Guard {
    Guard(threads::local())
}

/// While it lasts, the thread's spare state stands in for the one that a signal interrupted.
pub struct Interruption(&'static Local);

impl Drop for Interruption {
    fn drop(&mut self) {
        let spare = self.0.state.replace(BUSY);
        compiler_fence(Ordering::SeqCst);
        self.0.spare_state.set(spare);
    }
}

impl Guard {
    /// Gives the thread its state, and in an interruption its spare one, unless it has it or memory
    /// is short. Calls that arrive meanwhile are not recorded.
    #[inline(always)]
    pub fn attach<Extra: Default>(self, start: impl FnOnce() -> &'static Tracker) {
        if self.0.state.get() <= BUSY {
            self.attach_slowly::<Extra>(start);
        }
    }

    #[cold]
    #[inline(never)]
    fn attach_slowly<Extra: Default>(self, start: impl FnOnce() -> &'static Tracker) {
        let cell = match self.is_interrupted() && self.0.is_reentrant() {
            true => &self.0.spare_state,
            false => &self.0.state,
        };
        if cell.get().is_null()
            && let Some(_promise) = pages::Promise::of(STATE_BYTES)
        {
            cell.set(BUSY);
            compiler_fence(Ordering::SeqCst);
            let state = os::on_own_stack(|| new_state::<Extra>(start));
            compiler_fence(Ordering::SeqCst);
            cell.set(state);
        }
    }

    /// Whether this call comes from a signal handler that has interrupted our work.
    #[inline(always)]
    pub fn is_interrupted(self) -> bool {
        self.0.state.get() == BUSY && !self.0.in_own_call.get()
    }

    /// Lets such a call be recorded, unless the interrupted work holds a lock. Its signal waits
    /// for all such work that begins later.
    #[cold]
    pub fn switch_to_spare(self) -> Option<Interruption> {
        let local = self.0;
        (local.interrupting).set(local.interrupting.get() | signals::being_handled());
        (local.is_reentrant() && local.spare_state.get() > BUSY).then(|| {
            let spare = local.spare_state.replace(BUSY);
            compiler_fence(Ordering::SeqCst);
            local.state.set(spare);
            Interruption(local)
        })
    }

    /// For a thread of ours, on which another library calls the driver for us.
    pub fn never_record(self) {
        self.0.state.set(BUSY);
    }

    /// In a forked child, abandons the states: their blocks are the parent's.
    pub fn abandon(self) {
        self.0.state.set(std::ptr::null_mut());
        self.0.spare_state.set(std::ptr::null_mut());
    }

    /// Does some of our work, unless the state is missing or in use. It leaves `errno` as it was,
    /// and a panic in it stops here.
    #[inline(always)]
    pub fn with<R>(self, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        let _held_back = self.0.hold_back();
        let state = self.acquire()?;
        // SAFETY: the state is a box that only this thread knows, and `BUSY` keeps a second use away.
        let thread = unsafe { &mut *state.cast::<Thread>() };
        let result = thread.keeping_errno(|thread| thread.attempt(work));
        compiler_fence(Ordering::SeqCst);
        self.0.state.set(state);
        result
    }

    #[inline(always)]
    fn acquire(self) -> Option<*mut ()> {
        let state = self.0.state.get();
        if state <= BUSY {
            rare();
            return None;
        }
        self.0.state.set(BUSY);
        compiler_fence(Ordering::SeqCst);
        Some(state)
    }

    /// Like [`Self::with`], for work that cannot panic or touch `errno`.
    #[inline(always)]
    pub fn with_writer<R>(self, work: impl FnOnce(&mut Writer) -> Option<R>) -> Option<R> {
        let state = self.acquire()?;
        // SAFETY: as in `with`.
        let result = work(unsafe { &mut (*state.cast::<Thread>()).writer });
        compiler_fence(Ordering::SeqCst);
        // Two stores, or the compiler would join the branches and then have to part them again.
        let Some(result) = result else {
            rare();
            self.release(state);
            return None;
        };
        self.0.state.set(state);
        Some(result)
    }

    #[inline(never)]
    fn release(self, state: *mut ()) {
        self.0.state.set(state);
    }

    /// Like [`Self::with`], for work that leaves `errno` alone. A panic is not reported: the caller
    /// then does the work the usual way, and meets it again.
    ///
    /// # Safety
    /// `Extra` must be the type that every thread is [attached](Self::attach) with.
    #[inline(always)]
    pub unsafe fn briefly<Extra>(
        self,
        work: impl FnOnce(&mut State<Extra>) -> Option<()>,
    ) -> Option<()> {
        let state = self.acquire()?;
        // SAFETY: as in `with`, and the box holds this type.
        let result = catch_unwind(AssertUnwindSafe(|| work(unsafe { &mut *state.cast() })));
        compiler_fence(Ordering::SeqCst);
        self.0.state.set(state);
        result.ok()?
    }
}

#[cold]
fn report(store: &Store, panic: Box<dyn std::any::Any + Send>) {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    let cause = text.unwrap_or("no cause given");
    store.warn(format!("a fault in the recorder cost a record: {cause}"));
}

/// Gives null if that fails.
#[cold]
#[inline(never)]
fn new_state<Extra: Default>(start: impl FnOnce() -> &'static Tracker) -> *mut () {
    let errno = threads::errno();
    let saved = errno.get();
    let state = catch_unwind(AssertUnwindSafe(|| {
        let tracker = start();
        let store = tracker.store;
        threads::at_end(end::<Extra>);
        let writer = Writer::new(store);
        tracker.marks.keep_copying();
        Box::new(State {
            thread: Thread {
                writer,
                is_worker: false,
                store,
                tracker,
                python: tracker.python,
                errno,
                body: Body::with_capacity(BODY_BYTES),
                largest_body: store.calls().map_or(1 << 20, |calls| calls.largest_body()),
                kernels: KnownKernels::default(),
                functions: KnownFunctions::default(),
                lines: Lines::default(),
                pages: KnownPages::default(),
                ranges: Pushed::default(),
                told: Told::default(),
                timed: None,
            },
            extra: Extra::default(),
        })
    }));
    errno.set(saved);
    state.map_or(std::ptr::null_mut(), |state| Box::into_raw(state).cast())
}

extern "C" fn end<Extra>(_: *mut c_void) {
    let (local, _exclusive) = (threads::local(), threads::Exclusive::begin());
    for state in [&local.state, &local.spare_state].map(|cell| cell.replace(BUSY)) {
        // SAFETY: the box came from `new_state`, and the cell no longer holds it.
        let free = || drop(unsafe { Box::from_raw(state.cast::<State<Extra>>()) });
        if state > BUSY {
            let _ = catch_unwind(AssertUnwindSafe(|| os::on_own_stack(free)));
        }
    }
    current().abandon();
}
