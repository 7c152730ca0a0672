//! The counters behind the closing table, laid out so that processes can share them in one mapping.

use crate::routines::Routine;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use trace_format::{duration, size};

/// Threads beyond this many at once share counters, and may lose counts.
const MOST_THREADS: usize = 8192;

const HEADINGS: &str =
    "routine   CPU calls   CPU time  GPU calls   GPU time      to GPU    from GPU\n";

/// A thread's calls of one routine on the CPU.
#[repr(C)]
#[allow(missing_docs)]
pub struct OnCpu {
    pub calls: AtomicU64,
    pub nanoseconds: AtomicU64,
}

/// All calls of one routine on the GPU.
#[repr(C)]
#[allow(missing_docs)]
pub struct OnGpu {
    pub calls: AtomicU64,
    pub nanoseconds: AtomicU64,
    pub bytes_to_gpu: AtomicU64,
    pub bytes_from_gpu: AtomicU64,
}

/// Counters that one thread at a time writes, so that they need no locked instruction.
#[repr(C, align(64))]
pub struct ThreadCounters {
    /// Whether a thread has it.
    pub is_taken: AtomicBool,
    /// By routine.
    pub routines: [OnCpu; Routine::LIMIT],
}

/// Everything that is counted. All zeros is an empty tally.
#[repr(C)]
pub struct Tally {
    /// Whether the options and the device have been reported.
    pub has_printed_settings: AtomicBool,
    /// Whether the loss of the GPU has been reported.
    pub has_warned: AtomicBool,
    /// Calls that would have gained from the GPU, had it been started.
    pub too_early: AtomicU64,
    /// Operands that the GPU found in managed memory.
    pub hits: AtomicU64,
    /// Operands that were copied.
    pub misses: AtomicU64,
    /// Managed memory that is held now.
    pub managed_bytes: AtomicU64,
    /// By routine.
    pub on_gpu: [OnGpu; Routine::LIMIT],
    used: AtomicUsize,
    threads: [ThreadCounters; MOST_THREADS],
}

/// One line of the closing table. The names are the keys that `--table` writes.
#[derive(Debug, serde::Serialize)]
#[allow(missing_docs)]
pub struct Row {
    pub routine: &'static str,
    pub cpu_calls: u64,
    pub cpu_ns: u64,
    pub gpu_calls: u64,
    pub gpu_ns: u64,
    pub bytes_to_gpu: u64,
    pub bytes_from_gpu: u64,
}

impl Tally {
    /// Counters for the calling thread.
    pub fn claim(&self) -> &ThreadCounters {
        let free = self.threads.iter().position(|thread| {
            !thread.is_taken.load(Relaxed) && !thread.is_taken.swap(true, Relaxed)
        });
        let index = free.unwrap_or(MOST_THREADS - 1);
        self.used.fetch_max(index + 1, Relaxed);
        &self.threads[index]
    }

    /// The routines that were called, those that took longest first.
    pub fn rows(&self) -> Vec<Row> {
        let threads = &self.threads[..self.used.load(Relaxed).min(MOST_THREADS)];
        let row = |routine: Routine| {
            let index = usize::from(routine.0);
            let sum = |counter: fn(&OnCpu) -> &AtomicU64| {
                let each = threads
                    .iter()
                    .map(|thread| counter(&thread.routines[index]));
                each.fold(0u64, |sum, one| sum.saturating_add(one.load(Relaxed)))
            };
            let gpu = &self.on_gpu[index];
            Row {
                routine: routine.name(),
                cpu_calls: sum(|cpu| &cpu.calls),
                cpu_ns: sum(|cpu| &cpu.nanoseconds),
                gpu_calls: gpu.calls.load(Relaxed),
                gpu_ns: gpu.nanoseconds.load(Relaxed),
                bytes_to_gpu: gpu.bytes_to_gpu.load(Relaxed),
                bytes_from_gpu: gpu.bytes_from_gpu.load(Relaxed),
            }
        };
        let mut rows: Vec<_> = Routine::all().map(row).collect();
        rows.retain(|row| row.cpu_calls > 0 || row.gpu_calls > 0);
        rows.sort_by_key(|row| std::cmp::Reverse(row.cpu_ns.saturating_add(row.gpu_ns)));
        rows
    }

    /// The closing table. Empty if there was no call.
    pub fn table(&self) -> String {
        let rows = self.rows();
        if rows.is_empty() {
            return String::new();
        }
        let time = |ns| {
            Some(ns)
                .filter(|ns| *ns > 0)
                .map_or("-".into(), duration::format)
        };
        let mut text = String::from(HEADINGS);
        for row in &rows {
            let (name, cpu_calls, gpu_calls) = (row.routine, row.cpu_calls, row.gpu_calls);
            let [cpu_time, gpu_time] = [row.cpu_ns, row.gpu_ns].map(time);
            let [up, down] = [row.bytes_to_gpu, row.bytes_from_gpu].map(size::format);
            text += &format!(
                "{name:<7} {cpu_calls:>11} {cpu_time:>10} {gpu_calls:>10} {gpu_time:>10} {up:>11} {down:>11}\n"
            );
        }
        let early = self.too_early.load(Relaxed);
        if early > 0 && !self.has_warned.load(Relaxed) {
            text += &format!(
                "{early} of the CPU calls came before starting the GPU had paid off; --eager waits for it\n"
            );
        }
        text
    }

    /// The text of `statistics.csv`.
    pub fn statistics(&self) -> String {
        let (hits, misses) = (self.hits.load(Relaxed), self.misses.load(Relaxed));
        format!("Hits, Misses\n{hits}, {misses}\n")
    }
}
