//! The instructions and calling conventions of aarch64. All are in the first version, Armv8.0.

use std::arch::asm;
use std::sync::atomic::AtomicUsize;

/// Rises by a few in each nanosecond, and is the same on all cores. A later reading is greater.
///
/// The system's counter has any rate up to 1 GHz. It is shifted to between 2.1 and 4.3 GHz, so that
/// a number of ticks means about the same time on every processor. It may step only every 40 ns,
/// even where it counts in nanoseconds, and readers order the calls of different threads by it. So
/// this waits for the next step.
#[inline(always)]
pub fn counter() -> u64 {
    let (count, hertz): (u64, u64);
    // SAFETY: Linux lets programs read both registers. Without `isb`, a reading could be early by
    // any number of instructions.
    unsafe {
        asm!(
            "isb",
            "mrs {count}, cntvct_el0",
            "mrs {hertz}, cntfrq_el0",
            "2: isb",
            "mrs {next}, cntvct_el0",
            "cmp {next}, {count}",
            "b.eq 2b",
            count = out(reg) count,
            hertz = out(reg) hertz,
            next = out(reg) _,
            options(nostack),
        )
    };
    count << (hertz as u32).leading_zeros()
}

/// Keeps the [`counter`] from being read until the loads before this are done.
#[inline(always)]
pub fn finish_loads() {
    // SAFETY: the instruction only waits.
    unsafe { asm!("dsb ishld", options(nostack, preserves_flags)) };
}

/// Starts to bring a cache line in. It may be unmapped.
#[inline(always)]
pub fn prefetch_line(line: *const u8) {
    // SAFETY: the instruction never faults, and changes no value.
    unsafe {
        asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
    };
}

/// Loads 8 bytes, which need be neither aligned nor part of one value.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub unsafe fn load_word(address: u64) -> u64 {
    let word;
    // SAFETY: the caller's obligation.
    unsafe {
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address,
            options(nostack, readonly, preserves_flags, pure))
    };
    word
}

/// Replaces two words in one step, if they are as expected. That both acquires and releases.
///
/// # Safety
/// They must be aligned to 16 bytes.
#[inline(always)]
pub unsafe fn exchange_pair(pair: &[AtomicUsize; 2], old: [usize; 2], new: [usize; 2]) -> bool {
    let is_done: u32;
    // SAFETY: the pair is aligned. Neither the store nor `cbnz` changes the comparison's flags.
    unsafe {
        asm!(
            "2: ldaxp {first}, {second}, [{pair}]",
            "cmp {first}, {old_first}",
            "ccmp {second}, {old_second}, 0, eq",
            "b.ne 3f",
            "stlxp {status:w}, {new_first}, {new_second}, [{pair}]",
            "cbnz {status:w}, 2b",
            "3: cset {status:w}, eq",
            pair = in(reg) pair,
            old_first = in(reg) old[0],
            old_second = in(reg) old[1],
            new_first = in(reg) new[0],
            new_second = in(reg) new[1],
            first = out(reg) _,
            second = out(reg) _,
            status = out(reg) is_done,
            options(nostack),
        )
    };
    is_done != 0
}

/// Makes a system call, which is no cancellation point and leaves `errno` alone. A failure is
/// negative.
///
/// # Safety
/// Each pointer among the arguments must be valid for all that the call reads or writes through it.
#[inline(always)]
pub unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the arguments are valid for the call.
    // The kernel may clear the upper parts of scalable vector registers.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a as isize => result, in("x1") b,
            in("x2") c, in("x3") d, clobber_abi("C"), options(nostack))
    };
    result
}

/// The numbers that unwind tables have for the registers of [`frame`].
pub const FRAME_REGISTERS: [u16; 3] = [30, 31, 29];

/// The place in the calling function, and its stack and frame pointers.
#[inline(always)]
pub fn frame() -> [usize; 3] {
    let (place, stack, frame);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("mov {2}, x29", "mov {1}, sp", "adr {0}, .",
            out(reg) place, out(reg) stack, out(reg) frame, options(nomem, nostack, preserves_flags))
    };
    [place, stack, frame]
}

/// The address at an offset from the calling thread's pointer.
#[inline(always)]
pub fn from_thread_pointer(offset: isize) -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps the thread pointer there.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer.wrapping_add_signed(offset)
}

/// Where `cutape_local` lies from the calling thread's pointer, and whether that holds in all threads.
#[inline(always)]
pub fn local_offset() -> (isize, bool) {
    /// No program is loaded below this, and so no heap lies there.
    const LOWEST_HEAP: isize = 2 << 20;
    let (offset, argument): (isize, isize);
    // SAFETY: this is the ABI's sequence for a TLS descriptor, which is a function and its argument.
    unsafe {
        asm!(
            "adrp x0, :tlsdesc:cutape_local",
            "ldr x1, [x0, :tlsdesc_lo12:cutape_local]",
            "add x0, x0, :tlsdesc_lo12:cutape_local",
            "mov x20, x0",
            ".tlsdesccall cutape_local",
            "blr x1",
            "ldr x20, [x20, 8]",
            out("x0") offset,
            out("x20") argument,
            clobber_abi("C"),
        );
    }
    // Where the loader had room beside the program's own variables, the function only gives back
    // its argument. That is otherwise an address on the heap.
    (offset, offset == argument && offset < LOWEST_HEAP)
}

/// The body of a naked function that jumps to an offset from another.
macro_rules! jump {
    ($function:ident + $offset:expr) => {
        std::arch::naked_asm!("b {} + {}", sym $function, const $offset)
    };
}

pub(crate) use jump;
