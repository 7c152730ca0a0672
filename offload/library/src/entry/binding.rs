//! Finds the function that a caller would have reached without us.
//!
//! The loader looks in the libraries that everyone sees, and then in the caller's own dependencies.
//! So two Python modules may mean two functions by one name, and the answer is kept for each caller.

use super::{COUNT, ENTRIES, Entry, Frame, Library};
use crate::loader::{self, Scope};
use crate::offload::Own;
use crate::process::{self, Kept};
use crate::settings::{Force, SETTINGS};
use crate::{call, objects};
use blas_shared::naming::{NAMINGS, Naming, Place};
use blas_shared::routines::Argument;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

/// Products up to 128³ never pay for the trip, unless the program's BLAS proves to be slow.
const MATRIX_FLOOR: u64 = 128 * 128 * 128 + 1;
const LOWEST_MATRIX_FLOOR: u64 = 64 * 64 * 64;
const VECTOR_FLOOR: u64 = 1 << 16;

/// A call that takes the CPU less than the first is never worth a look; one above the second is.
const QUICK_NS: u64 = 40_000;
const SLOW_NS: u64 = 300_000;

/// For each entry, a list that only grows until a library is closed.
static BINDINGS: [AtomicPtr<Binding>; COUNT] = [const { AtomicPtr::new(null_mut()) }; COUNT];

pub struct Binding {
    callers: Range<usize>,
    next: *const Binding,
    pub function: usize,
    /// Calls of a smaller size go straight to the function.
    pub floor: AtomicU64,
    floor_moves: bool,
    pub entry: &'static Entry,
    pub library: &'static Library,
    /// The function's own naming, which differs from the entry's if it is borrowed.
    pub naming: &'static Naming,
    /// The program has no function of this name, and found ours by asking `dlsym`.
    pub is_borrowed: bool,
    pub own: OnceLock<Option<Own>>,
}

#[inline]
pub fn known(number: usize, caller: usize) -> Option<&'static Binding> {
    let mut next = BINDINGS[number].load(Acquire).cast_const();
    loop {
        // SAFETY: bindings are never freed.
        let binding = unsafe { next.as_ref() }?;
        if binding.callers.contains(&caller) {
            return Some(binding);
        }
        next = binding.next;
    }
}

/// The function of that name for this caller, and the callers for which the same holds.
fn look_up(name: &str, caller: usize) -> Option<(usize, Range<usize>)> {
    if let Some(function) = Scope::NEXT.find(name) {
        return Some((function, 0..usize::MAX));
    }
    let all = loader::objects();
    let holding = |address| all.iter().find(|object| object.span.contains(&address));
    let (ours, own) = (holding(ENTRIES.as_ptr() as usize)?, holding(caller));
    // After a tail call, or from generated code, the return address does not tell who linked to it.
    let function = (own.into_iter().chain(&all))
        .filter_map(|object| loader::find_in(&object.path, name))
        .find(|function| !ours.span.contains(function))?;
    let page = caller & !0xfff;
    Some((
        function,
        own.map_or(page..page + 0x1000, |own| own.span.clone()),
    ))
}

/// The same routine under another name, or else from the system's BLAS.
fn borrow(entry: &Entry, caller: usize) -> Option<(&'static Naming, (usize, Range<usize>))> {
    let search = || {
        (NAMINGS.iter())
            .filter(|naming| naming.is_cblas == entry.naming().is_cblas)
            .find_map(|naming| Some((naming, look_up(&naming.symbol(entry.routine), caller)?)))
    };
    search().or_else(|| {
        ["libopenblas.so.0", "libblas.so.3", "libcblas.so.3"]
            .iter()
            .find_map(|name| Scope::load(name.as_ref()).ok().and_then(|_| search()))
    })
}

#[cold]
pub fn bind(number: usize, caller: usize) -> &'static Binding {
    let (_kept, _ours) = (Kept::now(), objects::Ours::enter());
    let entry = &ENTRIES[number];
    let name = entry.naming().symbol(entry.routine);
    let (naming, (function, callers)) = (look_up(&name, caller))
        .map(|found| (entry.naming(), found))
        .or_else(|| borrow(entry, caller))
        .unwrap_or_else(|| {
            process::give_up(format_args!(
                "the program called {name}, but has no BLAS that defines it"
            ))
        });
    let is_borrowed = naming != entry.naming();
    let sees_all = is_borrowed || SETTINGS.force == Some(Force::Gpu) || SETTINGS.track.is_some();
    let is_matrix = entry.routine.level() == 3;
    let binding = Box::into_raw(Box::new(Binding {
        callers,
        next: null_mut(),
        function,
        floor: AtomicU64::new(match (sees_all, is_matrix) {
            (true, _) => 0,
            (false, true) => MATRIX_FLOOR,
            (false, false) => VECTOR_FLOOR,
        }),
        floor_moves: is_matrix && !sees_all,
        entry,
        library: Library::holding(function),
        naming,
        is_borrowed,
        own: OnceLock::new(),
    }));
    let _ = BINDINGS[number].fetch_update(AcqRel, Acquire, |head| {
        // SAFETY: no other thread has seen it yet.
        unsafe { (*binding).next = head };
        Some(binding)
    });
    // SAFETY: it is never freed.
    unsafe { &*binding }
}

impl Binding {
    /// Whether the caller's integers have 64 bits.
    pub fn is_wide(&self) -> bool {
        match self.is_borrowed {
            true => self.entry.naming().is_wide(),
            false => self.library.has_wide_integers(self.naming),
        }
    }

    /// Learns from a call on the CPU which sizes are worth a look.
    pub fn move_floor(&self, size: u64, nanoseconds: u64) {
        if !self.floor_moves {
            return;
        }
        let floor = self.floor.load(Relaxed);
        // A large call that ends at once had nothing to do, or bad arguments.
        if nanoseconds < QUICK_NS
            && (floor..8 * MATRIX_FLOOR).contains(&size)
            && nanoseconds > size >> 11
        {
            self.floor.store(size + 1, Relaxed);
        } else if nanoseconds > SLOW_NS && (LOWEST_MATRIX_FLOOR..floor).contains(&size) {
            self.floor.store(size, Relaxed);
        }
    }

    /// Rewrites the integers of a call so that a borrowed function of either width reads them right.
    pub fn adapt(&self, frame: Frame) {
        use Argument::*;
        let is_cblas = self.naming.is_cblas;
        let integers = (self.naming.places(self.entry.routine))
            .filter(|(argument, _)| matches!(argument, M | N | K | Kl | Ku | Stride(_)));
        for (nth, (_, place)) in integers.enumerate() {
            let Place::Word(word) = place else { continue };
            let value = call::integer(frame.word(word), is_cblas, self.is_wide());
            if i32::try_from(value).is_err() && !self.library.has_wide_integers(self.naming) {
                let name = self.entry.naming().symbol(self.entry.routine);
                process::give_up(format_args!(
                    "{name} got {value}, but the program's BLAS has 32-bit integers"
                ));
            }
            let kept = frame.keep(nth, value);
            frame.set_word(word, if is_cblas { value as usize } else { kept });
        }
    }
}

/// Forgets all answers: another library may come to lie where a caller or a function was.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the handle is the program's concern.
    let status = unsafe { loader::close(handle) };
    for list in BINDINGS.iter().filter(|list| !list.load(Relaxed).is_null()) {
        list.store(null_mut(), Release);
    }
    status
}
