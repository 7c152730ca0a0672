//! A thread's own storage, identity and end, and the start of a thread of ours.

use crate::os::hot::HOT;
use crate::os::signals::BlockedSignals;
use crate::os::sync::NoWaitOnce;
use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering;

/// A thread's own variables. They start as zeros.
#[repr(C)]
pub struct Local {
    /// What the recorder keeps for the thread.
    pub state: Cell<*mut ()>,
    /// The thread is in a driver call of our own.
    pub in_own_call: Cell<bool>,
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
    let mut address = HOT.local_offset.load(Ordering::Relaxed);
    if address == 0 {
        address = offset_by_descriptor();
    }
    // SAFETY: the ABI keeps the thread pointer there. The result lasts as long as the thread, and
    // `Local` is not `Sync`, so no other thread can be given it.
    unsafe {
        asm!("add {}, fs:[0]", inout(reg) address, options(nostack, readonly));
        &*(address as *const Local)
    }
}

#[cold]
#[inline(never)]
fn offset_by_descriptor() -> isize {
    let (offset, argument): (isize, isize);
    // SAFETY: this is the ABI's sequence for a TLS descriptor, which is a function and its argument.
    unsafe {
        asm!(
            "lea rax, [rip + cutape_local@tlsdesc]",
            "mov r12, rax",
            "call [rax + cutape_local@tlscall]",
            "mov r12, [r12 + 8]",
            out("rax") offset,
            out("r12") argument,
            clobber_abi("C"),
        );
    }
    // Where the loader had room beside the program's own variables, the function only gives back
    // its argument. That is otherwise an address, and so never negative.
    if offset == argument && offset < 0 {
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
    static KEY: NoWaitOnce<Option<libc::pthread_key_t>> = NoWaitOnce::new();
    let key = KEY.get_or_make(|| {
        let mut key = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { libc::pthread_key_create(&mut key, Some(end)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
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

/// Work for a thread of ours.
pub trait Background: Sync + 'static {
    fn run(&self);
}

/// Starts a thread that gets none of the program's signals, and says whether that worked.
///
/// Not `std::thread`: its threads start by taking the loader's lock, which a launch made from a
/// library's constructor has.
pub fn spawn<T: Background>(work: &'static T) -> bool {
    extern "C" fn run<T: Background>(work: *mut c_void) -> *mut c_void {
        // SAFETY: it is the `&'static T` below.
        unsafe { &*work.cast::<T>() }.run();
        std::ptr::null_mut()
    }
    let _blocked = BlockedSignals::all();
    let (work, mut thread) = (std::ptr::from_ref(work).cast_mut().cast(), 0);
    // SAFETY: the pointers are to a local, null where that is allowed, and static.
    unsafe {
        let started = libc::pthread_create(&mut thread, std::ptr::null(), run::<T>, work) == 0;
        if started {
            libc::pthread_detach(thread);
        }
        started
    }
}
