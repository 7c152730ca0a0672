//! Memory in rows, which is saved and hashed as if no gaps lay between them.

use std::ops::Range;

/// Slices of rows of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    /// The first byte.
    pub address: u64,
    /// Bytes a row.
    pub width: u64,
    /// Rows a slice.
    pub height: u64,
    /// Slices.
    pub depth: u64,
    /// From one row to the next.
    pub pitch: u64,
    /// From one slice to the next.
    pub slice_pitch: u64,
}

impl Rows {
    /// One row.
    pub fn linear(range: Range<u64>) -> Self {
        Self {
            address: range.start,
            width: range.end.saturating_sub(range.start),
            height: 1,
            depth: 1,
            ..Self::default()
        }
    }

    /// The bytes in the rows.
    pub fn bytes(&self) -> u64 {
        (self.width.saturating_mul(self.height)).saturating_mul(self.depth)
    }

    /// From the first byte to the end of the last row.
    pub fn range(&self) -> Range<u64> {
        if self.bytes() == 0 {
            return self.address..self.address;
        }
        let rows = self.pitch.saturating_mul(self.height - 1);
        let slices = self.slice_pitch.saturating_mul(self.depth - 1);
        let reach = self.width.saturating_add(rows).saturating_add(slices);
        self.address..self.address.saturating_add(reach)
    }

    /// Whether its range shares an address with another's.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (self.range(), other.range());
        own.start < other.end && other.start < own.end
    }

    /// Where so many of its bytes from an offset on lie: each piece's address, and its place among them.
    pub fn pieces(self, offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let at = Some(offset + done as u64).filter(|at| done < length && *at < self.bytes())?;
            let (row, column) = (at / self.width, at % self.width);
            let (slice, row) = (row / self.height, row % self.height);
            let start = done;
            done += (self.width - column).min((length - done) as u64) as usize;
            let inside = (slice.wrapping_mul(self.slice_pitch))
                .wrapping_add(row.wrapping_mul(self.pitch))
                .wrapping_add(column);
            Some((self.address.wrapping_add(inside), start..done))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_leave_out_the_gaps() {
        let rows = Rows {
            address: 1000,
            width: 4,
            height: 2,
            depth: 2,
            pitch: 10,
            slice_pitch: 100,
        };
        assert_eq!((rows.bytes(), rows.range()), (16, 1000..1114));
        let pieces = Vec::from_iter(rows.pieces(6, 7));
        assert_eq!(pieces, [(1012, 0..2), (1100, 2..6), (1110, 6..7)]);
    }
}
