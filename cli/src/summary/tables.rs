//! The tables of `summary`.

use crate::table::{Table, grouped};
use crate::terminal::Terminal;
use analysis::gpu_times::GpuTotal;
use analysis::summary::{Activity, FunctionRow, Summary};
use cuda_api::text::clipped;
use std::io::{self, Write};
use trace_format::{duration, size};

const ROWS: usize = 20;
pub const NAME_CHARACTERS: usize = 160;

pub fn side_by_side(summaries: &[Summary]) -> Table<9> {
    let row = |summary: &Summary| {
        let mut stuck: Vec<_> = summary
            .unfinished
            .iter()
            .map(|call| call.function.as_str())
            .collect();
        stuck.sort_unstable();
        stuck.dedup();
        [
            summary
                .rank
                .map_or("-".to_owned(), |rank| format!("rank {rank}")),
            summary.host.clone(),
            summary.process.clone(),
            summary.pid.to_string(),
            grouped(summary.calls),
            grouped(summary.launches),
            grouped(summary.failed),
            duration::format(summary.span_ns),
            stuck.join(", "),
        ]
    };
    let headings = [
        "Rank",
        "Host",
        "Process",
        ">PID",
        ">Calls",
        ">Launches",
        ">Failed",
        ">Span",
        "Inside",
    ];
    Table {
        headings,
        rows: summaries.iter().map(row).collect(),
    }
}

fn function_row(row: &FunctionRow) -> [String; 6] {
    // A total of only the timed calls would mislead.
    let time = |known: bool, ns: u64| {
        if known {
            duration::format(ns)
        } else {
            "-".to_owned()
        }
    };
    [
        row.name.clone(),
        grouped(row.calls),
        grouped(row.failed),
        time(row.timed == row.calls, row.total_ns),
        time(row.timed > 0, row.total_ns / row.timed.max(1)),
        time(row.timed > 0, row.max_ns),
    ]
}

pub fn print(summary: &Summary, all: bool, terminal: &mut Terminal) -> io::Result<()> {
    let (limit, characters) = if all {
        (usize::MAX, usize::MAX)
    } else {
        (ROWS, NAME_CHARACTERS)
    };
    let optional = |number: Option<u32>| number.map_or("-".to_owned(), |number| number.to_string());

    let rows = summary.functions.iter().map(function_row).collect();
    Table {
        headings: [
            "Function", ">Calls", ">Failed", ">Total", ">Mean", ">Longest",
        ],
        rows,
    }
    .print(limit, terminal)?;

    let rows = summary.errors.iter().map(|row| {
        [
            row.status.clone(),
            row.function.to_owned(),
            grouped(row.calls),
            match (row.routine, row.injected) {
                (true, _) => "routine",
                (_, true) => "injected",
                _ => "",
            }
            .to_owned(),
        ]
    });
    Table {
        headings: ["Error", "Function", ">Calls", ""],
        rows: rows.collect(),
    }
    .print(limit, terminal)?;

    gpu_times(summary, characters).print(limit, terminal)?;
    if summary.gpu.timed_by_events > 0 {
        let count = grouped(summary.gpu.timed_by_events);
        writeln!(
            terminal,
            "Without CUPTI, events timed {count} of these. Each may be a microsecond or two off, and some by as long as their launch call took."
        )?;
    }
    if summary.options.gpu_time && summary.gpu.untimed > 0 {
        let (untimed, all) = (grouped(summary.gpu.untimed), grouped(summary.launches));
        writeln!(
            terminal,
            "Launches with no GPU time of their own: {untimed} of {all}."
        )?;
    }
    operations(summary, characters).print(limit, terminal)?;
    // A checklist is of no use in part.
    libraries(summary).print(usize::MAX, terminal)?;
    callers(summary).print(limit, terminal)?;
    let lines = (summary.lines.iter()).map(|row| (row.python.to_string(), row.activity));
    places("Python line", lines).print(limit, terminal)?;
    let ranges = (summary.ranges.iter()).map(|row| (clipped(&row.name, characters), row.activity));
    places("Range", ranges).print(limit, terminal)?;

    let rows = summary.kernels.iter().map(|row| {
        [
            grouped(row.launches),
            grouped(row.graph_launches),
            optional(row.module),
            optional(row.registers),
            clipped(&row.demangled, characters),
        ]
    });
    Table {
        headings: [">Launches", ">By graphs", ">Module", ">Registers", "Kernel"],
        rows: rows.collect(),
    }
    .print(limit, terminal)?;

    let mut modules: Vec<_> = summary.modules.iter().collect();
    // Those with trouble must not fall off the end of the table.
    modules.sort_by_key(|row| row.is_sound());
    let rows = modules.iter().map(|row| {
        let status = row.status.clone().unwrap_or("-".to_owned());
        [
            row.number.to_string(),
            row.kind.clone(),
            match row.bytes {
                0 => "-".to_owned(),
                bytes => size::format(bytes),
            },
            status,
            row.problem.clone().unwrap_or_default(),
        ]
    });
    Table {
        headings: [">Module", "Kind", ">Size", "Load", ""],
        rows: rows.collect(),
    }
    .print(limit, terminal)
}

