//! The memory that a call reads and writes.

use super::arguments::{Call, Trans, ZERO};
use blas_shared::routines::{Argument, Operation, Storage};
use std::ops::Range;

/// No array is larger than the address space, and below this no arithmetic on sizes overflows.
const LARGEST: u128 = 1 << 48;

/// Columns of elements. A vector with gaps is one row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Region {
    pub address: usize,
    pub rows: usize,
    pub columns: usize,
    /// In elements, from one column to the next.
    pub stride: usize,
    pub element: usize,
}

impl Region {
    pub fn elements(&self) -> usize {
        self.rows * self.columns
    }

    /// Without the gaps.
    pub fn bytes(&self) -> usize {
        self.elements() * self.element
    }

    /// With the gaps.
    pub fn span(&self) -> Range<usize> {
        let elements = match self.elements() {
            0 => 0,
            _ => (self.columns - 1) * self.stride + self.rows,
        };
        self.address..self.address + elements * self.element
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    Upper,
    Lower,
}

#[derive(Clone, Copy)]
pub struct Operand {
    /// Its place among the call's arrays.
    pub slot: usize,
    pub region: Region,
    pub is_vector: bool,
    pub is_read: bool,
    pub is_written: bool,
    /// If only that much of it is written.
    pub triangle: Option<Triangle>,
}

enum Shape {
    Matrix(usize, usize),
    Vector(usize),
    /// A triangle of that order.
    Packed(usize),
}

impl Call {
    fn shape(&self, slot: usize) -> Shape {
        use {Operation::*, Shape::*};
        let &Self { m, n, k, .. } = self;
        let stored = |trans, rows, columns| match trans {
            Trans::N => Matrix(rows, columns),
            _ => Matrix(columns, rows),
        };
        let order = if self.is_left { m } else { n };
        match (self.operation(), slot) {
            (Gemm, 0) => stored(self.trans[0], m, k),
            (Gemm, 1) => stored(self.trans[1], k, n),
            (Symm | Trmm | Trsm, 0) => Matrix(order, order),
            (Gemm | Symm | Trmm | Trsm, _) | (Gemv(Storage::Full) | Ger, 0) => Matrix(m, n),
            (Syrk | Syr2k, 0 | 1) => stored(self.trans[0], n, k),
            (Syrk | Syr2k, _) => Matrix(n, n),
            (Gemv(_), 0) => Matrix((self.kl + self.ku).saturating_add(1), n),
            (Gemv(_), _) if (slot == 1) != (self.trans[0] == Trans::N) => Vector(m),
            (Ger, 1) => Vector(m),
            (Symv(storage) | Trmv(storage) | Syr(storage), 0) => match storage {
                Storage::Full => Matrix(n, n),
                Storage::Band => Matrix(k + 1, n),
                Storage::Packed => Packed(n),
            },
            _ => Vector(n),
        }
    }

    fn slots(&self) -> impl Iterator<Item = usize> {
        (0..3).filter(|slot| self.has(Argument::Data(*slot)))
    }

    /// Whether the dimensions and strides are such as every BLAS takes, and treats alike.
    pub(super) fn is_sound(&self) -> bool {
        let is_alone = self.routine.level() == 1 && !self.has(Argument::Data(2));
        self.slots().all(|slot| {
            let stride = self.arrays[slot].stride;
            let step = u128::from(stride.unsigned_abs());
            let (fits, elements) = match self.shape(slot) {
                Shape::Matrix(rows, columns) => {
                    (stride > 0 && step >= rows as u128, step * columns as u128)
                }
                Shape::Vector(length) => (
                    stride > 0 || (stride < 0 && !is_alone),
                    step * length as u128,
                ),
                Shape::Packed(order) => (true, order as u128 * order as u128),
            };
            fits && elements < LARGEST && (self.arrays[slot].address as u128) < LARGEST << 9
        })
    }

    pub fn operand(&self, slot: usize) -> Operand {
        use Operation::*;
        let stride = self.arrays[slot].stride.unsigned_abs() as usize;
        let shape = self.shape(slot);
        let (rows, columns, stride) = match shape {
            Shape::Matrix(rows, columns) => (rows, columns, stride),
            Shape::Vector(length) if stride == 1 => (length, 1, length),
            Shape::Vector(length) => (1, length, stride),
            Shape::Packed(order) => (order * (order + 1) / 2, 1, order * (order + 1) / 2),
        };
        let operation = self.operation();
        let is_written = match operation {
            Gemm | Symm | Syrk | Syr2k | Gemv(_) | Symv(_) | Axpy | Copy => slot == 2,
            Trmm | Trsm | Trmv(_) | Scal => slot == 1,
            Ger | Syr(_) => slot == 0,
            Rot => true,
            Dot | Nrm2 | Iamax | HostOnly => false,
        };
        let is_read = match operation {
            Rot => true,
            Copy => !is_written,
            _ if is_written => self.beta != ZERO,
            _ => self.alpha != ZERO,
        };
        let is_half = is_written && matches!(operation, Syrk | Syr2k | Syr(Storage::Full));
        Operand {
            slot,
            region: Region {
                address: self.arrays[slot].address,
                rows,
                columns,
                stride,
                element: self.routine.element(),
            },
            is_vector: matches!(shape, Shape::Vector(_)),
            is_read,
            is_written,
            triangle: is_half.then_some(if self.is_upper {
                Triangle::Upper
            } else {
                Triangle::Lower
            }),
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.slots().map(|slot| self.operand(slot))
    }

    /// For level 3, the floating-point operations. For the others, memory is what takes the time.
    pub fn work(&self) -> f64 {
        if self.routine.level() < 3 {
            return self.operands().map(|it| it.region.bytes() as f64).sum();
        }
        let products: f64 = self.dimensions().iter().map(|&it| it as f64).product();
        let is_half = self.is_triangular() || self.operation() == Operation::Syrk;
        products
            * if is_half { 1.0 } else { 2.0 }
            * if self.routine.is_complex() { 4.0 } else { 1.0 }
    }

    /// The result of a level 3 call.
    pub fn output(&self) -> Operand {
        self.operand(if self.is_triangular() { 1 } else { 2 })
    }

    /// Whether an array that is written shares elements with another, so that order decides the result.
    pub fn overlaps_itself(&self) -> bool {
        let meet = |a: &Region, b: &Region| {
            let (first, second) = (a.span(), b.span());
            if first.start.max(second.start) >= first.end.min(second.end) {
                return false;
            }
            // LAPACK passes blocks of one matrix, whose spans interleave.
            self.routine.level() == 1 || a.address == b.address
        };
        self.operands().filter(|it| it.is_written).any(|written| {
            self.operands()
                .any(|other| other.slot != written.slot && meet(&written.region, &other.region))
        })
    }

    /// Points the call at a dense copy of an operand.
    pub fn use_copy(&mut self, operand: &Operand, address: usize) {
        let array = &mut self.arrays[operand.slot];
        array.address = address;
        array.stride = match operand.is_vector {
            true => array.stride.signum(),
            false => operand.region.rows.max(1) as i64,
        };
    }
}
