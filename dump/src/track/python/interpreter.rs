//! Finds the process's CPython, and learns from it when a code object is freed.

use crate::os::{NoWaitOnce, exports, memory};
use crate::track::python::layout::{self, Layout};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An interpreter whose layout we know.
pub struct Interpreter {
    pub layout: &'static Layout,
    /// `PyGILState_GetThisThreadState`, which needs no GIL, and gives 0 for a thread that has none.
    pub thread_state: unsafe extern "C" fn() -> u64,
    /// The address of a word that is 0 until the interpreter begins to shut down.
    pub finalizing: u64,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

/// Why the process's Python gets no stacks.
#[derive(Debug, thiserror::Error)]
#[error(
    "Python stacks are not recorded: this is Python {version}, and cutape reads only the releases of \
     CPython 3.10 to 3.14 that are neither free-threaded nor debug builds"
)]
pub struct Unknown {
    version: String,
}

static FOUND: NoWaitOnce<Option<Result<Interpreter, Unknown>>> = NoWaitOnce::new();

/// Looks for an interpreter, once. This takes the loader's lock.
pub fn look_for() {
    FOUND.get_or_make(|| {
        let version = version()?;
        Some(examine(&version).ok_or(Unknown { version }))
    });
}

/// What [`look_for`] found.
pub fn found() -> Option<&'static Result<Interpreter, Unknown>> {
    FOUND.get()?.as_ref()
}

fn version() -> Option<String> {
    type GetVersion = unsafe extern "C" fn() -> u64;
    let function = exports::address(c"Py_GetVersion")?;
    // SAFETY: that is the function's type, and it may be called at any time.
    let text = unsafe { std::mem::transmute::<u64, GetVersion>(function)() };
    let text = memory::text(text, 64)?;
    Some(String::from_utf8_lossy(&text).split(' ').next()?.into())
}

fn examine(version: &str) -> Option<Interpreter> {
    const OF_DEBUG_BUILDS: &CStr = c"_Py_NegativeRefcount";
    let layout = layout::of(version).filter(|_| exports::address(OF_DEBUG_BUILDS).is_none())?;
    let code_type = exports::address(c"PyCode_Type")?;
    // In a free-threaded build, every object has a longer head.
    let code_bytes = memory::checked_number(code_type + layout::BASIC_SIZE, 8)?;
    (code_bytes == layout.code_bytes).then_some(())?;
    let runtime = exports::address(c"_PyRuntime")?;
    let told = || memory::checked_number(runtime + layout::FINALIZING_OFFSET, 8);
    let finalizing = runtime.checked_add(layout.finalizing.or_else(told)?)?;
    memory::readable(finalizing, 8).then_some(())?;
    let thread_state = exports::address(c"PyGILState_GetThisThreadState")?;
    Some(Interpreter {
        layout,
        // SAFETY: that is the function's type.
        thread_state: unsafe {
            std::mem::transmute::<u64, unsafe extern "C" fn() -> u64>(thread_state)
        },
        finalizing,
        code_type,
    })
}

pub type Deallocator = unsafe extern "C-unwind" fn(code: u64);

/// The interpreter's own deallocator of code objects, once ours stands before it.
static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

impl Interpreter {
    /// Has Python call `ours` to free a code object, which must end with [`deallocate`].
    ///
    /// Nothing else tells a code object from a later one at its address, short of comparing all its
    /// names and lines at each launch. A forked child inherits the change.
    pub fn route_deallocation(&self, ours: Deallocator) {
        // SAFETY: a type object is writable, aligned and lasts as long as its library, which stays.
        let slot = unsafe { AtomicUsize::from_ptr((self.code_type + layout::DEALLOCATOR) as _) };
        let original = slot.load(Ordering::SeqCst);
        if (ORIGINAL.compare_exchange(0, original, Ordering::SeqCst, Ordering::SeqCst)).is_ok() {
            slot.store(ours as usize, Ordering::SeqCst);
        }
    }
}

/// Frees a code object.
///
/// # Safety
/// Python must have asked the function that was given to [`Interpreter::route_deallocation`] to.
pub unsafe fn deallocate(code: u64) {
    // SAFETY: the original was stored before Python could call ours.
    unsafe { std::mem::transmute::<usize, Deallocator>(ORIGINAL.load(Ordering::SeqCst))(code) }
}
