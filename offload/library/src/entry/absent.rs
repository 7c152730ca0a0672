//! Hides our BLAS names from a program that has no BLAS, and checks for one before it calls.

use super::table::NAMES;
use crate::os::fork_guard::ForkGuard;
use crate::os::{linkage, loader, process::SavedFlags, untracked::Untracked};
use blas_shared::naming::NAMINGS;
use blas_shared::routines::Routine;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type LookUp = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The routine that we export under this name, and whether the name is one of CBLAS.
fn exported(name: &[u8]) -> Option<(Routine, bool)> {
    let found = NAMES.binary_search_by(|row| row.0.as_bytes().cmp(name));
    found.ok().map(|index| (NAMES[index].1, NAMES[index].2))
}

/// Makes null the weak references that only we satisfy, in the objects that are `wanted`.
///
/// # Safety
/// Those objects must be relocated, and no other thread may be running their code.
pub unsafe fn clear_weak_references(wanted: impl Fn(&linkage::Loaded) -> bool) {
    let is_absent = |name: &[u8]| exported(name).is_some() && !linkage::is_defined_elsewhere(name);
    linkage::any(|object| {
        if wanted(object) {
            // SAFETY: the caller vouches for the object.
            unsafe { object.clear_weak_references(is_absent) };
        }
        false
    });
}

/// The start-up code of every object calls this profiling hook before the object's constructors.
/// Wrapping `dlopen` would come after them, and would change whose run path it searches.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __gmon_start__() {
    std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym before_constructors)
}

extern "C" fn before_constructors(caller: usize) {
    let _flags = SavedFlags::save();
    // SAFETY: the loader is about to initialise that object.
    unsafe { clear_weak_references(|object| object.holds(caller)) };
}

/// It jumps to the real one, whose answer depends on the return address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    std::arch::naked_asm!(
        "push rdi",
        "push rsi",
        "push rsi",
        "mov rdi, rsi",
        "call {}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        sym choose_look_up,
    )
}

fn real_look_up() -> LookUp {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: every C library for x86-64 has this version, with this signature.
    unsafe {
        if REAL.load(Relaxed) == 0 {
            let real = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr());
            REAL.store(real as usize, Relaxed);
        }
        std::mem::transmute::<usize, LookUp>(REAL.load(Relaxed))
    }
}

/// It allocates nothing for other names than those of BLAS, since `malloc` comes through here.
///
/// # Safety
/// The name must be a C string.
unsafe extern "C" fn choose_look_up(name: *const c_char) -> LookUp {
    // SAFETY: it is one.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let is_absent = exported(name).is_some_and(|(routine, is_cblas)| {
        let _guards = (SavedFlags::save(), Untracked::enter(), ForkGuard::hold());
        let mut namings = NAMINGS.iter().filter(|it| it.is_cblas == is_cblas);
        !namings.any(|naming| linkage::is_defined_elsewhere(naming.symbol(routine).as_bytes()))
    });
    if is_absent {
        look_past_us
    } else {
        real_look_up()
    }
}

/// # Safety
/// As for `dlsym`.
unsafe extern "C" fn look_past_us(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    let _untracked = Untracked::enter();
    let ours = loader::object_at(NAMES.as_ptr() as usize).map(|ours| ours.span);
    // SAFETY: the arguments are the program's. The guard above keeps these from being tail calls.
    unsafe {
        let found = real_look_up()(handle, name);
        match ours.is_some_and(|ours| ours.contains(&(found as usize))) {
            // This fails, and leaves the message for `dlerror`.
            true => real_look_up()(libc::RTLD_NEXT, name),
            false => found,
        }
    }
}
