//! Instructions of x86-64 that the other layers need.

use crate::os::hot::HOT;
use std::arch::asm;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// Roughly a millisecond, on any processor. Only for deciding how often to do something.
pub const MILLISECOND: u64 = 3_000_000;

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    let counter = unsafe { core::arch::x86_64::_rdtsc() };
    counter.wrapping_add(HOT.tick_offset.load(Ordering::Relaxed))
}

/// Moves what [`ticks`] gives from now on. The sum wraps around.
pub fn shift_ticks(by: u64) {
    HOT.tick_offset.fetch_add(by, Ordering::Relaxed);
}

/// Reads the counter no sooner than the lock before it was taken.
pub fn ordered_ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_mm_lfence() };
    ticks()
}

/// Marks a branch as rare, so that its code is kept out of the cache lines of the usual one.
#[cold]
#[inline(always)]
pub fn rare() {}

/// Starts to bring so many cache lines in. They may be anywhere, and unmapped.
#[inline(always)]
pub fn prefetch<T>(start: *const T, lines: usize) {
    for line in (0..lines).map(|line| start.cast::<u8>().wrapping_add(LINE * line)) {
        // SAFETY: the instruction never faults, and changes no value.
        unsafe {
            asm!("prefetcht1 [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        };
    }
}

/// Reads a number of 1 to 8 bytes without a check, and without branching on its size.
///
/// # Safety
/// Those bytes must be readable.
#[inline(always)]
pub unsafe fn short_number(address: u64, size: u64) -> u64 {
    let before = (address % 8).min(8 - size);
    let word: u64;
    // SAFETY: the load stays within the aligned words that hold those bytes, so it cannot fault.
    // Rust itself may not read beside a value, hence the assembly.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address - before,
            options(nostack, readonly, preserves_flags, pure))
    };
    word << (8 * (8 - size - before)) >> (8 * (8 - size))
}

/// Replaces two words in one step, if they are as expected.
///
/// # Safety
/// They must be aligned to 16 bytes.
#[inline(always)]
pub unsafe fn exchange_pair(pair: &[AtomicUsize; 2], old: [usize; 2], new: [usize; 2]) -> bool {
    let is_done: usize;
    // SAFETY: the pair is aligned. The compiler keeps `rbx` for itself, so that is put back.
    unsafe {
        asm!("xchg rsi, rbx", "lock cmpxchg16b [rdi]", "mov rbx, rsi", "sete al",
            in("rdi") pair, inout("rsi") new[0] => _, in("rcx") new[1],
            inout("rax") old[0] => is_done, inout("rdx") old[1] => _, options(nostack))
    };
    is_done as u8 != 0
}

/// Makes a system call, which is no cancellation point and leaves `errno` alone. A failure is
/// negative. It is made in place, because each return after one is mispredicted.
///
/// # Safety
/// Each pointer among the arguments must be valid for all that the call reads or writes through it.
#[inline(always)]
pub unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the arguments are valid for the call.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack))
    };
    result
}
