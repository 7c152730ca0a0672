//! The addresses that stand in for libraries' functions. The first call of one loads the stubs.

use crate::elf::{LinkMap, file_name};
use crate::processor::THUNK_BYTES;
use crate::protocol::{ENTER_SYMBOL, Enter, Export, STUBS_FILE};
use crate::system::{self, Text};
use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

/// Two releases of each library have about half as many functions.
const COUNT: usize = 8192;

/// An entry changes only under the loader's lock, while nobody has its thunk.
static mut EXPORTS: [Export; COUNT] = [const { Export::NONE }; COUNT];
/// The library that has each thunk, or 0.
static OWNERS: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
static NEXT: AtomicUsize = AtomicUsize::new(0);

static mut STUBS_PATH: Text = Text::EMPTY;
static DLMOPEN: AtomicUsize = AtomicUsize::new(0);
/// The stubs' [`Enter`], once they are mapped and once they can be used.
static MAPPED: AtomicUsize = AtomicUsize::new(0);
static READY: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// No thunk may be running.
pub unsafe fn set_stubs_path(parts: &[&[u8]]) {
    let path = &raw mut STUBS_PATH;
    // SAFETY: the caller's obligation.
    unsafe { (*path).set(parts) };
}

/// Looks in a library that has been mapped for what loads the stubs, and for their entrance.
///
/// # Safety
/// It must be in the program's own namespace.
pub unsafe fn notice(library: &LinkMap) {
    let (place, name) = match file_name(library.soname().unwrap_or(library.name()).to_bytes()) {
        b"libc.so.6" | b"libdl.so.2" => (&DLMOPEN, c"dlmopen"),
        file if file == STUBS_FILE.as_bytes() => (&MAPPED, ENTER_SYMBOL),
        _ => return,
    };
    if let Some(address) = library.function(name) {
        place.store(address, Release);
    }
}

/// A thunk for a function of the library `owner`.
///
/// # Safety
/// The loader must be holding its lock.
pub unsafe fn take(
    owner: usize,
    name: &'static CStr,
    real: usize,
    family: Option<usize>,
) -> Option<usize> {
    // Those that were given back come last: at exit, a library is called after it has been closed.
    let mut indexes = (0..COUNT).map(|step| (NEXT.load(Relaxed) + step) % COUNT);
    let index = indexes.find(|&index| OWNERS[index].load(Relaxed) == 0)?;
    OWNERS[index].store(owner, Relaxed);
    NEXT.store(index + 1, Relaxed);
    // SAFETY: the index is in range, and nobody has this thunk.
    unsafe { export(index).write(Export::new(name, real, family)) };
    Some(thunks as *const () as usize + index * THUNK_BYTES)
}

/// # Safety
/// As for [`take`].
pub unsafe fn give_back(owner: usize) {
    for place in OWNERS.iter().filter(|place| place.load(Relaxed) == owner) {
        place.store(0, Relaxed);
    }
}

fn export(index: usize) -> *mut Export {
    (&raw mut EXPORTS).cast::<Export>().wrapping_add(index)
}

#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    crate::row_of_thunks!(COUNT, handle)
}

/// Gives the address at which a thunk goes on.
extern "C" fn handle(index: usize) -> usize {
    // SAFETY: `take` has filled this entry in, since its thunk is being called.
    let export = unsafe { &*export(index) };
    match READY.load(Acquire) {
        // SAFETY: `notice` has found that function under its name.
        enter @ 1.. => unsafe { core::mem::transmute::<usize, Enter>(enter)(export) },
        0 if load_stubs() => handle(index),
        0 => export.real,
    }
}

#[cold]
fn load_stubs() -> bool {
    type Open = unsafe extern "C" fn(c_long, *const c_char, c_int) -> *mut c_void;
    const PROGRAMS_NAMESPACE: c_long = 0;
    const NOW_AND_FOR_GOOD: c_int = 0x1002;
    if HAS_FAILED.load(Relaxed) {
        return false;
    }
    let path = &raw const STUBS_PATH;
    // SAFETY: `notice` has found that function under its name, and the path no longer changes.
    let is_loaded = unsafe {
        let open = core::mem::transmute::<usize, Option<Open>>(DLMOPEN.load(Acquire));
        let path = (*path).get().as_ptr();
        open.is_some_and(|open| !open(PROGRAMS_NAMESPACE, path, NOW_AND_FOR_GOOD).is_null())
    };
    let enter = if is_loaded { MAPPED.load(Acquire) } else { 0 };
    if enter != 0 {
        READY.store(enter, Release);
    } else if !HAS_FAILED.load(Relaxed) {
        HAS_FAILED.store(true, Relaxed);
        system::write_to_stderr(
            "cutape: a process's library calls are not recorded: it cannot load libcutape_libraries.so\n",
        );
    }
    enter != 0
}
