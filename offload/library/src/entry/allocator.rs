//! Stands in for `malloc` and its kin. Unless objects are tracked, each is one jump to the real one.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each hook has the obligations of the C function that it stands in for, and passes them on"
)]

use crate::objects::managed::Block;
use crate::objects::registry::{self, Object};
use crate::objects::tracking::{note, number};
use crate::os::process::{self, SavedFlags};
use crate::os::{loader, untracked::Untracked};
use blas_shared::objects::EventKind;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// Each takes up to three arguments, and as the fourth the address that it was called from.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;

/// The driver must not be called from within itself, nor the loader's own memory vanish in a fork.
/// A BLAS allocates only for calls on the CPU, which would shift the numbers that an oracle goes by.
const NOT_THE_PROGRAM: [&str; 10] = [
    "libcuda.",
    "libnvidia-",
    "libcublas",
    "libcudart",
    "ld-linux",
    "libopenblas",
    "libscipy_openblas",
    "libblas.",
    "libblas64.",
    "libblis",
];

/// CPython makes this `calloc` for each stretch of addresses that its arenas reach. The driver's
/// reservations move those, so it too would shift the numbers.
const PYTHON_ARENA_MAP: [usize; 2] = [1, 128 << 10];

static LARGE: AtomicUsize = AtomicUsize::new(usize::MAX);

macro_rules! allocators {
    ($($index:literal $constant:ident $name:ident => $hook:ident),* $(,)?) => {
        const NAMES: &[&str] = &[$(concat!(stringify!($name), "\0")),*];
        static TARGETS: [AtomicPtr<()>; NAMES.len()] = [$(AtomicPtr::new($hook as Function as *mut ())),*];
        $(
            const $constant: usize = $index;

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!("mov rcx, [rsp]", "jmp [rip + {} + {}]", sym TARGETS, const 8 * $index)
            }
        )*
    };
}

allocators![
    0 MALLOC malloc => on_malloc,
    1 FREE free => on_free,
    2 CALLOC calloc => on_calloc,
    3 REALLOC realloc => on_realloc,
    4 POSIX_MEMALIGN posix_memalign => on_posix_memalign,
    5 ALIGNED_ALLOC aligned_alloc => on_aligned_alloc,
    6 MEMALIGN memalign => on_memalign,
    7 VALLOC valloc => on_valloc,
    8 USABLE_SIZE malloc_usable_size => on_usable_size,
];

static REAL: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

/// The first allocation comes before the first thread, so nothing races with this.
#[cold]
fn find_all() {
    static IS_FINDING: AtomicBool = AtomicBool::new(false);
    if IS_FINDING.swap(true, Relaxed) {
        return;
    }
    for (name, real) in NAMES.iter().zip(&REAL) {
        // SAFETY: the name ends with a NUL.
        let function = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) };
        real.store(function as usize, Relaxed);
    }
}

/// # Safety
/// The arguments must be valid for that C function: a block to free or resize must be live.
#[inline]
unsafe fn real(which: usize, a: usize, b: usize, c: usize) -> usize {
    if REAL[which].load(Relaxed) == 0 {
        find_all();
    }
    match REAL[which].load(Relaxed) {
        // An older `dlsym` calls `calloc`, and does without.
        0 => 0,
        function => std::mem::transmute::<usize, Function>(function)(a, b, c, 0),
    }
}

/// Takes the smallest size to track, if any is.
pub fn start(large: Option<usize>) {
    find_all();
    match large {
        Some(large) => LARGE.store(large, Relaxed),
        None => (TARGETS.iter().zip(&REAL))
            .for_each(|(target, real)| target.store(real.load(Relaxed) as *mut (), Relaxed)),
    }
}

#[inline]
fn is_tracked(size: usize, caller: usize) -> bool {
    (LARGE.load(Relaxed)..isize::MAX as usize).contains(&size) && is_from_program(caller)
}

#[cold]
fn is_from_program(caller: usize) -> bool {
    if Untracked::is_entered() || !process::may_use_gpu() {
        return false;
    }
    let _untracked = Untracked::enter();
    !loader::object_at(caller).is_some_and(|object| {
        let name = (object.path.file_name().unwrap_or_default()).to_string_lossy();
        NOT_THE_PROGRAM.iter().any(|start| name.starts_with(start))
    })
}

fn register(which: usize, address: usize, nth: u64, size: usize, block: Option<Block>) {
    if address != 0 {
        let (_flags, _untracked) = (SavedFlags::save(), Untracked::enter());
        let object = Object {
            nth,
            size,
            block,
            users: Default::default(),
        };
        let name = NAMES[which].trim_end_matches('\0');
        note(EventKind::Allocated, name, address, &object);
        registry::insert(address, object);
    }
}

fn place(is_picked: bool, size: usize, alignment: usize) -> Option<Block> {
    let (_flags, _untracked) = (SavedFlags::save(), Untracked::enter());
    (is_picked && alignment.is_power_of_two()).then(|| Block::new(size, alignment))?
}

