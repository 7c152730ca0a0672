//! A call in one form, whatever its entry point: column-major, with 64-bit integers.

use blas_shared::routines::{Argument, Operation, Routine};
use std::fmt;

/// A scalar of any precision: its real and imaginary parts.
pub type Scalar = [f64; 2];
pub const ZERO: Scalar = [0.0, 0.0];
pub const ONE: Scalar = [1.0, 0.0];

pub fn conjugate([real, imaginary]: Scalar) -> Scalar {
    [real, -imaginary]
}

/// Numbered as in cuBLAS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trans {
    #[default]
    N,
    T,
    C,
}

/// An array, and its leading dimension or increment.
#[derive(Clone, Copy, Default)]
pub struct Array {
    pub address: usize,
    pub stride: i64,
}

/// Fields that a routine lacks keep their values from `new`.
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub routine: Routine,
    pub trans: [Trans; 2],
    pub is_upper: bool,
    pub is_left: bool,
    pub is_unit: bool,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub kl: usize,
    pub ku: usize,
    pub alpha: Scalar,
    pub beta: Scalar,
    /// A; B or x; C or y.
    pub arrays: [Array; 3],
    /// The address of `rotm`'s five numbers.
    pub parameters: usize,
    /// Whether the vectors are conjugated on their way to the GPU and back. Some row-major calls
    /// need the conjugate of their matrix, which column-major BLAS cannot express otherwise.
    pub conjugates_vectors: bool,
}

impl Call {
    pub fn new(routine: Routine) -> Self {
        let mut call = Self::default();
        (call.routine, call.alpha, call.beta) = (routine, ONE, ONE);
        call.arrays.iter_mut().for_each(|array| array.stride = 1);
        call
    }

    /// The product of three dense square matrices.
    pub fn square(routine: Routine, n: usize, addresses: [usize; 3]) -> Self {
        let stride = n as i64;
        Self {
            m: n,
            n,
            k: n,
            beta: ZERO,
            arrays: addresses.map(|address| Array { address, stride }),
            ..Self::new(routine.gemm())
        }
    }

    pub fn operation(&self) -> Operation {
        self.routine.operation()
    }

    pub fn has(&self, argument: Argument) -> bool {
        self.routine.arguments().contains(&argument)
    }

    /// Whether it works in place on B.
    pub fn is_triangular(&self) -> bool {
        matches!(self.operation(), Operation::Trmm | Operation::Trsm)
    }

    /// For level 3: the rows and columns of the result, and the length of the sums.
    pub fn dimensions(&self) -> [usize; 3] {
        match self.operation() {
            Operation::Gemm => [self.m, self.n, self.k],
            Operation::Syrk | Operation::Syr2k => [self.n, self.n, self.k],
            _ => [self.m, self.n, if self.is_left { self.m } else { self.n }],
        }
    }

    /// What turns one triangle of the routine's symmetric or Hermitian matrix into the other.
    pub fn mirror(&self) -> Trans {
        if self.routine.conjugates() {
            Trans::C
        } else {
            Trans::T
        }
    }

    /// The form of the second factor in a symmetric or Hermitian product whose first has this one.
    pub fn opposite(&self, trans: Trans) -> Trans {
        match trans {
            Trans::N => self.mirror(),
            _ => Trans::N,
        }
    }

    /// Whether BLAS returns from it at once.
    pub fn is_idle(&self) -> bool {
        use Operation::*;
        let adds_nothing = match self.operation() {
            Gemm | Syrk | Syr2k => self.alpha == ZERO || self.k == 0,
            Symm | Gemv(_) | Symv(_) | Ger | Syr(_) | Axpy => self.alpha == ZERO,
            _ => false,
        };
        self.n == 0 || (self.has(Argument::M) && self.m == 0) || (adds_nothing && self.beta == ONE)
    }

    /// With `alpha = 0` the inputs of a level 3 call may be anything, so this gives one that has none.
    pub fn without_unused_inputs(mut self) -> Self {
        if self.routine.level() < 3 || (self.alpha != ZERO && self.dimensions()[2] > 0) {
            return self;
        }
        if self.is_triangular() {
            (self.arrays[2], self.beta) = (self.arrays[1], ZERO);
        }
        if self.has(Argument::Side) {
            self.routine = self.routine.gemm();
        }
        (self.k, self.alpha, self.trans) = (0, ZERO, [Trans::N; 2]);
        let unused = Array {
            address: self.arrays[2].address,
            stride: self.dimensions()[0] as i64,
        };
        (self.arrays[0], self.arrays[1]) = (unused, unused);
        self
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.routine.name())?;
        for argument in self.routine.arguments() {
            let pick = |is_first, first, second| if is_first { first } else { second };
            match argument {
                Argument::TransA => write!(out, " transa={:?}", self.trans[0]),
                Argument::TransB => write!(out, " transb={:?}", self.trans[1]),
                Argument::Uplo => write!(out, " uplo={}", pick(self.is_upper, 'U', 'L')),
                Argument::Side => write!(out, " side={}", pick(self.is_left, 'L', 'R')),
                Argument::M => write!(out, " m={}", self.m),
                Argument::N => write!(out, " n={}", self.n),
                Argument::K => write!(out, " k={}", self.k),
                _ => Ok(()),
            }?;
        }
        Ok(())
    }
}
