//! Gets pages for our own use from the kernel or, once the program has taken all, from a reserve.
//!
//! Rust aborts when an allocation fails. So work begins only if [`has_room`] says so, and the
//! reserve sees it through. Nothing here takes a lock, so a signal handler or forked child may use it.

use crate::os::threads::errno;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// A bank of the reserve has a unit for each bit of a word.
const UNITS: usize = u64::BITS as usize;
/// The size of a unit, in each bank.
const UNIT_BYTES: [usize; 3] = [64 << 10, 64 << 10, 256 << 10];
const RESERVE_BYTES: usize = UNITS * (UNIT_BYTES[0] + UNIT_BYTES[1] + UNIT_BYTES[2]);
/// With more of the reserve taken, the rest is left to work that is under way.
const LOW_WATER: usize = RESERVE_BYTES / 4;
/// The most that new work may expect from the reserve.
const SMALL_WORK: usize = 1 << 20;
/// What the kernel must have beyond a work's own needs.
const MARGIN: usize = 8 << 20;

#[repr(align(4096))]
struct Reserve(#[expect(dead_code, reason = "only its address is used")] [u8; RESERVE_BYTES]);

/// Part of the library, so it is there from the first call. Untouched, it takes only addresses.
static mut RESERVE: Reserve = Reserve([0; RESERVE_BYTES]);
static TAKEN_UNITS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static TAKEN_BYTES: AtomicUsize = AtomicUsize::new(0);
static PROMISED_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Bank {
    start: *mut u8,
    unit: usize,
    taken: &'static AtomicU64,
}

fn banks() -> impl Iterator<Item = Bank> {
    let first = (&raw mut RESERVE).cast::<u8>();
    (UNIT_BYTES.into_iter().zip(&TAKEN_UNITS)).scan(first, |next, (unit, taken)| {
        let start = std::mem::replace(next, next.wrapping_add(UNITS * unit));
        Some(Bank { start, unit, taken })
    })
}

impl Bank {
    /// A bit for each unit that so many bytes need, unless the bank is too small.
    fn bits(&self, bytes: usize) -> Option<u64> {
        u64::MAX.checked_shr(UNITS.checked_sub(bytes.div_ceil(self.unit))? as u32)
    }

    fn take(&self, bytes: usize) -> Option<*mut u8> {
        let (bits, mut first) = (self.bits(bytes)?, 0);
        let claim = |taken: u64| {
            first = (0..=bits.leading_zeros()).find(|first| taken & bits << first == 0)?;
            Some(taken | bits << first)
        };
        (self.taken)
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, claim)
            .ok()?;
        TAKEN_BYTES.fetch_add(bytes.next_multiple_of(self.unit), Ordering::Relaxed);
        Some(self.start.wrapping_add(first as usize * self.unit))
    }

    /// Gives nothing for pages that are not this bank's.
    fn give_back(&self, start: *mut u8, bytes: usize) -> Option<()> {
        let first = (start as usize).checked_sub(self.start as usize)? / self.unit;
        let bits = self.bits(bytes).filter(|_| first < UNITS)?;
        TAKEN_BYTES.fetch_sub(bytes.next_multiple_of(self.unit), Ordering::Relaxed);
        self.taken.fetch_and(!(bits << first), Ordering::Release);
        Some(())
    }
}

/// The bytes of one of the kernel's pages: 4 KiB, or on Arm also 16 or 64.
pub fn size() -> usize {
    // SAFETY: it takes no pointer, and only reads a variable of the loader's.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The addresses of all pages that hold a part of a range.
pub fn around(start: usize, bytes: usize) -> Range<usize> {
    let size = size();
    start - start % size..(start + bytes).next_multiple_of(size)
}

pub fn is_of_reserve(start: *mut u8) -> bool {
    (start as usize).wrapping_sub(&raw const RESERVE as usize) < RESERVE_BYTES
}

/// The pages that a request to the kernel gave. `errno` stays as it was.
fn granted(request: impl FnOnce() -> *mut libc::c_void) -> Option<*mut u8> {
    let saved = errno().get();
    let start = request();
    errno().set(saved);
    (start != libc::MAP_FAILED).then_some(start.cast())
}

/// Zeroed pages from the kernel.
pub fn map(bytes: usize, flags: i32) -> Option<*mut u8> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping, at an address that the kernel chooses.
    granted(|| unsafe { libc::mmap(null_mut(), bytes, access, flags, -1, 0) })
}

/// Pages of the reserve. They are not zeroed.
pub fn from_reserve(bytes: usize) -> Option<*mut u8> {
    banks().find_map(|bank| bank.take(bytes))
}

/// The same for a user that can do without. It leaves most banks to those that cannot.
pub fn spare(bytes: usize) -> Option<*mut u8> {
    banks().last()?.take(bytes)
}

/// Changes the size of pages without copying them, if that is possible.
///
/// # Safety
/// As for [`give_back`], if it succeeds.
pub unsafe fn resize(start: *mut u8, bytes: usize, wished: usize) -> Option<*mut u8> {
    // SAFETY: the mapping is the caller's, who goes on with the new address.
    let remap = || unsafe { libc::mremap(start.cast(), bytes, wished, libc::MREMAP_MAYMOVE) };
    (!is_of_reserve(start)).then(|| granted(remap))?
}

/// # Safety
/// The pages must come from this module with this size, and are not used again.
pub unsafe fn give_back(start: *mut u8, bytes: usize) {
    if !banks().any(|bank| bank.give_back(start, bytes).is_some()) {
        // SAFETY: the mapping is the caller's.
        unsafe { libc::munmap(start.cast(), bytes) };
    }
}

/// Whether work may begin that allocates about so many bytes. With 0, that is recording a call.
#[inline]
pub fn has_room(bytes: usize) -> bool {
    (bytes <= SMALL_WORK && TAKEN_BYTES.load(Ordering::Relaxed) <= LOW_WATER)
        || kernel_has(bytes.saturating_add(MARGIN))
}

/// Whether `malloc` can get more. The driver may crash in a call of ours if it cannot.
pub fn is_plenty_left() -> bool {
    kernel_has(MARGIN)
}

/// Room for work that many threads may begin at once, before any of them has allocated.
pub struct Promise(usize);

impl Promise {
    pub fn of(bytes: usize) -> Option<Self> {
        let all = PROMISED_BYTES.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let fits = all + TAKEN_BYTES.load(Ordering::Relaxed) <= LOW_WATER;
        Some(Self(bytes)).filter(|_| fits || kernel_has(all + MARGIN))
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        PROMISED_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

#[cold]
fn kernel_has(bytes: usize) -> bool {
    // SAFETY: the pages were just mapped.
    let unmap = |start| unsafe { give_back(start, bytes) };
    map(bytes, libc::MAP_NORESERVE).map(unmap).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bank_joins_what_is_given_back_and_refuses_what_does_not_fit() {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        let bank = Bank {
            start: std::ptr::without_provenance_mut(1000),
            unit: 10,
            taken: &TAKEN,
        };
        let taken = [1, 11, 610].map(|bytes| bank.take(bytes).unwrap());
        assert_eq!(taken.map(|start| start as usize), [1000, 1010, 1030]);
        assert_eq!(bank.take(1), None);
        assert_eq!(bank.give_back(taken[2].wrapping_add(610), 1), None);
        bank.give_back(taken[0], 1).unwrap();
        assert_eq!(bank.take(30), None);
        bank.give_back(taken[1], 11).unwrap();
        bank.give_back(taken[2], 610).unwrap();
        assert_eq!([bank.take(641), bank.take(640)], [None, Some(taken[0])]);
    }
}
