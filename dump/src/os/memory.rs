//! The one place that reads and writes the program's memory.
//!
//! Direct access trusts a pointer as far as the driver is about to, or just did. Checked access
//! first asks the kernel whether each page can be read.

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

/// Whether the page that holds an address can be read.
///
/// The kernel reads the new mask before it looks at `how`, so with an invalid `how` this changes
/// nothing. Unlike other ways, it needs no descriptor and no right that a sandbox withholds.
fn page_is_readable(address: u64) -> bool {
    // SAFETY: the kernel checks the pointer, and refuses the request either way.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, !0, address & !7, 0usize, 8usize) };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

/// Whether all of a range can be read.
pub fn readable(address: u64, length: usize) -> bool {
    if !plausible(address, length) {
        return false;
    }
    let (first, end) = (address & !(PAGE as u64 - 1), address + length as u64);
    // SAFETY: this only maps in pages that a read would. Older kernels refuse it.
    let at_once = || unsafe {
        libc::madvise(first as _, (end - first) as usize, libc::MADV_POPULATE_READ) == 0
    };
    (length > 16 * PAGE && at_once()) || (first..end).step_by(PAGE).all(page_is_readable)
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

/// A checked copy of a string, up to its NUL, `limit` bytes or an unreadable page.
pub fn text(address: u64, limit: usize) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < limit {
        let at = address + text.len() as u64;
        let room = (PAGE - at as usize % PAGE).min(limit - text.len());
        if !readable(at, room) {
            return (!text.is_empty()).then_some(text);
        }
        // SAFETY: the rest of this page is readable. Nothing after the NUL is touched.
        let part =
            unsafe { std::slice::from_raw_parts(at as *const u8, libc::strnlen(at as _, room)) };
        text.extend_from_slice(part);
        if part.len() < room {
            break;
        }
    }
    Some(text)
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
