//! Finds the function that a caller would have reached without us.
//!
//! The loader looks in the libraries that everyone sees, and then in the caller's own dependencies.
//! So two Python modules may mean two functions by one name, and the answer is kept for each caller.

use super::library::Library;
use crate::os::loader::{self, Scope};
use crate::os::process;
use blas_shared::naming::{NAMINGS, Naming};
use blas_shared::routines::Routine;
use std::ops::Range;
use std::sync::OnceLock;

pub struct Binding {
    /// The return addresses for which it holds.
    pub callers: Range<usize>,
    pub function: usize,
    pub routine: Routine,
    pub library: &'static Library,
    /// The naming that the caller used.
    pub called_as: &'static Naming,
    /// The function's own naming.
    pub naming: &'static Naming,
    /// The program has no function of the name that it used, and found ours by asking `dlsym`.
    pub is_substitute: bool,
    gemm: OnceLock<Option<usize>>,
}

/// A function, and the callers that reach it.
type Found = (usize, Range<usize>);

fn look_up(name: &str, caller: usize) -> Option<Found> {
    if let Some(function) = Scope::NEXT.find(name) {
        return Some((function, 0..usize::MAX));
    }
    let all = loader::objects();
    let holding = |address| all.iter().find(|object| object.span.contains(&address));
    let (ours, own) = (holding(NAMINGS.as_ptr() as usize)?, holding(caller));
    // After a tail call, or from generated code, the return address does not tell who linked to it.
    let function = (own.into_iter().chain(&all))
        .filter_map(|object| loader::find_in(&object.path, name))
        .find(|function| !ours.span.contains(function))?;
    let page = caller & !0xfff;
    let callers = own.map_or(page..page + 0x1000, |own| own.span.clone());
    Some((function, callers))
}

/// The same routine under another name, or else from the system's BLAS.
fn substitute(routine: Routine, is_cblas: bool, caller: usize) -> Option<(&'static Naming, Found)> {
    let search = || {
        (NAMINGS.iter())
            .filter(|naming| naming.is_cblas == is_cblas)
            .find_map(|naming| Some((naming, look_up(&naming.symbol(routine), caller)?)))
    };
    search().or_else(|| {
        ["libopenblas.so.0", "libblas.so.3", "libcblas.so.3"]
            .iter()
            .find_map(|name| Scope::load(name.as_ref()).ok().and_then(|_| search()))
    })
}

impl Binding {
    /// Ends the program if it has no such routine.
    pub fn find(routine: Routine, called_as: &'static Naming, caller: usize) -> Self {
        let name = called_as.symbol(routine);
        let (naming, (function, callers)) = (look_up(&name, caller))
            .map(|found| (called_as, found))
            .or_else(|| substitute(routine, called_as.is_cblas, caller))
            .unwrap_or_else(|| {
                process::give_up(format_args!(
                    "the program called {name}, but has no BLAS that defines it"
                ))
            });
        Self {
            callers,
            function,
            routine,
            library: Library::holding(function),
            called_as,
            naming,
            is_substitute: naming != called_as,
            gemm: OnceLock::new(),
        }
    }

    /// Whether the caller's integers have 64 bits.
    pub fn is_wide(&self) -> bool {
        match self.is_substitute {
            true => self.called_as.is_wide(),
            false => self.library.has_wide_integers(self.naming),
        }
    }

    /// The `gemm` that finishes the tiles off the diagonal after an error, or 0 below level 3.
    /// Gives nothing if a call on the GPU could not be finished or answered as this BLAS would.
    pub fn fallback_gemm(&self) -> Option<usize> {
        *self.gemm.get_or_init(|| {
            let (routine, naming) = (self.routine, self.naming);
            let gemm = match routine.level() {
                3 if routine == routine.gemm() => self.function,
                3 => self.library.function(naming, routine.gemm())?,
                _ => 0,
            };
            // SAFETY: the function was found under this naming, which is not CBLAS.
            (naming.is_cblas || unsafe { Library::returns_plainly(self.function, routine) })
                .then_some(gemm)
        })
    }
}
