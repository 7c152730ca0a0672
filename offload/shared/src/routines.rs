//! The one table of BLAS routines. Entry points, decoding and the calls to cuBLAS all follow it.

use Argument::*;

/// An argument, in the order that Fortran, CBLAS and cuBLAS share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the names that BLAS gives them")]
pub enum Argument {
    TransA,
    TransB,
    Uplo,
    Side,
    Diag,
    M,
    N,
    K,
    Kl,
    Ku,
    Alpha,
    Beta,
    /// Real even in a complex routine. Also the cosine of a rotation.
    RealAlpha,
    /// Real even in a complex routine. Also the sine of a rotation.
    RealBeta,
    /// An array: 0 is A, 1 is B or x, and 2 is C or y.
    Data(usize),
    /// That array's leading dimension or increment.
    Stride(usize),
    /// A few numbers that stay on the host.
    Parameters,
}

/// How the matrix of a level 2 routine is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Storage {
    Full,
    Band,
    Packed,
}

/// What a routine does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its best-known routine")]
pub enum Operation {
    Gemm,
    Symm,
    Syrk,
    Syr2k,
    Trmm,
    Trsm,
    Gemv(Storage),
    Symv(Storage),
    /// Products and solutions alike.
    Trmv(Storage),
    Ger,
    /// Updates of rank one and two alike.
    Syr(Storage),
    Axpy,
    Copy,
    Scal,
    /// Changes both vectors.
    Rot,
    Dot,
    /// Norms and sums.
    Nrm2,
    Iamax,
    /// Works on a few scalars, or has no counterpart in cuBLAS. It is only counted.
    HostOnly,
}

