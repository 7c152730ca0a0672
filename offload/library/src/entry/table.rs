//! The table of exported names, and the function that each one stands for.

use super::frame::Frame;
use crate::call::decode;
use crate::cost::Threshold;
use crate::host_blas::Binding;
use crate::os::{list::List, loader, process::SavedFlags, untracked::Untracked};
use crate::settings::{Force, SETTINGS};
use blas_shared::naming::NAMINGS;
use blas_shared::routines::{Argument, Routine};
use std::ffi::{c_int, c_void};

include!(concat!(env!("OUT_DIR"), "/entries.rs"));

/// Where the calls from one library go.
pub struct Route {
    pub binding: Binding,
    pub threshold: Threshold,
}

/// One exported name.
pub struct Entry {
    pub routine: Routine,
    naming: u8,
    pub is_cblas: bool,
    /// Where in the frame the call's dimensions are, and how many there are.
    factors: [u16; 3],
    rank: u8,
    /// Whether the third is a side, which picks one of the other two.
    has_side: bool,
    pub words: u8,
    routes: List<Route>,
}

impl Entry {
    #[inline]
    pub fn route(&self, caller: usize) -> Option<&'static Route> {
        (self.routes).find(|route| route.binding.callers.contains(&caller))
    }

    #[cold]
    pub fn add_route(&self, caller: usize) -> &'static Route {
        let (_flags, _untracked) = (SavedFlags::save(), Untracked::enter());
        let binding = Binding::find(self.routine, &NAMINGS[usize::from(self.naming)], caller);
        let admits_all =
            binding.is_substitute || SETTINGS.force == Some(Force::Gpu) || SETTINGS.track.is_some();
        let threshold = Threshold::new(self.routine, admits_all);
        self.routes.push(Route { binding, threshold })
    }

    /// About how much work the call is. Low halves will do, whatever the width of the integers.
    ///
    /// # Safety
    /// The frame must be of a call to this entry, and arguments passed by reference must be readable.
    #[inline(always)]
    pub unsafe fn size(&self, frame: &Frame) -> u64 {
        // SAFETY: the offsets come from the table of routines, so the caller passed those words.
        let word = |nth: usize| unsafe { *frame.word_at(self.factors[nth].into()) };
        let number = |nth| match self.is_cblas {
            true => u64::from(word(nth) as u32),
            // SAFETY: Fortran passes the address of each integer.
            false => u64::from(unsafe { (word(nth) as *const u32).read_unaligned() }),
        };
        if self.rank < 3 {
            return match self.rank {
                0 => 0,
                1 => number(0),
                _ => number(0) * number(1),
            };
        }
        let (m, n) = (number(0), number(1));
        // SAFETY: it is used only if that word is the side.
        let is_left =
            || unsafe { decode::option(Argument::Side, word(2), self.is_cblas) } == Some(0);
        let third = match self.has_side {
            false => number(2),
            true if is_left() => m,
            true => n,
        };
        (m * n).saturating_mul(third)
    }
}

/// Forgets all routes: another library may come to lie where a caller or a function was.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the program has the same obligations as towards the real `dlclose`.
    let status = unsafe { loader::close(handle) };
    ENTRIES.iter().for_each(|entry| entry.routes.clear());
    status
}
