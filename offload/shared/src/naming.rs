//! The names under which libraries export a routine, and where each convention puts its arguments.

use crate::routines::{Argument, Routine};

/// One way to name and call every routine.
#[derive(Debug, PartialEq, Eq)]
pub struct Naming {
    /// What a distributor put before every name.
    pub prefix: &'static str,
    /// Whether it is CBLAS, and not Fortran's convention.
    pub is_cblas: bool,
    /// What follows every name.
    pub suffix: &'static str,
}

const fn naming(prefix: &'static str, is_cblas: bool, suffix: &'static str) -> Naming {
    Naming {
        prefix,
        is_cblas,
        suffix,
    }
}

/// Netlib's, OpenBLAS's and MKL's names, and those in the wheels of NumPy and SciPy.
pub static NAMINGS: [Naming; 11] = [
    naming("", false, "_"),
    naming("", true, ""),
    naming("", false, "_64_"),
    naming("", false, "_64"),
    naming("", false, "64_"),
    naming("", true, "64_"),
    naming("", true, "_64"),
    naming("scipy_", false, "_"),
    naming("scipy_", true, ""),
    naming("scipy_", false, "_64_"),
    naming("scipy_", true, "64_"),
];

/// Where a caller leaves an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The nth of the integers and pointers.
    Word(usize),
    /// The nth floating-point register.
    Float(usize),
}

impl Naming {
    /// The exported name.
    pub fn symbol(&self, routine: Routine) -> String {
        let Self { prefix, suffix, .. } = self;
        let name = routine.name();
        match (self.is_cblas, routine.returns_complex()) {
            (false, _) => format!("{prefix}{name}{suffix}"),
            (true, false) => format!("{prefix}cblas_{name}{suffix}"),
            (true, true) => format!("{prefix}cblas_{name}_sub{suffix}"),
        }
    }

    /// Whether the name itself promises 64-bit integers.
    pub fn is_wide(&self) -> bool {
        self.suffix.contains("64")
    }

    /// Whether the first word says row-major or column-major.
    pub fn has_layout(&self, routine: Routine) -> bool {
        self.is_cblas && routine.level() > 1
    }

    /// Each argument with its place.
    pub fn places(&self, routine: Routine) -> impl Iterator<Item = (Argument, Place)> + use<> {
        let (mut words, mut floats) = (usize::from(self.has_layout(routine)), 0);
        let is_cblas = self.is_cblas;
        routine.arguments().iter().map(move |&argument| {
            let is_real = match argument {
                Argument::Alpha | Argument::Beta => !routine.is_complex(),
                Argument::RealAlpha | Argument::RealBeta => true,
                _ => false,
            };
            if is_cblas && is_real {
                floats += 1;
                (argument, Place::Float(floats - 1))
            } else {
                words += 1;
                (argument, Place::Word(words - 1))
            }
        })
    }

    /// The most words that a caller passes, with string lengths and a pointer to the result.
    pub fn words(&self, routine: Routine) -> usize {
        use Argument::*;
        let each = self.places(routine).map(|found| match found {
            (_, Place::Float(_)) => 0,
            (TransA | TransB | Uplo | Side | Diag, _) if !self.is_cblas => 2,
            _ => 1,
        });
        usize::from(self.has_layout(routine))
            + each.sum::<usize>()
            + usize::from(routine.returns_complex())
    }
}