/// One row of the table: a routine in all its precisions.
#[derive(Debug)]
struct Family {
    /// In single, double, complex and double complex precision; empty where there is none.
    names: [&'static str; 4],
    operation: Operation,
    conjugates: bool,
    arguments: &'static [Argument],
}

macro_rules! table {
    ($($names:tt $operation:expr, $conjugates:literal, $arguments:tt;)*) => {{
        use {Operation::*, Storage::*};
        const A: Argument = Data(0);
        const B: Argument = Data(1);
        const C: Argument = Data(2);
        const X: Argument = Data(1);
        const Y: Argument = Data(2);
        const LDA: Argument = Stride(0);
        const LDB: Argument = Stride(1);
        const LDC: Argument = Stride(2);
        const INCX: Argument = Stride(1);
        const INCY: Argument = Stride(2);
        &[$(Family {
            names: $names,
            operation: $operation,
            conjugates: $conjugates,
            arguments: &$arguments,
        }),*]
    }};
}

const FAMILIES: &[Family] = table! {
    ["sgemm", "dgemm", "cgemm", "zgemm"] Gemm, false, [TransA, TransB, M, N, K, Alpha, A, LDA, B, LDB, Beta, C, LDC];
    ["ssymm", "dsymm", "csymm", "zsymm"] Symm, false, [Side, Uplo, M, N, Alpha, A, LDA, B, LDB, Beta, C, LDC];
    ["", "", "chemm", "zhemm"] Symm, true, [Side, Uplo, M, N, Alpha, A, LDA, B, LDB, Beta, C, LDC];
    ["ssyrk", "dsyrk", "csyrk", "zsyrk"] Syrk, false, [Uplo, TransA, N, K, Alpha, A, LDA, Beta, C, LDC];
    ["", "", "cherk", "zherk"] Syrk, true, [Uplo, TransA, N, K, RealAlpha, A, LDA, RealBeta, C, LDC];
    ["ssyr2k", "dsyr2k", "csyr2k", "zsyr2k"] Syr2k, false, [Uplo, TransA, N, K, Alpha, A, LDA, B, LDB, Beta, C, LDC];
    ["", "", "cher2k", "zher2k"] Syr2k, true, [Uplo, TransA, N, K, Alpha, A, LDA, B, LDB, RealBeta, C, LDC];
    ["strmm", "dtrmm", "ctrmm", "ztrmm"] Trmm, false, [Side, Uplo, TransA, Diag, M, N, Alpha, A, LDA, B, LDB];
    ["strsm", "dtrsm", "ctrsm", "ztrsm"] Trsm, false, [Side, Uplo, TransA, Diag, M, N, Alpha, A, LDA, B, LDB];

    ["sgemv", "dgemv", "cgemv", "zgemv"] Gemv(Full), false, [TransA, M, N, Alpha, A, LDA, X, INCX, Beta, Y, INCY];
    ["sgbmv", "dgbmv", "cgbmv", "zgbmv"] Gemv(Band), false, [TransA, M, N, Kl, Ku, Alpha, A, LDA, X, INCX, Beta, Y, INCY];
    ["ssymv", "dsymv", "chemv", "zhemv"] Symv(Full), true, [Uplo, N, Alpha, A, LDA, X, INCX, Beta, Y, INCY];
    ["ssbmv", "dsbmv", "chbmv", "zhbmv"] Symv(Band), true, [Uplo, N, K, Alpha, A, LDA, X, INCX, Beta, Y, INCY];
    ["sspmv", "dspmv", "chpmv", "zhpmv"] Symv(Packed), true, [Uplo, N, Alpha, A, X, INCX, Beta, Y, INCY];
    ["strmv", "dtrmv", "ctrmv", "ztrmv"] Trmv(Full), false, [Uplo, TransA, Diag, N, A, LDA, X, INCX];
    ["stbmv", "dtbmv", "ctbmv", "ztbmv"] Trmv(Band), false, [Uplo, TransA, Diag, N, K, A, LDA, X, INCX];
    ["stpmv", "dtpmv", "ctpmv", "ztpmv"] Trmv(Packed), false, [Uplo, TransA, Diag, N, A, X, INCX];
    ["strsv", "dtrsv", "ctrsv", "ztrsv"] Trmv(Full), false, [Uplo, TransA, Diag, N, A, LDA, X, INCX];
    ["stbsv", "dtbsv", "ctbsv", "ztbsv"] Trmv(Band), false, [Uplo, TransA, Diag, N, K, A, LDA, X, INCX];
    ["stpsv", "dtpsv", "ctpsv", "ztpsv"] Trmv(Packed), false, [Uplo, TransA, Diag, N, A, X, INCX];
    ["sger", "dger", "cgeru", "zgeru"] Ger, false, [M, N, Alpha, X, INCX, Y, INCY, A, LDA];
    ["", "", "cgerc", "zgerc"] Ger, true, [M, N, Alpha, X, INCX, Y, INCY, A, LDA];
    ["ssyr", "dsyr", "cher", "zher"] Syr(Full), true, [Uplo, N, RealAlpha, X, INCX, A, LDA];
    ["sspr", "dspr", "chpr", "zhpr"] Syr(Packed), true, [Uplo, N, RealAlpha, X, INCX, A];
    ["ssyr2", "dsyr2", "cher2", "zher2"] Syr(Full), true, [Uplo, N, Alpha, X, INCX, Y, INCY, A, LDA];
    ["sspr2", "dspr2", "chpr2", "zhpr2"] Syr(Packed), true, [Uplo, N, Alpha, X, INCX, Y, INCY, A];

    ["saxpy", "daxpy", "caxpy", "zaxpy"] Axpy, false, [N, Alpha, X, INCX, Y, INCY];
    ["scopy", "dcopy", "ccopy", "zcopy"] Copy, false, [N, X, INCX, Y, INCY];
    ["sscal", "dscal", "cscal", "zscal"] Scal, false, [N, Alpha, X, INCX];
    ["", "", "csscal", "zdscal"] Scal, false, [N, RealAlpha, X, INCX];
    ["sswap", "dswap", "cswap", "zswap"] Rot, false, [N, X, INCX, Y, INCY];
    ["srot", "drot", "csrot", "zdrot"] Rot, false, [N, X, INCX, Y, INCY, RealAlpha, RealBeta];
    ["srotm", "drotm", "", ""] Rot, false, [N, X, INCX, Y, INCY, Parameters];
    ["sdot", "ddot", "cdotu", "zdotu"] Dot, false, [N, X, INCX, Y, INCY];
    ["", "", "cdotc", "zdotc"] Dot, true, [N, X, INCX, Y, INCY];
    ["snrm2", "dnrm2", "scnrm2", "dznrm2"] Nrm2, false, [N, X, INCX];
    ["sasum", "dasum", "scasum", "dzasum"] Nrm2, false, [N, X, INCX];
    ["isamax", "idamax", "icamax", "izamax"] Iamax, false, [N, X, INCX];
    ["dsdot", "", "", ""] HostOnly, false, [N, X, INCX, Y, INCY];
    ["sdsdot", "", "", ""] HostOnly, false, [N, Alpha, X, INCX, Y, INCY];
    ["srotg", "drotg", "crotg", "zrotg"] HostOnly, false, [Parameters, Parameters, Parameters, Parameters];
    ["srotmg", "drotmg", "", ""] HostOnly, false, [Parameters, Parameters, Parameters, Alpha, Parameters];
};

/// A routine in one precision, such as `dgemm`, by its place in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routine(pub u8);

impl Routine {
    /// Every routine's number is below this.
    pub const LIMIT: usize = FAMILIES.len() * 4;

