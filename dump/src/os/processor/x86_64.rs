//! The instructions and calling conventions of x86-64.

use std::arch::asm;
use std::sync::atomic::AtomicUsize;

/// Rises by a few in each nanosecond, and is the same on all cores. A later reading is greater.
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Keeps the [`counter`] from being read until the loads before this are done.
#[inline(always)]
pub fn finish_loads() {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_mm_lfence() };
}

/// Starts to bring a cache line in. It may be unmapped.
#[inline(always)]
pub fn prefetch_line(line: *const u8) {
    // SAFETY: the instruction never faults, and changes no value.
    unsafe { asm!("prefetcht1 [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) };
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
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address,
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

/// The numbers that unwind tables have for the registers of [`frame`].
pub const FRAME_REGISTERS: [u16; 3] = [16, 7, 6];

/// The place in the calling function, and its stack and frame pointers.
#[inline(always)]
pub fn frame() -> [usize; 3] {
    let (place, stack, frame);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("mov {2}, rbp", "mov {1}, rsp", "lea {0}, [rip]",
            out(reg) place, out(reg) stack, out(reg) frame, options(nomem, nostack, preserves_flags))
    };
    [place, stack, frame]
}

/// The address at an offset from the calling thread's pointer.
#[inline(always)]
pub fn from_thread_pointer(mut offset: isize) -> usize {
    // SAFETY: the ABI keeps the thread pointer there.
    unsafe { asm!("add {}, fs:[0]", inout(reg) offset, options(nostack, readonly)) };
    offset as usize
}

/// Where `cutape_local` lies from the calling thread's pointer, and whether that holds in all threads.
#[inline(always)]
pub fn local_offset() -> (isize, bool) {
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
    (offset, offset == argument && offset < 0)
}

/// The body of a naked function that jumps to an offset from another.
macro_rules! jump {
    ($function:ident + $offset:expr) => {
        std::arch::naked_asm!("jmp {} + {}", sym $function, const $offset)
    };
}

pub(crate) use jump;
