//! Makes a call: to cuBLAS, or to the program's own BLAS in either convention.

use super::arguments::{Call, Scalar};
use super::decode::{COLUMN_MAJOR, option_values};
use crate::counters::THREAD;
use crate::os::c_call::Words;
use blas_shared::naming::{Naming, Place};
use blas_shared::routines::{Argument, Operation};

impl Call {
    /// A scalar as it lies in memory.
    fn bits(&self, scalar: Scalar) -> [u64; 2] {
        if self.routine.is_double() {
            return scalar.map(f64::to_bits);
        }
        let [real, imaginary] = scalar.map(|part| u64::from((part as f32).to_bits()));
        [real | imaginary << 32, 0]
    }

    /// An integer, an address, or an option in cuBLAS's numbering.
    fn word(&self, argument: Argument, scalars: &[[u64; 2]; 2]) -> usize {
        use Argument::*;
        match argument {
            TransA => self.trans[0] as usize,
            TransB => self.trans[1] as usize,
            Uplo => self.is_upper.into(),
            Side => (!self.is_left).into(),
            Diag => self.is_unit.into(),
            M => self.m,
            N => self.n,
            K => self.k,
            Kl => self.kl,
            Ku => self.ku,
            Alpha | RealAlpha => scalars[0].as_ptr() as usize,
            Beta | RealBeta => scalars[1].as_ptr() as usize,
            Data(slot) => self.arrays[slot].address,
            Stride(slot) => self.arrays[slot].stride as usize,
            Parameters => self.parameters,
        }
    }

    /// Whether cuBLAS's 32-bit integers can describe it.
    pub fn fits_cublas(&self) -> bool {
        let counts = [self.m, self.n, self.k, self.kl, self.ku];
        counts.iter().all(|count| i32::try_from(*count).is_ok())
            && self.operands().all(|it| {
                i32::try_from(it.region.span().len() / it.region.element).is_ok()
                    || (self.routine.level() == 3 && i32::try_from(it.region.stride).is_ok())
            })
    }

    /// Gives the bits of what the routine returns, or cuBLAS's status.
    ///
    /// # Safety
    /// `function` must be the routine's counterpart in cuBLAS, `handle` a live handle, and the arrays
    /// memory that the device can use until the kernel ends.
    pub unsafe fn run_cublas(&self, function: usize, handle: usize) -> Result<[u64; 2], i32> {
        let scalars = Aligned([self.bits(self.alpha), self.bits(self.beta)]);
        let mut words = Words::of(&[handle]);
        for argument in self.routine.arguments() {
            words.push(self.word(*argument, &scalars.0));
        }
        let mut returned = Aligned([0; 2]);
        if self.operation() == Operation::Trmm {
            // cuBLAS writes to a third matrix, which may be B.
            words.push(self.arrays[1].address);
            words.push(self.arrays[1].stride as usize);
        } else {
            words.push(&raw mut returned as usize);
        }
        // SAFETY: the arguments follow the table, and what they point to outlives the call.
        match unsafe { words.pass_to(function) } {
            0 => Ok(returned.0),
            status => Err(status),
        }
    }

    /// Runs a level 3 call in the program's BLAS. Its 64-bit integers read the same in 32 bits.
    ///
    /// # Safety
    /// `function` must be the routine under that naming, and the arrays readable on the host, and
    /// writable where the routine writes.
    pub unsafe fn run_on_host(&self, function: usize, naming: &Naming) {
        use Argument::*;
        let scalars = Aligned([self.bits(self.alpha), self.bits(self.beta)]);
        let (mut words, mut referred, mut strings) = (Words::default(), [0; 16], 0);
        if naming.is_cblas {
            words.push(COLUMN_MAJOR as usize);
        }
        for ((argument, place), cell) in naming.places(self.routine).zip(&mut referred) {
            let mut word = self.word(argument, &scalars.0);
            if let Some(&(letter, number)) = option_values(argument).get(word) {
                word = [letter.into(), number as usize][usize::from(naming.is_cblas)];
                strings += usize::from(!naming.is_cblas);
            }
            let is_address = matches!(argument, Alpha | Beta | RealAlpha | RealBeta | Data(_));
            match place {
                Place::Float(index) => {
                    words.floats[index] =
                        scalars.0[usize::from(matches!(argument, Beta | RealBeta))][0];
                }
                Place::Word(_) if naming.is_cblas || is_address => words.push(word),
                Place::Word(_) => {
                    *cell = word;
                    words.push(std::ptr::from_ref(cell) as usize);
                }
            }
        }
        (0..strings).for_each(|_| words.push(1));
        THREAD.with(|thread| {
            thread.is_nested.set(true);
            // SAFETY: the arguments follow the table, and what they point to outlives the call.
            unsafe { words.pass_to(function) };
            thread.is_nested.set(false);
        });
    }
}

/// cuBLAS reads and writes double complex numbers as aligned to 16 bytes.
#[repr(C, align(16))]
struct Aligned<T>(T);