    /// All of them, level 3 first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::LIMIT as u8)
            .map(Self)
            .filter(|routine| !routine.name().is_empty())
    }

    /// The routine that BLAS calls so.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|routine| routine.name() == name)
    }

    fn family(self) -> &'static Family {
        &FAMILIES[usize::from(self.0 / 4)]
    }

    /// Its name, without any prefix or suffix.
    pub fn name(self) -> &'static str {
        self.family().names[self.precision()]
    }

    /// 0 to 3, for s, d, c and z.
    pub fn precision(self) -> usize {
        usize::from(self.0 % 4)
    }

    /// The `gemm` of the same precision.
    pub fn gemm(self) -> Self {
        Self(self.0 % 4)
    }

    /// What it does.
    pub fn operation(self) -> Operation {
        self.family().operation
    }

    /// Its arguments, without CBLAS's layout or Fortran's string lengths.
    pub fn arguments(self) -> &'static [Argument] {
        self.family().arguments
    }

    /// Whether its elements have an imaginary part.
    pub fn is_complex(self) -> bool {
        self.precision() >= 2
    }

    /// Whether its numbers have 64 bits.
    pub fn is_double(self) -> bool {
        self.0 % 2 == 1
    }

    /// Whether it is Hermitian, or otherwise conjugates an operand unasked.
    pub fn conjugates(self) -> bool {
        self.is_complex() && self.family().conjugates
    }

    /// The bytes in an element.
    pub fn element(self) -> usize {
        [4, 8, 8, 16][self.precision()]
    }

    /// 1, 2 or 3.
    pub fn level(self) -> u8 {
        use Operation::*;
        match self.operation() {
            Gemm | Symm | Syrk | Syr2k | Trmm | Trsm => 3,
            Gemv(_) | Symv(_) | Trmv(_) | Ger | Syr(_) => 2,
            Axpy | Copy | Scal | Rot | Dot | Nrm2 | Iamax | HostOnly => 1,
        }
    }

    /// Whether it returns a complex number, which CBLAS writes through one more argument.
    pub fn returns_complex(self) -> bool {
        self.is_complex() && self.operation() == Operation::Dot
    }

    /// The name of its counterpart in cuBLAS.
    pub fn cublas_name(self) -> String {
        let (first, rest) = self.name().split_at(1);
        format!("cublas{}{rest}_v2", first.to_uppercase())
    }
}
