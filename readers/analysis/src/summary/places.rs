//! Adds up a process's launches, GPU time and memory by Python line and by NVTX range.

use crate::describe::Describer;
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use trace_format::note::Note;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{BlockChange, PythonStack, State, Visit};

/// Ranges with further names get no row.
const RANGE_NAMES: usize = 1 << 16;

/// What was done at some place in a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Activity {
    /// Launches of kernels and of graphs.
    pub launches: u64,
    /// Their time on the GPU, if any was measured.
    pub gpu_ns: Option<u64>,
    /// The sizes of all allocations from the driver, also those that were freed.
    pub allocated_bytes: u64,
    /// The same for the blocks that a caching allocator gave out.
    pub block_bytes: u64,
}

impl Activity {
    pub(super) fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        let times = self.gpu_ns.into_iter().chain(other.gpu_ns);
        self.gpu_ns = times.reduce(u64::saturating_add);
        self.allocated_bytes = self.allocated_bytes.saturating_add(other.allocated_bytes);
        self.block_bytes = self.block_bytes.saturating_add(other.block_bytes);
    }

    pub(super) fn order(&self) -> impl Ord + use<> {
        Reverse((
            self.gpu_ns,
            self.launches,
            self.block_bytes,
            self.allocated_bytes,
        ))
    }
}

/// What one line of Python did, with all that it called outside the user's own code.
#[derive(Debug, Serialize)]
pub struct LineRow {
    /// Only that line.
    #[serde(flatten)]
    pub python: PythonStack,
    /// What it did.
    #[serde(flatten)]
    pub activity: Activity,
}

/// What was done inside the ranges of one name, and the ranges in those.
#[derive(Debug, Serialize)]
pub struct RangeRow {
    /// Not escaped.
    pub name: String,
    /// What was done.
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Default)]
pub(super) struct Places {
    by_stack: HashMap<StackId, Activity>,
    by_range: HashMap<Arc<str>, Activity>,
    /// The thread that last launched with each stack, and so waits for the frameless ones that name it.
    launchers: HashMap<u32, u32>,
    /// For each thread that has launched without frames, the thread that last waited for it.
    waiting: HashMap<u32, u32>,
}

impl Places {
    /// Takes a call after it has changed the state.
    #[inline(always)]
    pub fn add_call(&mut self, visit: Visit, describer: &mut Describer) {
        let Visit { event, state, .. } = visit;
        let launches = event.launches();
        let has_place = event.raw.python.is_known() || state.ranges.changes > 0;
        if has_place && (launches || visit.made.is_some()) {
            event.aside(|event| self.add_placed(Visit { event, ..visit }, launches, describer));
        }
    }

    fn add_placed(&mut self, visit: Visit, launches: bool, describer: &mut Describer) {
        let Visit { event, state, .. } = visit;
        let (id, thread) = (event.raw.python, event.raw.thread);
        if launches && id.is_frameless() {
            let launcher = self.launchers.get(&id.entry());
            self.waiting
                .extend(launcher.map(|launcher| (thread, *launcher)));
        } else if launches && !self.waiting.contains_key(&thread) {
            self.launchers.insert(id.entry(), thread);
        }
        let made = visit.made.filter(|made| made.is_owned());
        let activity = Activity {
            launches: launches.into(),
            gpu_ns: describer.gpu_time(event).map(|time| time.duration_ns),
            allocated_bytes: made.and_then(|made| made.size).unwrap_or(0),
            block_bytes: 0,
        };
        self.add(activity, id, thread, state);
    }

    #[inline]
    pub fn add_note(&mut self, note: &Note, state: &State) {
        if let Some((BlockChange::Made { size, .. }, stack)) = BlockChange::decode(note) {
            let activity = Activity {
                block_bytes: size,
                ..Activity::default()
            };
            self.add(activity, StackId(stack), note.thread, state);
        }
    }

    fn add(&mut self, activity: Activity, id: StackId, thread: u32, state: &State) {
        if activity == Activity::default() {
            return;
        }
        if id.is_known() {
            self.by_stack.entry(id).or_default().add(&activity);
        }
        if state.ranges.changes == 0 {
            return;
        }
        let waiting = self
            .launchers
            .get(&id.entry())
            .filter(|_| id.is_frameless())
            .or(self.waiting.get(&thread));
        let threads = waiting.into_iter().chain([&thread]);
        let ranges = threads.flat_map(|&thread| state.ranges.of_thread(thread));
        let mut names = Vec::from_iter(ranges.map(|range| &range.name));
        names.sort_unstable();
        names.dedup();
        for name in names {
            if self.by_range.len() < RANGE_NAMES || self.by_range.contains_key(name) {
                self.by_range
                    .entry(name.clone())
                    .or_default()
                    .add(&activity);
            }
        }
    }

    /// Each by most GPU time, then most launches, then most memory.
    pub fn finish(self, process: &Process) -> (Vec<LineRow>, Vec<RangeRow>) {
        let mut by_line = BTreeMap::<PythonStack, Activity>::new();
        for (id, activity) in self.by_stack {
            if let Some(stack) = PythonStack::of(process, id) {
                by_line.entry(stack.line_key()).or_default().add(&activity);
            }
        }
        let line = |(python, activity)| LineRow { python, activity };
        let mut lines = Vec::from_iter(by_line.into_iter().map(line));
        lines.sort_by_key(|row| row.activity.order());
        let range = |(name, activity): (Arc<str>, Activity)| RangeRow {
            name: name.to_string(),
            activity,
        };
        let mut ranges = Vec::from_iter(self.by_range.into_iter().map(range));
        ranges.sort_by_cached_key(|row| (row.activity.order(), row.name.clone()));
        (lines, ranges)
    }
}
