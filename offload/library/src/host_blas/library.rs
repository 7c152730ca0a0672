//! One of the program's BLAS libraries, and what can be learned of it by asking.

use crate::os::{list::List, loader};
use blas_shared::naming::{NAMINGS, Naming};
use blas_shared::routines::{Operation, Routine};
use std::ops::Range;
use std::path::PathBuf;

static LIBRARIES: List<Library> = List::new();

const THREAD_COUNTERS: [&str; 7] = [
    "openblas_get_num_threads",
    "openblas_get_num_threads64_",
    "scipy_openblas_get_num_threads",
    "scipy_openblas_get_num_threads64_",
    "MKL_Get_Max_Threads",
    "bli_thread_get_num_threads",
    "flexiblas_get_num_threads",
];

pub struct Library {
    pub path: PathBuf,
    pub span: Range<usize>,
    /// Some builds, such as Debian's libblas64, take 64-bit integers under the plain names.
    is_wide: bool,
    thread_counter: Option<usize>,
}

impl Library {
    pub fn holding(function: usize) -> &'static Self {
        let (path, span) = loader::object_at(function)
            .map(|object| (object.path, object.span))
            .unwrap_or_default();
        if let Some(known) = LIBRARIES.find(|known| known.span == span && known.path == path) {
            return known;
        }
        let counters = THREAD_COUNTERS.iter();
        let mut library = Self {
            thread_counter: { counters }.find_map(|name| loader::find_in(&path, name)),
            is_wide: false,
            path,
            span,
        };
        library.is_wide = library.reads_high_halves();
        LIBRARIES.push(library)
    }

    pub fn function(&self, naming: &Naming, routine: Routine) -> Option<usize> {
        let ours = cuda_driver::library_of(&raw const LIBRARIES as usize);
        loader::find_in(&self.path, &naming.symbol(routine))
            .filter(|found| self.span.contains(found) || cuda_driver::library_of(*found) != ours)
    }

    /// Searches a vector whose length is 2 in 32 bits, and negative in 64.
    fn reads_high_halves(&self) -> bool {
        let search = Routine::named("idamax").and_then(|it| self.function(&NAMINGS[0], it));
        // SAFETY: that is the signature of `idamax_`, and either reading of the length is safe.
        search.is_some_and(|search| unsafe {
            let search: extern "C" fn(&i64, &[f64; 2], &i64) -> i32 = std::mem::transmute(search);
            search(&((-1 << 32) | 2), &[1.0, 2.0], &1) == 0
        })
    }

    pub fn has_wide_integers(&self, naming: &Naming) -> bool {
        naming.is_wide() || (self.is_wide && naming.prefix.is_empty())
    }

    /// How many threads it uses now, or 0 if it does not say.
    pub fn threads(&self) -> u32 {
        // SAFETY: each of those functions takes nothing and returns an integer.
        self.thread_counter.map_or(0, |counter| unsafe {
            std::mem::transmute::<usize, extern "C" fn() -> i32>(counter)().max(0) as u32
        })
    }

    /// Whether a Fortran function returns its result as gfortran does. Others write a complex result
    /// through a hidden first argument, or return a double in place of a float.
    ///
    /// # Safety
    /// `function` must be the address of that routine under a Fortran naming.
    pub unsafe fn returns_plainly(function: usize, routine: Routine) -> bool {
        type Input = *const i64;
        type Function = extern "C" fn(*mut i64, Input, Input, Input, Input, Input) -> f32;
        // SAFETY: in every convention, each argument is a pointer to enough memory, and a length
        // that is read is 1 or less.
        let function = unsafe { std::mem::transmute::<usize, Function>(function) };
        let (zero, one, unit) = ([0i64; 2], [1i64; 2], [i64::from(1f32.to_bits()); 2]);
        if routine.returns_complex() {
            let (mut first, zero) = ([-1i64; 2], zero.as_ptr());
            function(first.as_mut_ptr(), zero, zero, zero, zero, zero);
            return first[0] == -1;
        }
        let is_float =
            matches!(routine.operation(), Operation::Dot | Operation::Nrm2) && !routine.is_double();
        let (mut length, one, unit) = (1, one.as_ptr(), unit.as_ptr());
        !is_float || function(&mut length, unit, one, unit, one, one) == 1.0
    }
}
