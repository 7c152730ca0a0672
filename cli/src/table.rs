//! Prints rows in aligned columns.

use crate::terminal::Terminal;
use cuda_api::text::escape;
use std::io::{self, Write};

/// A table. A heading that starts with `>` stands over numbers, which are aligned to the right.
pub struct Table<const N: usize> {
    pub headings: [&'static str; N],
    pub rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    /// Prints the first `limit` rows after a blank line, unless there are none.
    pub fn print(&self, limit: usize, terminal: &mut Terminal) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let headings = self
            .headings
            .map(|heading| heading.trim_start_matches('>').to_owned());
        let shown = self
            .rows
            .iter()
            .take(limit)
            .map(|row| row.each_ref().map(|cell| escape(cell).into_owned()));
        let rows: Vec<_> = [headings].into_iter().chain(shown).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        writeln!(terminal)?;
        for (index, row) in rows.iter().enumerate() {
            let cells =
                row.iter()
                    .zip(widths)
                    .zip(self.headings)
                    .map(|((cell, width), heading)| {
                        let padding = " ".repeat(width - cell.chars().count());
                        if heading.starts_with('>') {
                            padding + cell
                        } else {
                            cell.clone() + &padding
                        }
                    });
            let style = if index == 0 {
                terminal.styles.strong
            } else {
                Default::default()
            };
            writeln!(
                terminal,
                "{style}{}{style:#}",
                cells.collect::<Vec<_>>().join("  ").trim_end()
            )?;
        }
        if self.rows.len() > limit {
            writeln!(
                terminal,
                "and {} more (--all lists them)",
                self.rows.len() - limit
            )?;
        }
        Ok(())
    }
}

/// A number with its thousands set apart.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
