//! The tables that `summary` has for a trace from `--gpu-time` or `--backtrace`.

use crate::table::{Table, grouped};
use analysis::gpu_times::GpuTotal;
use analysis::summary::Summary;
use cuda_api::text::clipped;
use trace_format::duration;

/// Kernels by their time on the GPU, with names of up to `characters`.
pub fn gpu_times(summary: &Summary, characters: usize) -> Table<6> {
    let kernels = summary
        .kernels
        .iter()
        .filter_map(|row| Some((row.gpu?, row.demangled.as_str())));
    let graphs = summary
        .graphs_gpu
        .map(|gpu| (gpu, "(graphs, each timed as a whole)"));
    let mut timed: Vec<_> = kernels.chain(graphs).collect();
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

/// Launches by the library that made them.
pub fn callers(summary: &Summary) -> Table<2> {
    let rows = summary
        .callers
        .iter()
        .map(|row| [grouped(row.launches), row.library.clone()]);
    Table {
        headings: [">Launches", "Called from"],
        rows: rows.collect(),
    }
}
