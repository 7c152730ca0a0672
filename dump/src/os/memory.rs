//! The one place that reads and writes the program's memory.
//!
//! Direct access trusts a pointer as far as the driver is about to, or just did. Checked access
//! first asks the kernel whether each page can be read. It steps by the smallest size of a page.

use crate::os::{pages, processor::system_call, threads};
use std::sync::atomic::{AtomicBool, Ordering};
use trace_format::block::PAGE;
use trace_format::record;

/// The largest range that is checked and read.
pub const MAX_BYTES: u64 = 4 << 30;

/// A longer string is cut.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The longest path of a file.
pub const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

/// Whether a range could be memory at all: not in the null page, and in user space.
#[inline(always)]
pub fn plausible(address: u64, length: usize) -> bool {
    (address.wrapping_sub(PAGE as u64) | address) >> 56 == 0 && length as u64 <= MAX_BYTES
}

/// Copies without a check.
///
/// # Safety
/// The range must be readable, and not at address 0.
#[inline(always)]
pub unsafe fn copy(address: u64, into: &mut [u8]) {
    // SAFETY: the caller guarantees that the range is readable.
    record::copy(into, unsafe {
        std::slice::from_raw_parts(address as *const u8, into.len())
    });
}

/// Reads a number of up to 8 bytes without a check. An implausible address gives nothing.
///
/// # Safety
/// A plausible address must be readable.
#[inline(always)]
pub unsafe fn number(address: u64, size: u8) -> Option<u64> {
    // SAFETY: the address is plausible, so the caller guarantees that it is readable.
    plausible(address, 8).then(|| unsafe {
        match size {
            0 => 0,
            1 => (address as *const u8).read().into(),
            2 => (address as *const u16).read_unaligned().into(),
            4 => (address as *const u32).read_unaligned().into(),
            _ => (address as *const u64).read_unaligned(),
        }
    })
}

/// A view of a range, without a check. An implausible address gives nothing.
///
/// # Safety
/// A plausible range must be readable, and the view may be used only during the program's call.
#[inline(always)]
pub unsafe fn view<'a>(address: u64, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the range is plausible, so the caller guarantees that it is readable.
    plausible(address, 0).then(|| unsafe { std::slice::from_raw_parts(address as _, length) })
}

/// Whether a string is just this text, which holds no NUL.
///
/// # Safety
/// The string must be readable, up to its NUL.
#[inline(always)]
pub unsafe fn is_text(address: u64, text: &[u8]) -> bool {
    // SAFETY: neither read goes past the string's NUL, nor the first past the end of the text.
    unsafe {
        libc::strncmp(address as _, text.as_ptr().cast(), text.len()) == 0
            && (address as *const u8).add(text.len()).read() == 0
    }
}

/// Replaces an output.
///
/// # Safety
/// A plausible address must be one where the driver has just written a `T`.
pub unsafe fn replace<T>(address: u64, value: T) {
    if plausible(address, size_of::<T>()) {
        // SAFETY: the driver has just written a `T` there, so it is writable.
        unsafe { (address as *mut T).write_unaligned(value) }
    }
}

/// Asks the kernel whether the page that holds an address can be read, unless it will not say.
///
/// It reads the new mask before it looks at `how`, so with an invalid `how` this changes nothing.
/// Unlike other ways, it needs no descriptor and no right that the usual sandboxes withhold.
fn probe(address: u64) -> Option<bool> {
    /// An emulator may look at `how` first. Then even the null page seems readable.
    static TELLS_APART: AtomicBool = AtomicBool::new(false);
    let error = |address: u64| {
        let arguments = [!0, address as usize & !7, 0, 8];
        // SAFETY: the kernel checks the pointer, and refuses the request either way.
        -unsafe { system_call(libc::SYS_rt_sigprocmask, arguments) } as i32
    };
    if !TELLS_APART.load(Ordering::Relaxed) {
        (error(8) == libc::EFAULT).then_some(())?;
        TELLS_APART.store(true, Ordering::Relaxed);
    }
    match error(address) {
        libc::EINVAL => Some(true),
        libc::EFAULT => Some(false),
        _ => None,
    }
}

