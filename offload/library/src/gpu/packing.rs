//! Moves elements between the program's arrays, with their gaps, and dense buffers.

use super::crew::Crew;
use crate::call::{Region, Triangle};
use std::arch::asm;
use std::arch::x86_64::_mm_sfence;
use std::ops::Range;

/// What one thread copies at a time.
const PIECE: usize = 128 << 10;

/// Larger copies go past the caches, which saves reading what is about to be overwritten.
const STREAMING: usize = 1 << 20;

/// The processor's own prefetching stops at the end of each page.
const AHEAD: usize = 4096;

unsafe fn copy(from: usize, to: usize, bytes: usize, streams: bool) {
    let plain = |range: Range<usize>| {
        let (from, to) = (
            (from + range.start) as *const u8,
            (to + range.start) as *mut u8,
        );
        // SAFETY: it is a part of what the caller vouched for.
        unsafe { std::ptr::copy_nonoverlapping(from, to, range.len()) }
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

/// Calls `each` with the address, the dense offset and the bytes of every run of those elements.
fn for_runs(
    crew: &mut Crew,
    region: &Region,
    elements: Range<usize>,
    triangle: Option<Triangle>,
    each: impl Fn(usize, usize, usize) + Sync,
) {
    let size = region.element;
    let is_dense = region.rows == region.stride && triangle.is_none();
    let rows = if is_dense {
        region.elements()
    } else {
        region.rows
    };
    let piece = PIECE / size;
    crew.share(elements.len().div_ceil(piece), &|index| {
        let start = elements.start + index * piece;
        let end = elements.end.min(start + piece);
        for column in start / rows..end.div_ceil(rows) {
            let top = column * rows;
            let (first, last) = match triangle {
                None => (0, rows),
                Some(Triangle::Upper) => (0, column + 1),
                Some(Triangle::Lower) => (column, rows),
            };
            let (from, to) = (start.max(top + first), end.min(top + last));
            if from < to {
                let address = region.address + (column * region.stride + from - top) * size;
                each(address, (from - elements.start) * size, (to - from) * size);
            }
        }
        // SAFETY: it only orders the streaming stores before the piece counts as done.
        unsafe { _mm_sfence() };
    });
}

/// Copies those elements, counted down the columns, to the start of a buffer.
///
/// # Safety
/// The region must be readable, and the buffer large enough.
pub unsafe fn pack(crew: &mut Crew, region: &Region, elements: Range<usize>, buffer: usize) {
    let streams = elements.len() * region.element >= STREAMING;
    for_runs(crew, region, elements, None, |address, offset, bytes| {
        // SAFETY: the run lies in both.
        unsafe { copy(address, buffer + offset, bytes, streams) }
    });
}

/// Writes the region, or only one triangle of it, from a dense copy of the whole.
///
/// # Safety
/// That part of the region must be writable, and the buffer large enough.
pub unsafe fn unpack(crew: &mut Crew, region: &Region, triangle: Option<Triangle>, buffer: usize) {
    let streams = region.bytes() >= STREAMING;
    for_runs(
        crew,
        region,
        0..region.elements(),
        triangle,
        |address, offset, bytes| {
            // SAFETY: the run lies in both.
            unsafe { copy(buffer + offset, address, bytes, streams) }
        },
    );
}

/// Flips the sign of each imaginary part in a dense buffer.
pub fn conjugate(buffer: &mut [u8], element: usize) {
    for number in buffer.chunks_exact_mut(element) {
        number[element - 1] ^= 0x80;
    }
}
