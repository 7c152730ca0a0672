//! Collects the rows of one row group, column by column.

use crate::columns::{COLUMNS, Column};

/// A batch is full with this many rows, or this many bytes of text.
const ROWS: u32 = 1 << 17;
const TEXT_BYTES: usize = 32 << 20;

/// The values of one column. Most columns are null in most rows, which then cost nothing.
#[derive(Clone, Default)]
pub struct Values {
    /// The rows that have a value.
    pub rows: Vec<u32>,
    /// For each of those: its number, or where its text ends.
    pub numbers: Vec<i64>,
    pub text: Vec<u8>,
}

pub struct Batch {
    /// How many rows are complete.
    pub rows: u32,
    pub columns: Vec<Values>,
    text_bytes: usize,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            rows: 0,
            columns: vec![Values::default(); COLUMNS.len()],
            text_bytes: 0,
        }
    }
}

impl Batch {
    /// Sets a number or boolean of the open row. One from 2^63 up is stored as its bits.
    #[inline]
    pub fn number(&mut self, column: Column, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            let values = &mut self.columns[column as usize];
            values.rows.push(self.rows);
            values.numbers.push(value.into() as i64);
        }
    }

    /// Sets a text of the open row to the UTF-8 that `write` appends.
    #[inline]
    pub fn written(&mut self, column: Column, write: impl FnOnce(&mut Vec<u8>)) {
        let text = &mut self.columns[column as usize].text;
        let start = text.len();
        write(text);
        let end = text.len();
        self.text_bytes += end - start;
        self.number(column, Some(end as u64));
    }

    /// Sets a text of the open row.
    #[inline]
    pub fn text(&mut self, column: Column, value: Option<&str>) {
        if let Some(value) = value {
            self.written(column, |out| out.extend_from_slice(value.as_bytes()));
        }
    }

    /// Completes the open row, and tells whether the batch is full.
    #[inline]
    pub fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.rows >= ROWS || self.text_bytes >= TEXT_BYTES
    }
}
