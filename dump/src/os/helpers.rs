//! Starts threads of ours, which get none of the program's signals.
//!
//! Not with `std::thread`: its threads start by taking the loader's lock, which a launch made from a
//! library's constructor has.

use crate::os::{exports, signals::BlockedSignals};
use libc::{pthread_attr_t, pthread_t};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The least stack that is left for our work.
const STACK_BYTES: usize = 2 << 20;

/// What glibc takes out of each stack, mostly for the program's thread-local variables.
static TAKEN_BYTES: AtomicUsize = AtomicUsize::new(0);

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

/// Must come before the first thread. This takes the loader's lock.
pub fn prepare() {
    type Least = unsafe extern "C" fn(*const pthread_attr_t) -> usize;
    if let Some(least) = exports::address(c"__pthread_get_minstack") {
        // SAFETY: that is the function's type, and the attributes are valid.
        let bytes =
            with_defaults(|usual| unsafe { std::mem::transmute::<u64, Least>(least)(usual) });
        TAKEN_BYTES.store(bytes, Relaxed);
    }
}

/// The least stack to ask for.
pub fn stack_bytes() -> usize {
    TAKEN_BYTES.load(Relaxed) + STACK_BYTES
}

/// # Safety
/// `argument` must be valid for `run` until the thread ends.
unsafe fn start(
    run: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> Option<pthread_t> {
    let (_blocked, mut thread, mut usual) = (BlockedSignals::all(), 0, 0);
    // SAFETY: the pointers are to locals, but for the caller's.
    let status = with_defaults(|attributes| unsafe {
        libc::pthread_attr_getstacksize(attributes, &mut usual);
        libc::pthread_attr_setstacksize(attributes, usual.max(stack_bytes()));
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

/// Does `own`, and meanwhile `other` on a new thread if one can be had. The caller must have turned
/// cancellation off.
///
/// `other` must not allocate or use thread-local variables, since that may take the loader's lock.
pub fn both<A: Send, B>(other: impl Fn() -> A + Sync, own: impl FnOnce() -> B) -> (A, B) {
    type Job<'a> = &'a mut (dyn FnMut() + Send);
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: it is the `Job` below, which outlasts the thread.
        unsafe { (*job.cast::<Job>())() };
        std::ptr::null_mut()
    }
    struct Joined(pthread_t);
    impl Drop for Joined {
        fn drop(&mut self) {
            // SAFETY: the thread was started, and is joined only here.
            unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
        }
    }
    let mut result = None;
    let mut job: Job = &mut || result = Some(other());
    // SAFETY: the thread is joined before `job` ends, also in a panic.
    let thread = unsafe { start(run, (&raw mut job).cast()) }.map(Joined);
    let own = own();
    drop(thread);
    (result.unwrap_or_else(&other), own)
}
