//! Starts threads of ours, which get none of the program's signals.
//!
//! Not with `std::thread`: its threads start by taking the loader's lock, which a launch made from a
//! library's constructor has.

use crate::os::{NoWaitOnce, exports, signals::BlockedSignals};
use libc::{pthread_attr_t, pthread_t};
use std::ffi::c_void;
use std::sync::OnceLock;

/// The least stack that is left for our work.
const STACK_BYTES: usize = 2 << 20;

/// What glibc takes out of each stack, mostly for the program's thread-local variables.
static TAKEN_BYTES: NoWaitOnce<usize> = NoWaitOnce::new();

fn with_defaults<R>(work: impl FnOnce(&mut pthread_attr_t) -> R) -> R {
    // SAFETY: the pointers are to a local, for which zeros are valid.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let result = work(&mut attributes);
        libc::pthread_attr_destroy(&mut attributes);
        result
    }
}

/// Must come before the first thread. The first time, this takes the loader's lock.
pub fn prepare() {
    type Least = unsafe extern "C" fn(*const pthread_attr_t) -> usize;
    // SAFETY: that is the function's type, and the attributes are valid.
    let ask = |at| with_defaults(|usual| unsafe { std::mem::transmute::<u64, Least>(at)(usual) });
    TAKEN_BYTES.get_or_make(|| exports::address(c"__pthread_get_minstack").map_or(0, ask));
}

/// # Safety
/// `argument` must be valid for `run` until the thread ends.
unsafe fn start(
    run: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> Option<pthread_t> {
    let (_blocked, mut thread, mut usual) = (BlockedSignals::all(), 0, 0);
    // Aligning those variables can take twice as much again.
    let least = 3 * TAKEN_BYTES.get().unwrap_or(&0) + STACK_BYTES;
    // SAFETY: the pointers are to locals, but for the caller's.
    let status = with_defaults(|attributes| unsafe {
        libc::pthread_attr_getstacksize(attributes, &mut usual);
        libc::pthread_attr_setstacksize(attributes, usual.max(least));
        libc::pthread_create(&mut thread, attributes, run, argument)
    });
    (status == 0).then_some(thread)
}

/// Work for a thread of ours.
pub trait Background: Sync + 'static {
    fn run(&self);
}

/// Starts a thread, and says whether that worked.
pub fn spawn<T: Background>(work: &'static T) -> bool {
    extern "C" fn run<T: Background>(work: *mut c_void) -> *mut c_void {
        // SAFETY: it is the `&'static T` below.
        unsafe { &*work.cast::<T>() }.run();
        std::ptr::null_mut()
    }
    // SAFETY: the work is static, and nobody joins the thread.
    unsafe {
        let thread = start(run::<T>, std::ptr::from_ref(work).cast_mut().cast());
        thread.map(|thread| libc::pthread_detach(thread)).is_some()
    }
}

/// Runs `job` on up to so many new threads. Meanwhile it runs `own` with their number, and then waits
/// for them. The caller must have turned cancellation off.
///
/// `job` must not panic. Nor may it use a `thread_local!`, since that may take the loader's lock.
pub fn crew(wished: usize, job: &(dyn Fn() + Sync), own: &mut dyn FnMut(usize)) {
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: it is the `job` below, which outlasts the thread.
        unsafe { (*job.cast::<&(dyn Fn() + Sync)>())() };
        std::ptr::null_mut()
    }
    struct Joined(pthread_t);
    impl Drop for Joined {
        fn drop(&mut self) {
            // SAFETY: the thread was started, and is joined only here.
            unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
        }
    }
    let mut threads = Vec::with_capacity(wished);
    // SAFETY: each thread is joined before `job` ends, also in a panic.
    let start_one = |_| unsafe { start(run, (&raw const job).cast_mut().cast()) }.map(Joined);
    threads.extend((0..wished).map_while(start_one));
    own(threads.len());
}

/// Does `own`, and meanwhile `other` as the job of a [`crew`] of one, if that can be had.
pub fn both<A: Send + Sync, B>(other: impl Fn() -> A + Sync, own: impl FnOnce() -> B) -> (A, B) {
    let (theirs, mut own, mut ours) = (OnceLock::new(), Some(own), None);
    crew(1, &|| _ = theirs.set(other()), &mut |_| {
        ours = own.take().map(|own| own());
    });
    let theirs = theirs.into_inner().unwrap_or_else(other);
    (theirs, ours.expect("the crew has run it"))
}
