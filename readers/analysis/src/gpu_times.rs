//! What `--gpu-time` measured: for each launch, and added up by kernel.

use foldhash::HashMap;
use serde::Serialize;
use trace_format::gpu_time::GpuTime;
use trace_format::read::Process;
use trace_model::Event;

/// The id under which whole graphs are timed.
pub const GRAPHS: u32 = 0;

/// The timed launches of one kernel, or of all graphs.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GpuTotal {
    /// How many were timed.
    pub launches: u64,
    /// Their time on the GPU together.
    pub total_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

/// By kernel id.
pub fn totals(process: &Process) -> HashMap<u32, GpuTotal> {
    let mut totals = HashMap::<u32, GpuTotal>::default();
    process.gpu_times(|time| {
        let total = totals.entry(time.kernel).or_default();
        total.launches += 1;
        total.total_ns = total.total_ns.saturating_add(time.duration_ns);
        total.max_ns = total.max_ns.max(time.duration_ns);
    });
    totals
}

/// All times of a process, in no set order.
pub fn all(process: &Process) -> Vec<GpuTime> {
    let mut times = Vec::new();
    process.gpu_times(|time| times.push(time));
    times
}

/// Finds the times of one process's launches. They are read when the first is asked for.
#[derive(Default)]
pub struct GpuTimes(Option<Vec<GpuTime>>);

impl GpuTimes {
    /// The time of a launch, if it was measured.
    #[inline]
    pub fn of(&mut self, event: &Event) -> Option<GpuTime> {
        let key = |time: &GpuTime| (time.thread, time.call);
        let times = self.0.get_or_insert_with(|| {
            let mut times = all(event.process);
            times.sort_unstable_by_key(key);
            times
        });
        let found = times.binary_search_by_key(&(event.raw.thread, event.raw.number), key);
        Some(times[found.ok()?])
    }
}
