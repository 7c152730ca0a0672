//! Each thread's state, and the guard through which all of our work runs.

use crate::hot::HOT;
use crate::known_kernels::{KnownFunctions, KnownKernels};
use crate::launches::Launches;
use crate::lines::Lines;
use crate::process::{self, Process};
use crate::shelter::Racy;
use crate::writer::Writer;
use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{Ordering, compiler_fence};
use trace_format::record::Body;

/// What most calls need comes first, where short instructions reach it.
#[repr(C)]
pub struct Thread {
    pub writer: Writer,
    pub launches: Launches,
    pub process: &'static Process,
    errno: &'static Cell<i32>,
    /// The record being built.
    pub body: Body,
    /// The most bytes that it may have.
    pub largest_body: usize,
    pub kernels: KnownKernels,
    pub functions: KnownFunctions,
    pub lines: Lines,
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
const BUSY: *mut Thread = std::ptr::without_provenance_mut(1);

/// A thread's own variables. They start as zeros.
#[repr(C)]
pub struct Local {
    state: Cell<*mut Thread>,
    /// The thread is in a driver call of our own.
    pub asking: Cell<bool>,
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

/// Marks a branch as rare, so that its code is kept out of the cache lines of the usual one.
#[cold]
#[inline(always)]
pub fn rare() {}

/// Does some of our work. It leaves `errno` as it was, and a panic in it stops here.
#[inline(always)]
pub fn with<R>(work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    local().with(work)
}

impl Local {
    /// See [`with`].
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        let mut state = self.state.replace(BUSY);
        if state == BUSY {
            return None;
        }
        compiler_fence(Ordering::SeqCst);
        if state.is_null() {
            state = start();
        }
        // SAFETY: the state is a box that only this thread knows, and `BUSY` keeps a second use away.
        let result = unsafe { state.as_mut() }.and_then(|thread| {
            thread.keeping_errno(|thread| {
                let result = catch_unwind(AssertUnwindSafe(|| work(thread)));
                result.map_err(|panic| report(thread.process, panic)).ok()
            })
        });
        compiler_fence(Ordering::SeqCst);
        self.state.set(state);
        result
    }

    /// Like [`with`], for work that cannot panic or touch `errno`, on a thread that has its state.
    #[inline(always)]
    pub fn with_writer<R>(&self, work: impl FnOnce(&mut Writer) -> Option<R>) -> Option<R> {
        let state = self.state.get();
        if state <= BUSY {
            rare();
            return None;
        }
        self.state.set(BUSY);
        compiler_fence(Ordering::SeqCst);
        // SAFETY: as in `with`.
        let result = work(unsafe { &mut (*state).writer });
        compiler_fence(Ordering::SeqCst);
        // Two stores, or the compiler would join the branches and then have to part them again.
        let Some(result) = result else {
            rare();
            self.release(state);
            return None;
        };
        self.state.set(state);
        Some(result)
    }

    #[inline(never)]
    fn release(&self, state: *mut Thread) {
        self.state.set(state);
    }

    /// Like [`with`], for work that leaves `errno` alone, on a thread that has its state. A panic
    /// is not reported: the caller then does the work the usual way, and meets it again.
    #[inline(always)]
    pub fn briefly(&self, work: impl FnOnce(&mut Thread) -> Option<()>) -> Option<()> {
        let state = self.state.get();
        if state <= BUSY {
            rare();
            return None;
        }
        self.state.set(BUSY);
        compiler_fence(Ordering::SeqCst);
        // SAFETY: as in `with`.
        let result = catch_unwind(AssertUnwindSafe(|| work(unsafe { &mut *state })));
        compiler_fence(Ordering::SeqCst);
        self.state.set(state);
        result.ok()?
    }

    /// Counts a call of the program's that could not be recorded.
    #[cold]
    pub fn count_lost_call(&self) {
        let folder = process::started().and_then(|process| process.folder.as_ref());
        if let Some(folder) = folder.filter(|_| !self.asking.get()) {
            folder.calls.count_lost_call();
        }
    }
}

#[cold]
fn report(process: &Process, panic: Box<dyn std::any::Any + Send>) {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    process.warn(format!(
        "a fault in the recorder cost a record: {}",
        text.unwrap_or("no cause given")
    ));
}

#[cold]
#[inline(never)]
fn start() -> *mut Thread {
    // SAFETY: the location is this thread's own, and lasts as long as the thread.
    let errno = unsafe { &*libc::__errno_location().cast::<Cell<i32>>() };
    let saved = errno.get();
    let state = catch_unwind(AssertUnwindSafe(|| new_state(errno)));
    errno.set(saved);
    state.unwrap_or(std::ptr::null_mut())
}

fn new_state(errno: &'static Cell<i32>) -> *mut Thread {
    let process = process::get();
    static KEY: Racy<Option<libc::pthread_key_t>> = Racy::new();
    let key = KEY.get_or_make(|| {
        let mut key = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { libc::pthread_key_create(&mut key, Some(end)) } == 0).then_some(key)
    });
    // Unlike a Rust destructor, a key's runs again if the thread makes calls while it is ending.
    if let Some(key) = *key {
        // SAFETY: the key exists. The value only has to be other than null.
        unsafe { libc::pthread_setspecific(key, BUSY.cast()) };
    }
    Box::into_raw(Box::new(Thread {
        writer: Writer::new(process),
        process,
        body: Body::with_capacity(BODY_BYTES),
        largest_body: process
            .folder
            .as_ref()
            .map_or(1 << 20, |folder| folder.calls.largest_body()),
        lines: Lines::default(),
        launches: Launches::default(),
        kernels: KnownKernels::default(),
        functions: KnownFunctions::default(),
        errno,
    }))
}

unsafe extern "C" fn end(_: *mut c_void) {
    let state = local().state.replace(BUSY);
    if state > BUSY {
        // SAFETY: the box came from `start`, and the cell no longer holds it.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(state) })));
    }
    local().state.set(std::ptr::null_mut());
}

/// In a forked child, abandons the state: its block is the parent's.
pub fn forget() {
    local().state.set(std::ptr::null_mut());
}
