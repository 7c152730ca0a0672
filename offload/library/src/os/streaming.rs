//! Copies memory, if asked with stores that go past the caches.

use std::arch::asm;
use std::ops::Range;

/// The processor's own prefetching stops at the end of each page.
const AHEAD: usize = 4096;

/// # Safety
/// `bytes` must be readable at `from` and writable at `to`, and the two must not overlap.
pub unsafe fn copy(from: usize, to: usize, bytes: usize, streams: bool) {
    let plain = |range: Range<usize>| {
        let (from, to) = (from + range.start, to + range.start);
        // SAFETY: the range lies within `bytes`.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, range.len()) }
    };
    if !streams || bytes < 512 {
        return plain(0..bytes);
    }
    let head = to.wrapping_neg() % 64;
    let tail = bytes - (bytes - head) % 64;
    plain(0..head);
    // SAFETY: as above. The destination is aligned, there is at least one line, and a prefetch never faults.
    unsafe {
        asm!(
            "2:",
            "prefetcht1 [{from} + {ahead}]",
            "movups xmm0, [{from}]",
            "movups xmm1, [{from} + 16]",
            "movups xmm2, [{from} + 32]",
            "movups xmm3, [{from} + 48]",
            "movntps [{to}], xmm0",
            "movntps [{to} + 16], xmm1",
            "movntps [{to} + 32], xmm2",
            "movntps [{to} + 48], xmm3",
            "add {from}, 64",
            "add {to}, 64",
            "sub {left}, 64",
            "jnz 2b",
            from = inout(reg) from + head => _,
            to = inout(reg) to + head => _,
            left = inout(reg) tail - head => _,
            ahead = const AHEAD,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
        );
    }
    plain(tail..bytes);
}

/// Orders this thread's streaming stores before its later ones.
pub fn fence() {
    // SAFETY: every x86-64 processor has it.
    unsafe { std::arch::x86_64::_mm_sfence() };
}
