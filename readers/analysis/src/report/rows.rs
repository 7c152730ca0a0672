//! The rows of one table of the page, kept within a size.

use serde_json::Value;
use std::collections::VecDeque;

/// JSON that can stand in a `<script>`, which only `</` and `<!` can end or upset.
pub fn script_safe(value: &Value) -> String {
    value
        .to_string()
        .replace("</", "\\u003c/")
        .replace("<!", "\\u003c!")
}

pub struct Rows {
    kept: VecDeque<String>,
    bytes: usize,
    budget: usize,
    /// How many there was no room for.
    pub dropped: u64,
}

impl Rows {
    pub fn new(budget: usize) -> Self {
        Self {
            kept: VecDeque::new(),
            bytes: 0,
            budget,
            dropped: 0,
        }
    }

    /// Keeps the first rows, as many as fit.
    pub fn of(budget: usize, rows: impl IntoIterator<Item = Value>) -> Self {
        let mut all = Self::new(budget);
        rows.into_iter().for_each(|row| all.push(|| row));
        all
    }

    /// Adds a row, unless it or an earlier one did not fit.
    pub fn push(&mut self, row: impl FnOnce() -> Value) {
        let row = (self.dropped == 0).then(|| script_safe(&row()));
        match row.filter(|row| self.bytes + row.len() < self.budget) {
            Some(row) => self.keep(row),
            None => self.dropped += 1,
        }
    }

    /// Adds a row, and drops the oldest to make room.
    pub fn push_out(&mut self, row: &Value) {
        self.keep(script_safe(row));
        while self.bytes > self.budget {
            self.bytes -= self.kept.pop_front().map_or(0, |old| old.len() + 1);
            self.dropped += 1;
        }
    }

    fn keep(&mut self, row: String) {
        self.bytes += row.len() + 1;
        self.kept.push_back(row);
    }

    pub fn count(&self) -> u64 {
        self.kept.len() as u64
    }
}

/// The rows of all these as one JSON array.
pub fn array<'a>(tables: impl IntoIterator<Item = &'a Rows>) -> String {
    let rows = tables.into_iter().flat_map(|table| &table.kept);
    format!(
        "[{}]",
        rows.map(String::as_str).collect::<Vec<_>>().join(",")
    )
}