/// Makes a large object, in managed memory or else by `plain`.
fn make(which: usize, size: usize, alignment: usize, plain: impl FnOnce() -> usize) -> usize {
    let (nth, is_picked) = number();
    let block = place(is_picked, size, alignment);
    if let Some(block) = block.filter(|_| which == CALLOC) {
        // SAFETY: the block is ours, and at least that large.
        unsafe { (block.address as *mut u8).write_bytes(0, size) };
    }
    let _untracked = Untracked::enter();
    let address = block.map_or_else(plain, |block| block.address);
    register(which, address, nth, size, block);
    address
}

fn allocate(which: usize, [a, b]: [usize; 2], size: usize, align: usize, caller: usize) -> usize {
    // SAFETY: these allocators take only sizes.
    let plain = || unsafe { real(which, a, b, 0) };
    match is_tracked(size, caller) {
        true => make(which, size, align, plain),
        false => plain(),
    }
}

extern "C" fn on_malloc(size: usize, _: usize, _: usize, caller: usize) -> usize {
    allocate(MALLOC, [size, 0], size, 1, caller)
}

unsafe extern "C" fn on_calloc(count: usize, each: usize, _: usize, caller: usize) -> usize {
    if [count, each] == PYTHON_ARENA_MAP {
        return real(CALLOC, count, each, 0);
    }
    allocate(CALLOC, [count, each], count.saturating_mul(each), 1, caller)
}

extern "C" fn on_aligned_alloc(alignment: usize, size: usize, _: usize, caller: usize) -> usize {
    allocate(ALIGNED_ALLOC, [alignment, size], size, alignment, caller)
}

extern "C" fn on_memalign(alignment: usize, size: usize, _: usize, caller: usize) -> usize {
    allocate(MEMALIGN, [alignment, size], size, alignment, caller)
}

extern "C" fn on_valloc(size: usize, _: usize, _: usize, caller: usize) -> usize {
    allocate(VALLOC, [size, 0], size, 1, caller)
}

/// # Safety
/// `out` must be the address of a writable pointer.
unsafe extern "C" fn on_posix_memalign(
    out: usize,
    alignment: usize,
    size: usize,
    caller: usize,
) -> usize {
    if alignment < size_of::<usize>() || !is_tracked(size, caller) {
        return real(POSIX_MEMALIGN, out, alignment, size);
    }
    let mut status = 0;
    let address = make(POSIX_MEMALIGN, size, alignment, || {
        let mut address = 0usize;
        status = real(POSIX_MEMALIGN, &raw mut address as usize, alignment, size);
        address
    });
    if address != 0 {
        // SAFETY: the program passed the place for the result.
        unsafe { *(out as *mut usize) = address };
    }
    status
}

/// # Safety
/// The program must have freed the object.
unsafe fn release(address: usize, object: &Object) {
    let (_flags, _untracked) = (SavedFlags::save(), Untracked::enter());
    note(EventKind::Freed, "free", address, object);
    object.block.into_iter().for_each(|block| block.release());
}

/// # Safety
/// Here and in the next two, the address must be null or a live allocation.
unsafe extern "C" fn on_free(address: usize, _: usize, _: usize, _: usize) -> usize {
    match registry::remove(address).inspect(|object| release(address, object)) {
        Some(Object { block: Some(_), .. }) => 0,
        _ => real(FREE, address, 0, 0),
    }
}

unsafe extern "C" fn on_usable_size(address: usize, _: usize, _: usize, _: usize) -> usize {
    match registry::get(address).and_then(|object| object.block) {
        Some(block) => block.capacity,
        None => real(USABLE_SIZE, address, 0, 0),
    }
}

unsafe extern "C" fn on_realloc(from: usize, size: usize, _: usize, caller: usize) -> usize {
    let numbered = is_tracked(size, caller).then(number);
    let Some(mut old) = registry::remove(from).map(Some).or(numbered.map(|_| None)) else {
        return real(REALLOC, from, size, 0);
    };
    let (old_block, is_picked) = (old.and_then(|it| it.block), numbered.is_some_and(|it| it.1));
    let kept = old_block.filter(|it| is_picked && (it.capacity / 2..=it.capacity).contains(&size));
    // An array that grows by little steps must not be copied at each.
    let grows = old_block.is_some_and(|it| it.capacity < size);
    let spare = if grows { size / 4 } else { 0 };
    let block = kept.or_else(|| place(is_picked, size.saturating_add(spare), 1));
    let to = match (old_block, block) {
        (None, None) => {
            let _untracked = Untracked::enter();
            real(REALLOC, from, size, 0)
        }
        _ if kept.is_some() => from,
        _ if size == 0 => 0,
        _ => {
            let to = block.map_or_else(|| real(MALLOC, size, 0, 0), |block| block.address);
            if to != 0 && from != 0 {
                let had = old_block.map_or_else(|| real(USABLE_SIZE, from, 0, 0), |it| it.capacity);
                // SAFETY: they are two allocations of at least that size.
                unsafe {
                    (to as *mut u8).copy_from_nonoverlapping(from as *const u8, had.min(size))
                };
                if old_block.is_none() {
                    real(FREE, from, 0, 0);
                }
            }
            to
        }
    };
    match &mut old {
        Some(old) if to == 0 && size > 0 => registry::insert(from, *old),
        Some(old) => {
            old.block = old.block.filter(|_| kept.is_none());
            release(from, old);
        }
        None => {}
    }
    if let Some((nth, _)) = numbered {
        register(REALLOC, to, nth, size, block);
    }
    to
}
