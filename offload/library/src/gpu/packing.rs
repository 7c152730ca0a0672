//! Moves elements between the program's arrays, with their gaps, and dense buffers.

use crate::call::{Operand, Region, Triangle};
use crate::os::floats;
use crate::os::streaming::{self, copy};
use crate::os::thread_pool::ThreadPool;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// What one thread copies at a time.
const PIECE: usize = 128 << 10;

/// Larger copies go past the caches, which saves reading what is about to be overwritten.
const STREAMING: usize = 1 << 20;

/// Calls `each` with the address, the dense offset and the bytes of every run of those elements.
fn for_runs(
    pool: &mut ThreadPool,
    region: &Region,
    elements: Range<usize>,
    triangle: Option<Triangle>,
    each: impl Fn(usize, usize, usize) + Sync,
) {
    let size = region.element;
    let is_dense = region.rows == region.stride && triangle.is_none();
    let rows = region.rows * if is_dense { region.columns } else { 1 };
    let piece = PIECE / size;
    pool.share(elements.len().div_ceil(piece), &|index| {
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
        streaming::fence();
    });
}

/// Copies those elements, counted down the columns, to the start of a buffer.
///
/// # Safety
/// The region must be readable, and the buffer large enough.
pub unsafe fn pack(pool: &mut ThreadPool, region: &Region, elements: Range<usize>, buffer: usize) {
    let streams = elements.len() * region.element >= STREAMING;
    for_runs(pool, region, elements, None, |address, offset, bytes| {
        // SAFETY: the run lies in both.
        unsafe { copy(address, buffer + offset, bytes, streams) }
    });
}

/// Writes the region, or only one triangle of it, from a dense copy of the whole.
///
/// # Safety
/// That part of the region must be writable, and the buffer large enough.
pub unsafe fn unpack(
    pool: &mut ThreadPool,
    region: &Region,
    triangle: Option<Triangle>,
    buffer: usize,
) {
    let streams = region.bytes() >= STREAMING;
    let all = 0..region.elements();
    for_runs(pool, region, all, triangle, |address, offset, bytes| {
        // SAFETY: the run lies in both.
        unsafe { copy(buffer + offset, address, bytes, streams) }
    });
}

/// The floating-point flags that the written part of an operand shows.
///
/// # Safety
/// The buffer must hold a dense copy of the whole.
pub unsafe fn flags(
    pool: &mut ThreadPool,
    operand: &Operand,
    is_double: bool,
    buffer: usize,
) -> u32 {
    let (all, stride) = (AtomicU32::new(0), operand.region.rows);
    let dense = Region {
        stride,
        ..operand.region
    };
    for_runs(
        pool,
        &dense,
        0..dense.elements(),
        operand.triangle,
        |_, offset, bytes| {
            // SAFETY: the run lies in the buffer.
            let run = unsafe { std::slice::from_raw_parts((buffer + offset) as *const u8, bytes) };
            let flags = floats::flags_of(run, is_double);
            if flags & !all.load(Relaxed) != 0 {
                all.fetch_or(flags, Relaxed);
            }
        },
    );
    all.into_inner()
}

/// Flips the sign of each imaginary part in a dense buffer.
pub fn conjugate(buffer: &mut [u8], element: usize) {
    for number in buffer.chunks_exact_mut(element) {
        number[element - 1] ^= 0x80;
    }
}
