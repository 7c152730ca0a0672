//! The rows of one table of the page, kept within a size.

use super::limits::CALL_LINES;
use crate::limits::LINE_CHARACTERS;
use cuda_api::text::{clipped, counted};
use serde_json::Value;

/// JSON that can stand in a `<script>`, which only `</` and `<!` can end or upset.
pub fn script_safe(value: &Value) -> String {
    value
        .to_string()
        .replace("</", "\\u003c/")
        .replace("<!", "\\u003c!")
}

pub struct Rows {
    pub kept: Vec<Value>,
    /// The bytes that are left.
    room: usize,
    /// How many there was no room for.
    pub dropped: u64,
}

impl Rows {
    /// Keeps the first rows, as many as fit.
    pub fn of(room: usize, rows: impl IntoIterator<Item = Value>) -> Self {
        let mut all = Self {
            kept: Vec::new(),
            room,
            dropped: 0,
        };
        rows.into_iter().for_each(|row| all.push(|| row));
        all
    }

    /// Adds a row, unless it or an earlier one did not fit.
    pub fn push(&mut self, row: impl FnOnce() -> Value) {
        let row = (self.dropped == 0).then(row);
        match row.and_then(|row| Some((self.room.checked_sub(script_safe(&row).len() + 1)?, row))) {
            Some((room, row)) => {
                self.room = room;
                self.kept.push(row);
            }
            None => self.dropped += 1,
        }
    }
}

/// A call's lines as one text. A long one keeps its end, which has the status or the geometry.
pub fn clipped_lines(lines: &[String]) -> String {
    const TAIL: usize = 120;
    let clip = |line: &String| match line.char_indices().nth_back(TAIL) {
        Some((at, _)) => clipped(&line[..at], LINE_CHARACTERS) + &line[at..],
        None => line.clone(),
    };
    let mut kept: Vec<_> = lines.iter().take(CALL_LINES).map(clip).collect();
    if lines.len() > CALL_LINES {
        kept.push(format!(
            "    and {}",
            counted((lines.len() - CALL_LINES) as u64, "more line")
        ));
    }
    kept.join("\n")
}
