//! Splits a level 3 call into tiles of its result, and each tile into smaller BLAS calls.
//!
//! Run in order, by any BLAS, these calls give the whole result. That is how the CPU takes over.

use super::arguments::{Array, Call, ONE, Scalar, Trans, conjugate};
use blas_shared::routines::Operation;

/// The most bytes in one block of an operand.
pub const LARGEST_BLOCK: usize = 32 << 20;

/// The three operands of a step, and room for copies to run ahead and behind.
const FEWEST_BLOCKS: usize = 8;

/// Smaller blocks cost more in launches than they gain in overlap.
const SMALLEST_EDGE: usize = 512;

/// A range of rows, columns or terms: where it starts, and its length.
type Part = (usize, usize);

pub struct Plan {
    call: Call,
    /// The rows and columns of a tile, and the terms in one step.
    edges: [usize; 3],
    /// Into how many parts each of those is cut.
    counts: [usize; 3],
    /// So many rows of tiles advance together, because their parts of A fit on the device.
    band: usize,
    /// The bytes that hold any block.
    pub block: usize,
    /// How many blocks the device holds at once.
    pub blocks: usize,
}

fn largest_block([m, n, k]: [usize; 3]) -> usize {
    (m * n).max(m * k).max(k * n)
}

impl Plan {
    /// Takes the most bytes for all blocks. Gives nothing if those are too few.
    pub fn new(call: &Call, budget: usize) -> Option<Self> {
        let element = call.routine.element();
        let dimensions = call.dimensions();
        let room = LARGEST_BLOCK
            .min(budget / FEWEST_BLOCKS / 256 * 256)
            .max((budget / FEWEST_BLOCKS).min(256))
            / element;
        // With about sixteen parts to the largest operand, little is left that cannot overlap.
        let wanted = (largest_block(dimensions) / 16).max(SMALLEST_EDGE * SMALLEST_EDGE);
        let elements = room.min(wanted);
        let edge = match elements.isqrt() {
            0 => return None,
            edge @ ..128 => edge,
            edge => edge / 128 * 128,
        };
        let mut edges = dimensions.map(|length| length.min(edge));
        // Where one dimension is short, the others can be longer. Square blocks must stay square.
        let free: &[usize] = match call.operation() {
            Operation::Gemm => &[0, 1, 2],
            Operation::Syrk | Operation::Syr2k => &[2],
            _ if call.is_left => &[1],
            _ => &[0],
        };
        for &axis in free {
            let others = edges[(axis + 1) % 3].max(edges[(axis + 2) % 3]).max(1);
            edges[axis] = dimensions[axis].min(edges[axis].max(elements / others / edge * edge));
        }
        let counts = [0, 1, 2].map(|axis| dimensions[axis].div_ceil(edges[axis].max(1)).max(1));
        let bytes = largest_block(edges) * element;
        let block = bytes.next_multiple_of(if bytes > 256 { 256 } else { element });
        let [rows, columns, terms] = counts;
        let needed = (rows + columns) * terms + (rows * columns).min(FEWEST_BLOCKS);
        let blocks = needed.min(budget / block);
        Some(Self {
            call: *call,
            edges,
            counts,
            band: match blocks < needed {
                true => (blocks.saturating_sub(4) / terms)
                    .saturating_sub(2)
                    .clamp(1, rows),
                false => 1,
            },
            block,
            blocks,
        })
    }

