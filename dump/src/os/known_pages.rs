//! Spares a thread the system call that checks a page, for the few that its arguments lie in.

use crate::os::memory;
use trace_format::block::PAGE;

const SLOTS: usize = 32;
/// How far above our frames those of the callers are taken to reach.
const CALLERS_BYTES: u64 = 64 << 10;

/// The numbers of pages that were readable when they were last checked.
pub struct KnownPages([u64; SLOTS]);

impl Default for KnownPages {
    fn default() -> Self {
        Self([u64::MAX; SLOTS])
    }
}

impl KnownPages {
    /// Whether a range is readable, or was so lately. It leaves `errno` alone.
    #[inline(always)]
    pub fn were_readable(&mut self, address: u64, length: usize) -> bool {
        let page = address / PAGE as u64;
        (self.0[page as usize % SLOTS] == page && address as usize % PAGE + length <= PAGE)
            || self.check(address, length)
    }

    /// Whether a range is readable. Only the callers' frames are sure to have stayed so.
    pub fn are_readable(&mut self, address: u64, length: usize) -> bool {
        match address.wrapping_sub(psm::stack_pointer() as u64) < CALLERS_BYTES {
            true => self.were_readable(address, length),
            false => memory::readable(address, length),
        }
    }

    #[cold]
    #[inline(never)]
    fn check(&mut self, address: u64, length: usize) -> bool {
        let end = || (address + length as u64).div_ceil(PAGE as u64);
        memory::plausible(address, length)
            && (address / PAGE as u64..end()).all(|page| {
                let known = &mut self.0[page as usize % SLOTS];
                if *known != page && memory::readable(page * PAGE as u64, 1) {
                    *known = page;
                }
                *known == page
            })
    }
}