/// Whether the kernel maps in these pages as a read would. Older kernels always refuse.
fn can_populate(first: u64, length: usize) -> bool {
    let whole = pages::around(first as usize, length);
    let arguments = [
        whole.start,
        whole.len(),
        libc::MADV_POPULATE_READ as usize,
        0,
    ];
    // SAFETY: this changes no contents.
    unsafe { system_call(libc::SYS_madvise, arguments) == 0 }
}

/// Whether the kernel copies a byte for us.
#[cold]
fn can_copy(address: u64) -> bool {
    let (mut byte, saved) = (0u8, threads::errno().get());
    let [to, from] = [(&raw mut byte).cast(), address as _].map(|iov_base| libc::iovec {
        iov_base,
        iov_len: 1,
    });
    // SAFETY: the kernel checks the source, and the target is a local.
    let copied = unsafe { libc::process_vm_readv(threads::id() as i32, &to, 1, &from, 1, 0) };
    threads::errno().set(saved);
    copied == 1
}

/// Whether the kernel confirms that all of a range can be read. It leaves `errno` alone.
pub fn readable(address: u64, length: usize) -> bool {
    if !plausible(address, length) {
        return false;
    }
    let (first, end) = (address & !(PAGE as u64 - 1), address + length as u64);
    let is_readable = |at| probe(at).unwrap_or_else(|| can_populate(at, PAGE) || can_copy(at));
    (length > 16 * PAGE && can_populate(first, (end - first) as usize))
        || (first..end).step_by(PAGE).all(is_readable)
}

/// A checked view of a range.
///
/// # Safety
/// The view may be used only during the program's call, for which it keeps its arguments in place.
pub unsafe fn checked<'a>(address: u64, length: usize) -> Option<&'a [u8]> {
    // SAFETY: every page was found readable, and stays so during the call.
    readable(address, length)
        .then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length) })
}

/// A checked copy of a number.
pub fn checked_number(address: u64, size: u8) -> Option<u64> {
    // SAFETY: the number is read only if it can be.
    readable(address, size.into()).then(|| unsafe { number(address, size) })?
}

/// Whether so many of the program's bytes can be copied, recorded and shown in the log.
pub fn has_room_for_record(bytes: usize) -> bool {
    bytes < 16 * PAGE || pages::has_room(32 * bytes)
}

/// A checked copy of a string, up to its NUL, `limit` bytes or an unreadable page.
/// If there is no room for a long one, it gives nothing.
pub fn text(address: u64, limit: usize) -> Option<Vec<u8>> {
    let mut length = 0;
    while length < limit {
        let at = address + length as u64;
        let room = (PAGE - at as usize % PAGE).min(limit - length);
        if !readable(at, room) {
            (length > 0).then_some(())?;
            break;
        }
        // SAFETY: the rest of this page is readable. Nothing after the NUL is touched.
        let part = unsafe { libc::strnlen(at as _, room) };
        length += part;
        if part < room {
            break;
        }
    }
    // SAFETY: that much was found readable.
    has_room_for_record(length).then(|| unsafe { view(address, length) }.unwrap_or_default().into())
}

/// The program's memory, for finding where an image ends.
pub struct Checked;

impl cuda_image::Memory for Checked {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the view is copied at once.
        unsafe { checked(address, into.len()) }
            .map(|bytes| into.copy_from_slice(bytes))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plausible_addresses_lie_between_the_null_page_and_the_end_of_user_space() {
        let edges = [0, 4095, 4096, (1 << 56) - 1, 1 << 56, u64::MAX];
        let found = edges.map(|address| plausible(address, 0));
        assert_eq!(found, [false, false, true, true, false, false]);
    }
}
