//! A thread's own storage, identity and end.

use crate::os::hot::HOT;
use crate::os::processor;
use crate::os::signals::{BlockedSignals, Signals};
use std::arch::global_asm;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

/// Stands for a thread's state while it is in use. A call that arrives meanwhile comes from inside
/// one of our own driver calls, or from a signal handler.
pub const BUSY: *mut () = std::ptr::without_provenance_mut(1);

/// A thread's own variables. They start as zeros.
#[repr(C)]
pub struct Local {
    /// What the recorder keeps for the thread.
    pub state: Cell<*mut ()>,
    /// The thread is in a driver call of our own.
    pub in_own_call: Cell<bool>,
    /// It is running on a stack of ours.
    pub on_own_stack: Cell<bool>,
    /// How many [`Exclusive`] sections it is in.
    exclusive: Cell<u32>,
    /// The signals whose handlers have made a call in the middle of our work.
    pub interrupting: Cell<Signals>,
    /// A second state, for those calls.
    pub spare_state: Cell<*mut ()>,
}

impl Local {
    /// Whether a signal handler may start work of ours, on top of what it has interrupted.
    pub fn is_reentrant(&self) -> bool {
        self.exclusive.get() == 0
    }

    /// Makes the [interrupting](Self::interrupting) signals wait.
    #[inline(always)]
    pub fn hold_back(&self) -> BlockedSignals {
        BlockedSignals::these(self.interrupting.get())
    }
}

/// Marks work that the same thread must not start a second time, such as what holds a lock.
pub struct Exclusive {
    local: &'static Local,
    /// What is to be put back as the thread's state, or [`BUSY`] for nothing.
    taken: *mut (),
    _held_back: BlockedSignals,
}

impl Exclusive {
    #[inline(always)]
    pub fn begin() -> Self {
        let local = local();
        let _held_back = local.hold_back();
        local.exclusive.set(local.exclusive.get() + 1);
        compiler_fence(Ordering::SeqCst);
        Self {
            local,
            taken: BUSY,
            _held_back,
        }
    }

    /// Also takes the thread's state, unless it is in use. So a signal handler's call knows that it
    /// has interrupted us even outside a call, as in a callback from Python or CUPTI.
    #[inline(always)]
    pub fn begin_busy() -> Self {
        let mut exclusive = Self::begin();
        exclusive.taken = exclusive.local.state.replace(BUSY);
        compiler_fence(Ordering::SeqCst);
        exclusive
    }
}

impl Drop for Exclusive {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        if self.taken != BUSY {
            self.local.state.set(self.taken);
        }
        self.local.exclusive.set(self.local.exclusive.get() - 1);
    }
}

// Not `thread_local!`: that calls `__tls_get_addr`, which before glibc 2.39 takes a slow path for
// good once the program has loaded another library. A TLS descriptor costs a few instructions.
global_asm!(
    ".pushsection .tbss.cutape_local, \"awT\", @nobits",
    ".balign 8",
    ".globl cutape_local",
    ".hidden cutape_local",
    ".type cutape_local, @tls_object",
    "cutape_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

#[inline(always)]
pub fn local() -> &'static Local {
    let mut offset = HOT.local_offset.load(Ordering::Relaxed);
    if offset == 0 {
        offset = offset_by_descriptor();
    }
    // SAFETY: the variables last as long as the thread, and `Local` is not `Sync`, so no other
    // thread can be given them.
    unsafe { &*(processor::from_thread_pointer(offset) as *const Local) }
}

#[cold]
#[inline(never)]
fn offset_by_descriptor() -> isize {
    let (offset, is_fixed) = processor::local_offset();
    if is_fixed {
        HOT.local_offset.store(offset, Ordering::Relaxed);
    }
    offset
}

/// The calling thread's `errno`.
pub fn errno() -> &'static Cell<i32> {
    // SAFETY: the location lasts as long as the thread, and a `Cell` cannot be given to another.
    unsafe { &*libc::__errno_location().cast() }
}

/// The kernel's number for the calling thread.
pub fn id() -> u32 {
    // SAFETY: `gettid` takes nothing and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Tells the calling thread from all other living ones, without a system call.
pub fn handle() -> u64 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::pthread_self() }
}

/// Has `end` run when the calling thread ends. Every caller must give the same function.
///
/// Unlike a Rust destructor, it runs again if the thread calls this while it is ending.
pub fn at_end(end: extern "C" fn(*mut c_void)) {
    const NONE: u64 = u64::MAX;
    static KEY: AtomicU64 = AtomicU64::new(NONE);
    let mut new = 0;
    // SAFETY: the pointer is to a local.
    let mut create = || unsafe { libc::pthread_key_create(&mut new, Some(end)) } == 0;
    if KEY.load(Ordering::Acquire) == NONE && create() {
        KEY.store(new.into(), Ordering::Release);
    }
    if let Ok(key) = KEY.load(Ordering::Acquire).try_into() {
        // SAFETY: the key exists. The value only has to be other than null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// Whether the calling thread has a real-time priority, which a new thread would inherit.
pub fn is_real_time() -> bool {
    // SAFETY: it takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK;
    matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR)
}
