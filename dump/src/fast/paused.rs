//! The path of a call that is skipped, in a pause or under `--lean`.

use crate::os::{cpu::rare, pause};
use crate::record::call::{call_real, forward};
use crate::record::open_call::OpenCall;
use cuda_api::{FUNCTIONS, Status};

/// Makes a call, and records it only if it fails. `attach` gives the thread its state, and
/// `sizes` are a query's, as [`OpenCall`] takes them.
///
/// # Safety
/// `words` must be the program's arguments for the function `id`.
#[inline(always)]
pub unsafe fn skip(
    attach: impl FnOnce(),
    id: u16,
    words: impl AsRef<[u64]>,
    sizes: &[u8],
    invoke: impl Fn(usize) -> u32,
) -> u32 {
    let status = call_real(id, invoke);
    if status != 0 {
        rare();
        // SAFETY: the obligation is the same.
        unsafe { record_failure(attach, id, { words }.as_ref(), sizes, status) };
    }
    status
}

/// Records a call that has already returned, so that a fault shows. A pause drops routine errors.
///
/// # Safety
/// As for [`skip`].
#[cold]
#[inline(never)]
unsafe fn record_failure(attach: impl FnOnce(), id: u16, words: &[u64], sizes: &[u8], status: u32) {
    if !(pause::is_paused() && trace_model::is_routine(&FUNCTIONS[usize::from(id)], Status(status)))
    {
        attach();
        // SAFETY: the obligation is the same.
        unsafe { record_late(id, words, sizes, status) };
    }
}

/// # Safety
/// As for [`skip`], and the thread must have its state.
#[cold]
#[inline(never)]
pub unsafe fn record_late(id: u16, words: &[u64], sizes: &[u8], status: u32) {
    let mut open = OpenCall::new(id, words, sizes);
    open.is_late = true;
    // SAFETY: the call has not yet returned to the program, so its pointers are still valid.
    unsafe { forward(&mut open, &|_| status) };
}
