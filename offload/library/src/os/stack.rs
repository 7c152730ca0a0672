//! Tells whether this thread's stack can bear the driver and cuBLAS, which overflow one of 64 KiB.

use std::cell::Cell;

/// Twice the smallest stack that they were seen to start on.
const NEEDED: usize = 256 << 10;

thread_local!(static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) });

/// The stack's lowest address and its size.
fn bounds() -> Option<(usize, usize)> {
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the pointers are to locals, and the attributes are used only once they are filled in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(&attributes, &mut lowest, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
    }
    Some((lowest as usize, size))
}

/// A coroutine's stack lies elsewhere, and may be of any size, so it has none.
pub fn has_room() -> bool {
    // Without /proc, only the main thread's is unknown, and that one grows.
    let (lowest, size) = BOUNDS.get().or_else(bounds).unwrap_or((0, usize::MAX));
    BOUNDS.set(Some((lowest, size)));
    let here = &raw const lowest as usize;
    (NEEDED..size).contains(&here.wrapping_sub(lowest))
}