    pub fn tiles(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    pub fn is_one_step(&self) -> bool {
        self.counts == [1; 3]
    }

    /// How many times over the inputs are copied, because they do not all fit.
    pub fn passes(&self) -> f64 {
        let [rows, columns, terms] = self.counts;
        match self.blocks >= (rows + columns) * terms {
            true => 1.0,
            false if self.blocks < 3 * terms => rows.max(columns) as f64,
            false => rows.div_ceil(self.band) as f64,
        }
    }

    fn part(&self, axis: usize, index: usize) -> Part {
        let (edge, length) = (self.edges[axis], self.call.dimensions()[axis]);
        (index * edge, edge.min(length - index * edge))
    }

    /// The block of an array that starts at this row and column of its transpose, if `trans` says so.
    fn at(&self, slot: usize, trans: Trans, row: Part, column: Part) -> Array {
        let (row, column) = match trans {
            Trans::N => (row.0, column.0),
            _ => (column.0, row.0),
        };
        let Array { address, stride } = self.call.arrays[slot];
        Array {
            address: address + (row + column * stride as usize) * self.call.routine.element(),
            stride,
        }
    }

    fn gemm(&self, trans: [Trans; 2], parts: [Part; 3], alpha: Scalar, arrays: [Array; 3]) -> Call {
        let [m, n, k] = parts.map(|part| part.1);
        Call {
            trans,
            m,
            n,
            k,
            alpha,
            arrays,
            ..Call::new(self.call.routine.gemm())
        }
    }

    /// The calls that make a tile. There are none for a tile outside the triangle that is updated.
    pub fn steps(&self, tile: usize) -> Vec<Call> {
        if self.call.is_triangular() {
            return self.triangular_steps(tile);
        }
        let first = tile / (self.band * self.counts[1]) * self.band;
        let within = tile - first * self.counts[1];
        let height = self.band.min(self.counts[0] - first);
        let rows = self.part(0, first + within % height);
        let columns = self.part(1, within / height);
        let mut steps = Vec::new();
        for index in 0..self.counts[2] {
            self.add_terms([rows, columns, self.part(2, index)], &mut steps);
        }
        for (index, step) in steps.iter_mut().enumerate() {
            step.beta = if index == 0 { self.call.beta } else { ONE };
        }
        steps
    }

    fn add_terms(&self, parts: [Part; 3], steps: &mut Vec<Call>) {
        use Trans::N;
        let (call, [rows, columns, terms]) = (&self.call, parts);
        let c = self.at(2, N, rows, columns);
        let own = |a, b| Call {
            m: rows.1,
            n: columns.1,
            k: terms.1,
            arrays: [a, b, c],
            ..*call
        };
        match call.operation() {
            Operation::Gemm => steps.push(own(
                self.at(0, call.trans[0], rows, terms),
                self.at(1, call.trans[1], terms, columns),
            )),
            Operation::Symm => {
                let ((down, across), b) = match call.is_left {
                    true => ((rows, terms), self.at(1, N, terms, columns)),
                    false => ((terms, columns), self.at(1, N, rows, terms)),
                };
                let is_stored = (down.0 < across.0) == call.is_upper;
                let trans = if is_stored { N } else { call.mirror() };
                let a = self.at(0, trans, down, across);
                steps.push(match call.is_left {
                    _ if down == across => own(a, b),
                    true => self.gemm([trans, N], parts, call.alpha, [a, b, c]),
                    false => self.gemm([N, trans], parts, call.alpha, [b, a, c]),
                });
            }
            _ => {
                let trans = call.trans[0];
                let panel = |slot, part| self.at(slot, trans, part, terms);
                let product = |left, right, alpha| {
                    let arrays = [panel(left, rows), panel(right, columns), c];
                    self.gemm([trans, call.opposite(trans)], parts, alpha, arrays)
                };
                if rows == columns {
                    steps.push(own(panel(0, rows), panel(1, rows)));
                } else if (rows.0 < columns.0) != call.is_upper {
                    // The other triangle is left alone.
                } else if call.operation() == Operation::Syrk {
                    steps.push(product(0, 0, call.alpha));
                } else {
                    let second = if call.routine.conjugates() {
                        conjugate(call.alpha)
                    } else {
                        call.alpha
                    };
                    steps.extend([product(0, 1, call.alpha), product(1, 0, second)]);
                }
            }
        }
    }

    /// A solution needs the tiles that were solved before it; a product, those not yet overwritten.
    fn triangular_steps(&self, tile: usize) -> Vec<Call> {
        use Trans::N;
        let (call, count) = (&self.call, self.counts[2]);
        let (trans, solves) = (call.trans[0], call.operation() == Operation::Trsm);
        let needs_earlier = (call.is_upper == (trans == N)) != call.is_left;
        let index = if needs_earlier == solves {
            tile % count
        } else {
            count - 1 - tile % count
        };
        let diagonal = self.part(2, index);
        let panel = self.part(call.is_left.into(), tile / count);
        let (rows, columns) = match call.is_left {
            true => (diagonal, panel),
            false => (panel, diagonal),
        };
        let b = self.at(1, N, rows, columns);
        let mut own = Call {
            m: rows.1,
            n: columns.1,
            arrays: [self.at(0, N, diagonal, diagonal), b, b],
            ..*call
        };
        let alpha = if solves { [-1.0, 0.0] } else { call.alpha };
        let others = if needs_earlier {
            0..index
        } else {
            index + 1..count
        };
        let product = |other| {
            let terms = self.part(2, other);
            // The first factor has the tile's rows, and the second its columns.
            let (slots, trans) = match call.is_left {
                true => ([0, 1], [trans, N]),
                false => ([1, 0], [N, trans]),
            };
            let first = self.at(slots[0], trans[0], rows, terms);
            let second = self.at(slots[1], trans[1], terms, columns);
            self.gemm(trans, [rows, columns, terms], alpha, [first, second, b])
        };
        let mut steps: Vec<_> = others.map(product).collect();
        if let Some(first) = steps.first_mut().filter(|_| solves) {
            (first.beta, own.alpha) = (call.alpha, ONE);
        }
        steps.insert(if solves { steps.len() } else { 0 }, own);
        steps
    }
}

#[cfg(test)]
mod tests;
