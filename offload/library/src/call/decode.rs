//! Reads a caller's arguments, turns a row-major call into a column-major one, and checks it.

use super::arguments::{Call, Scalar, Trans, conjugate};
use crate::os::c_call::Words;
use blas_shared::naming::{Naming, Place};
use blas_shared::routines::{Argument, Operation, Routine};

pub const ROW_MAJOR: u32 = 101;
pub const COLUMN_MAJOR: u32 = 102;

/// The values of an option in cuBLAS's order, each as Fortran's letter and CBLAS's number.
#[inline]
pub fn option_values(argument: Argument) -> &'static [(u8, u32)] {
    match argument {
        Argument::TransA | Argument::TransB => &[(b'N', 111), (b'T', 112), (b'C', 113)],
        Argument::Uplo => &[(b'L', 122), (b'U', 121)],
        Argument::Diag => &[(b'N', 131), (b'U', 132)],
        Argument::Side => &[(b'L', 141), (b'R', 142)],
        _ => &[],
    }
}

/// Which of its values an option has.
///
/// # Safety
/// Unless `is_cblas`, the word must be the address of a readable byte.
#[inline]
pub unsafe fn option(argument: Argument, word: usize, is_cblas: bool) -> Option<usize> {
    (option_values(argument).iter()).position(|&(letter, number)| match is_cblas {
        true => word as u32 == number,
        // SAFETY: Fortran passes the address of each string.
        false => unsafe { *(word as *const u8) }.to_ascii_uppercase() == letter,
    })
}

/// # Safety
/// Unless `is_cblas`, the word must be the address of a readable integer of that width.
pub unsafe fn integer(word: usize, is_cblas: bool, is_wide: bool) -> i64 {
    // SAFETY: Fortran passes the address of each integer.
    unsafe {
        match (is_cblas, is_wide) {
            (true, true) => word as i64,
            (true, false) => (word as i32).into(),
            (false, true) => (word as *const i64).read_unaligned(),
            (false, false) => (word as *const i32).read_unaligned().into(),
        }
    }
}

/// # Safety
/// A word in that place must be null, or the address of a readable scalar of that type.
unsafe fn scalar(given: &Words, place: Place, is_double: bool, is_complex: bool) -> Option<Scalar> {
    let address = match place {
        Place::Float(index) if is_double => {
            return Some([f64::from_bits(given.floats[index]), 0.0]);
        }
        Place::Float(index) => {
            return Some([f32::from_bits(given.floats[index] as u32).into(), 0.0]);
        }
        Place::Word(index) => Some(given.words[index]).filter(|address| *address != 0)?,
    };
    // SAFETY: the caller passed the address of a scalar of this type.
    let part = |nth| unsafe {
        match is_double {
            true => (address as *const f64).add(nth).read_unaligned(),
            false => (address as *const f32).add(nth).read_unaligned().into(),
        }
    };
    Some([part(0), if is_complex { part(1) } else { 0.0 }])
}

impl Call {
    /// Gives nothing for a call that the program's own BLAS must judge.
    ///
    /// # Safety
    /// Each argument that the routine takes by reference under this naming must be readable.
    pub unsafe fn decode(
        given: &Words,
        routine: Routine,
        naming: &Naming,
        is_wide: bool,
    ) -> Option<Self> {
        use Argument::*;
        let (mut call, is_complex) = (Self::new(routine), routine.is_complex());
        for (argument, place) in naming.places(routine) {
            let word = match place {
                Place::Word(index) => given.words[index],
                Place::Float(_) => 0,
            };
            // SAFETY: it is used only for an option, which Fortran passes by reference.
            let option = || unsafe { option(argument, word, naming.is_cblas) };
            let conjugated = if is_complex { Trans::C } else { Trans::T };
            let trans = || Some([Trans::N, Trans::T, conjugated][option()?]);
            // SAFETY: it is used only for an integer, which Fortran passes by reference.
            let number = || unsafe { integer(word, naming.is_cblas, is_wide) };
            let count = || usize::try_from(number()).ok();
            // SAFETY: it is used only for a scalar of this type.
            let scalar =
                |is_complex| unsafe { scalar(given, place, routine.is_double(), is_complex) };
            match argument {
                TransA => call.trans[0] = trans()?,
                TransB => call.trans[1] = trans()?,
                Uplo => call.is_upper = option()? == 1,
                Diag => call.is_unit = option()? == 1,
                Side => call.is_left = option()? == 0,
                M => call.m = count()?,
                N => call.n = count()?,
                K => call.k = count()?,
                Kl => call.kl = count()?,
                Ku => call.ku = count()?,
                Alpha => call.alpha = scalar(is_complex)?,
                Beta => call.beta = scalar(is_complex)?,
                RealAlpha => call.alpha = scalar(false)?,
                RealBeta => call.beta = scalar(false)?,
                Data(slot) => call.arrays[slot].address = word,
                Stride(slot) => call.arrays[slot].stride = number(),
                Parameters => call.parameters = word,
            }
        }
        let is_update = matches!(call.operation(), Operation::Syrk | Operation::Syr2k);
        if is_update && ![Trans::N, call.mirror()].contains(&call.trans[0]) {
            return None;
        }
        if naming.has_layout(routine) {
            match given.words[0] as u32 {
                ROW_MAJOR => call.transpose(),
                COLUMN_MAJOR => {}
                _ => return None,
            }
        }
        call.is_sound().then_some(call)
    }

    /// A row-major matrix is its transpose in column-major order, so transpose the whole equation.
    fn transpose(&mut self) {
        use Operation::*;
        self.is_upper = !self.is_upper;
        self.is_left = !self.is_left;
        if self.has(Argument::M) {
            (self.m, self.n, self.kl, self.ku) = (self.n, self.m, self.ku, self.kl);
        }
        let was = self.trans[0];
        match self.operation() {
            Gemm => {
                self.arrays.swap(0, 1);
                self.trans.swap(0, 1);
            }
            Syrk | Syr2k => {
                self.trans[0] = self.opposite(was);
                if self.routine.conjugates() {
                    self.alpha = conjugate(self.alpha);
                }
            }
            Gemv(_) | Trmv(_) => {
                self.trans[0] = if was == Trans::N { Trans::T } else { Trans::N };
                self.conjugates_vectors = was == Trans::C;
            }
            Symv(_) | Syr(_) => self.conjugates_vectors = self.routine.conjugates(),
            Ger => {
                self.arrays.swap(1, 2);
                self.conjugates_vectors = self.routine.conjugates();
            }
            _ => {}
        }
        if self.conjugates_vectors && self.operation() != Ger {
            (self.alpha, self.beta) = (conjugate(self.alpha), conjugate(self.beta));
        }
    }
}
