//! Each thread's state, and the guard through which all of our work runs.

use crate::os::cpu::rare;
use crate::os::threads::{self, Local};
use crate::record::lines::Lines;
use crate::store::{Store, writer::Writer};
use crate::track::Tracker;
use crate::track::known_kernels::{KnownFunctions, KnownKernels};
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{Ordering, compiler_fence};
use trace_format::record::Body;

/// What most calls need comes first, where short instructions reach it.
#[repr(C)]
pub struct Thread {
    pub writer: Writer,
    pub store: &'static Store,
    pub tracker: &'static Tracker,
    errno: &'static Cell<i32>,
    /// The record being built.
    pub body: Body,
    /// The most bytes that it may have.
    pub largest_body: usize,
    pub kernels: KnownKernels,
    pub functions: KnownFunctions,
    pub lines: Lines,
}

/// A thread's state, followed by what the fast paths keep for it.
#[repr(C)]
pub struct State<Extra> {
    pub thread: Thread,
    pub extra: Extra,
}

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
}

/// Stands for the state while it is in use. A call that arrives meanwhile comes from inside one of
/// our own driver calls, or from a signal handler. It is forwarded without a record.
const BUSY: *mut () = std::ptr::without_provenance_mut(1);

/// Gives out the calling thread's state, to one user at a time.
#[derive(Clone, Copy)]
pub struct Guard(&'static Local);

#[inline(always)]
pub fn current() -> Guard {
    Guard(threads::local())
}

impl Guard {
    /// Gives the thread its state, unless it has it. Calls that arrive meanwhile are not recorded.
    #[inline(always)]
    pub fn attach<Extra: Default>(self, start: impl FnOnce() -> &'static Tracker) {
        if self.0.state.get().is_null() {
            self.0.state.set(BUSY);
            compiler_fence(Ordering::SeqCst);
            let state = new_state::<Extra>(start);
            compiler_fence(Ordering::SeqCst);
            self.0.state.set(state);
        }
    }

    /// In a forked child, abandons the state: its block is the parent's.
    pub fn abandon(self) {
        self.0.state.set(std::ptr::null_mut());
    }

    /// Does some of our work, unless the state is missing or in use. It leaves `errno` as it was,
    /// and a panic in it stops here.
    #[inline(always)]
    pub fn with<R>(self, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        let state = self.acquire()?;
        // SAFETY: the state is a box that only this thread knows, and `BUSY` keeps a second use away.
        let result = unsafe { &mut *state.cast::<Thread>() }.keeping_errno(|thread| {
            let result = catch_unwind(AssertUnwindSafe(|| work(thread)));
            result.map_err(|panic| report(thread.store, panic)).ok()
        });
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
        Box::new(State {
            thread: Thread {
                writer: Writer::new(store),
                store,
                tracker,
                errno,
                body: Body::with_capacity(BODY_BYTES),
                largest_body: store.calls().map_or(1 << 20, |calls| calls.largest_body()),
                kernels: KnownKernels::default(),
                functions: KnownFunctions::default(),
                lines: Lines::default(),
            },
            extra: Extra::default(),
        })
    }));
    errno.set(saved);
    state.map_or(std::ptr::null_mut(), |state| Box::into_raw(state).cast())
}

extern "C" fn end<Extra>(_: *mut c_void) {
    if let Some(state) = current().acquire() {
        // SAFETY: the box came from `new_state`, and the cell no longer holds it.
        let free = || drop(unsafe { Box::from_raw(state.cast::<State<Extra>>()) });
        let _ = catch_unwind(AssertUnwindSafe(free));
    }
    current().abandon();
}