/// Kernels by their time on the GPU, with names of up to `characters`.
fn gpu_times(summary: &Summary, characters: usize) -> Table<6> {
    let kernels = summary
        .kernels
        .iter()
        .filter_map(|row| Some((row.gpu?, row.demangled.as_str())));
    let others = [
        (summary.gpu.whole_graphs, "(graphs, each timed as a whole)"),
        (summary.gpu.copies_gpu, "(copies and memsets)"),
    ];
    let others = others
        .into_iter()
        .filter_map(|(gpu, name)| Some((gpu?, name)));
    let mut timed: Vec<_> = kernels.chain(others).collect();
    timed.sort_by_key(|(gpu, _)| std::cmp::Reverse(gpu.total_ns));
    let all_ns: f64 = timed.iter().map(|(gpu, _)| gpu.total_ns as f64).sum();
    let row = |(gpu, name): (GpuTotal, &str)| {
        [
            duration::format(gpu.total_ns),
            format!("{:.1}%", 100.0 * gpu.total_ns as f64 / all_ns.max(1.0)),
            grouped(gpu.launches),
            duration::format(gpu.total_ns / gpu.launches.max(1)),
            duration::format(gpu.max_ns),
            clipped(name, characters),
        ]
    };
    Table {
        headings: [
            ">GPU time",
            ">Share",
            ">Timed",
            ">Mean",
            ">Longest",
            "Kernel",
        ],
        rows: timed.into_iter().map(row).collect(),
    }
}

/// What was done at each line, or in each range.
fn places(heading: &'static str, rows: impl Iterator<Item = (String, Activity)>) -> Table<5> {
    let bytes = |bytes| match bytes {
        0 => "-".to_owned(),
        bytes => size::format(bytes),
    };
    let row = |(name, done): (String, Activity)| {
        [
            grouped(done.launches),
            done.gpu_ns.map_or("-".to_owned(), duration::format),
            bytes(done.allocated_bytes),
            bytes(done.block_bytes),
            name,
        ]
    };
    Table {
        headings: [
            ">Launches",
            ">GPU time",
            ">Allocated",
            ">In blocks",
            heading,
        ],
        rows: rows.map(row).collect(),
    }
}

/// Launches by the library that made them.
fn callers(summary: &Summary) -> Table<2> {
    let rows = summary
        .callers
        .iter()
        .map(|row| [grouped(row.launches), row.library.clone()]);
    Table {
        headings: [">Launches", "Called from"],
        rows: rows.collect(),
    }
}

/// What the libraries computed.
fn operations(summary: &Summary, characters: usize) -> Table<4> {
    let rows = summary.operations.iter().map(|row| {
        let operation = row.operation.as_ref().map(|text| format!(": {text}"));
        [
            row.gpu_ns.map_or("-".to_owned(), duration::format),
            grouped(row.calls),
            grouped(row.launches),
            clipped(
                &format!("{}{}", row.function, operation.unwrap_or_default()),
                characters,
            ),
        ]
    });
    Table {
        headings: [">GPU time", ">Calls", ">Launches", "Operation"],
        rows: rows.collect(),
    }
}

/// Every function of a library that was called, with the types seen.
fn libraries(summary: &Summary) -> Table<4> {
    let rows = summary.libraries.iter().map(|row| {
        let types = Vec::from_iter(row.types.iter().copied()).join(", ");
        [
            row.library.to_owned(),
            row.function.to_owned(),
            grouped(row.calls),
            types,
        ]
    });
    Table {
        headings: ["Library", "Function", ">Calls", "Types"],
        rows: rows.collect(),
    }
}
