//! The part of `summary` on who holds memory.

use crate::table::{Table, grouped};
use crate::terminal::Terminal;
use analysis::summary::{Holder, Holding};
use cuda_api::text::counted;
use std::io::{self, Write};
use trace_format::size;

/// The rows of each table, without `--all`.
const ROWS: usize = 10;

/// The line on caching allocators, if there are any.
pub fn print_blocks(holding: &Holding, terminal: &mut Terminal) -> io::Result<()> {
    let Some(blocks) = holding.blocks else {
        return Ok(());
    };
    writeln!(
        terminal,
        "allocator: {}; peak {} used and {} reserved; at the end {} used and {} reserved",
        counted(blocks.count, "block"),
        size::format(blocks.peak_bytes),
        size::format(blocks.peak_reserved_bytes),
        size::format(blocks.live_bytes),
        size::format(blocks.reserved_bytes),
    )
}

fn table(heading: &'static str, holders: &[Holder]) -> Table<3> {
    let row = |holder: &Holder| {
        let line = holder.python.as_ref().map(ToString::to_string);
        [
            size::format(holder.bytes),
            grouped(holder.count),
            line.unwrap_or_else(|| "no known line".to_owned()),
        ]
    };
    let has_lines = holders.iter().any(|holder| holder.python.is_some());
    Table {
        headings: [heading, ">Count", "Allocated at"],
        rows: holders.iter().filter(|_| has_lines).map(row).collect(),
    }
}

pub fn print_tables(holding: &Holding, all: bool, terminal: &mut Terminal) -> io::Result<()> {
    let limit = if all { usize::MAX } else { ROWS };
    if let Some(used) = holding
        .peak_used_bytes
        .filter(|_| !holding.holders.is_empty())
    {
        let what = match holding.blocks {
            Some(_) => "in blocks, and in allocations that have none",
            None => "in allocations, which a pool may have given to other lines",
        };
        writeln!(
            terminal,
            "\nAt the peak, {} was in use {what}.",
            size::format(used)
        )?;
    }
    table(">Held at the peak", &holding.holders).print(limit, terminal)?;
    match &holding.out_of_memory {
        Some(last) => table(">Held when memory ran out", &last.held.holders).print(limit, terminal),
        None => Ok(()),
    }
}
