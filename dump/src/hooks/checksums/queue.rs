//! The scans that are under way, from their planning until their results are in the trace.

use super::cell::Cell;
use super::plan::{Latest, Plan};
use super::scanner::{CELLS, Scanner};
use crate::hooks::shared::stream_handle::StreamId;
use crate::store::writer::Writer;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use trace_format::checksums::Work;

/// The scans of one call.
pub struct Job {
    pub id: u64,
    pub scanner: Arc<Scanner>,
    pub stream: StreamId,
    /// The sequence number of its first cell.
    pub first: u32,
    pub plans: VecDeque<Plan>,
    /// The driver refused its scans.
    pub is_void: bool,
}

impl Job {
    fn reads(&self, range: &Range<u64>) -> bool {
        let mut tensors = self.plans.iter().flat_map(|plan| &plan.tensors);
        tensors.any(|tensor| tensor.region.overlaps(range))
    }

    /// How many of its plans have all their results, from the first on.
    fn ready(&self) -> usize {
        let has_come = |cell| self.scanner.result(self.first.wrapping_add(cell)).is_some();
        let is_ready = |plan: &&Plan| plan.cells.clone().rev().all(has_come);
        self.plans.iter().take_while(is_ready).count()
    }

    fn is_done(&self) -> bool {
        self.ready() == self.plans.len()
    }
}

#[derive(Default)]
pub struct Queue {
    /// In the order of the calls.
    jobs: VecDeque<Job>,
    /// Jobs that were given up to make room. Their scans may yet run.
    stalled: Vec<Job>,
    /// How many works have left it.
    pub progress: u64,
    recording: Recording,
}

/// Turns results into notes.
#[derive(Default)]
struct Recording {
    latest: Latest,
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Recording {
    fn write(&mut self, work: &Work, writer: &mut Writer) {
        work.write_notes(&mut self.bytes, |kind, words, timed| {
            _ = writer.note(kind, words, timed)
        });
    }

    fn give_up(&mut self, job: &Job, writer: &mut Writer) {
        for plan in &job.plans {
            let work = plan.give_up(&mut self.latest);
            self.write(&work, writer);
        }
    }

    /// Records up to `most` of a job's works, as far as their results have come. Says how many.
    fn advance(&mut self, job: &mut Job, most: usize, writer: &mut Writer) -> u64 {
        let mut done = 0;
        while let Some(plan) = job.plans.front().filter(|_| done < most) {
            self.cells.clear();
            let result = |cell| job.scanner.result(job.first.wrapping_add(cell));
            self.cells.extend(plan.cells.clone().map_while(result));
            let is_whole = self.cells.len() == plan.cells.len();
            let Some(plan) = (is_whole || job.is_void)
                .then(|| job.plans.pop_front())
                .flatten()
            else {
                break;
            };
            let work = match is_whole {
                true => plan.settle(&self.cells, &mut self.latest),
                false => plan.give_up(&mut self.latest),
            };
            self.write(&work, writer);
            done += 1;
        }
        done as u64
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn add(&mut self, job: Job) {
        self.jobs.push_back(job);
    }

    pub fn job(&mut self, id: u64) -> Option<&mut Job> {
        let index = self.jobs.binary_search_by_key(&id, |job| job.id).ok()?;
        self.jobs.get_mut(index)
    }

    /// Whether a job has left it, and its scans have run.
    pub fn is_over(&self, id: u64) -> bool {
        self.jobs.binary_search_by_key(&id, |job| job.id).is_err()
            && self.stalled.iter().all(|job| job.id != id)
    }

    /// Whether all of a job's results have come.
    pub fn has_results(&self, id: u64) -> bool {
        let index = self.jobs.binary_search_by_key(&id, |job| job.id).ok();
        index.is_none_or(|index| self.jobs[index].is_done())
    }

    /// Whether a context's ring has room for so many cells from a sequence number on.
    pub fn has_room(&self, context: u64, next: u32, cells: u32) -> bool {
        let oldest = self.jobs.iter().find(|job| job.scanner.context == context);
        oldest.map_or(0, |job| next.wrapping_sub(job.first)) + cells <= CELLS
    }

    /// The context of a scan that may still read some memory, other than in the order of a stream.
    pub fn reader_of(&self, range: &Range<u64>, ordered_on: Option<StreamId>) -> Option<u64> {
        let mut all = self.jobs.iter().chain(&self.stalled);
        let found =
            all.find(|job| Some(job.stream) != ordered_on && job.reads(range) && !job.is_done());
        Some(found?.scanner.context)
    }

    /// Records that some work was not scanned.
    pub fn record(&mut self, work: &Work, writer: &mut Writer) {
        self.recording.write(work, writer);
    }

    /// Records the oldest works, up to the first whose results have not come.
    pub fn drain(&mut self, writer: &mut Writer) {
        while let Some(job) = self.jobs.front_mut() {
            self.progress += self.recording.advance(job, usize::MAX, writer);
            if !job.plans.is_empty() {
                break;
            }
            self.jobs.pop_front();
        }
    }

    /// Also records those that have overtaken it on other streams.
    pub fn drain_all(&mut self, writer: &mut Writer) {
        self.drain(writer);
        // The newest are looked at first, so whatever one of them waited for is found ready too.
        let ready: Vec<_> = self.jobs.iter().rev().map(Job::ready).collect();
        let mut waiting = Vec::new();
        for (job, most) in self.jobs.iter_mut().zip(ready.into_iter().rev()) {
            if !waiting.contains(&job.stream) {
                self.progress += self.recording.advance(job, most, writer);
                waiting.extend((!job.plans.is_empty()).then_some(job.stream));
            }
        }
        self.jobs.retain(|job| !job.plans.is_empty());
    }

    /// Gives up the jobs of the stream that holds up a context's ring.
    pub fn give_up_oldest(&mut self, context: u64, writer: &mut Writer) {
        let mut own = self
            .jobs
            .iter()
            .filter(|job| job.scanner.context == context);
        let stream = own.next().map(|job| job.stream);
        let is_held = |job: &Job| job.scanner.context == context && Some(job.stream) == stream;
        let (held, others): (VecDeque<_>, _) = self.jobs.drain(..).partition(is_held);
        self.jobs = others;
        for job in held {
            self.recording.give_up(&job, writer);
            self.stalled.push(job);
        }
    }

    /// Takes word that no scan of a context up to a job will run any more.
    pub fn forget(&mut self, context: u64, last_job: u64, writer: &mut Writer) {
        self.drain_all(writer);
        let remains = |job: &Job| job.scanner.context != context || job.id > last_job;
        for job in self.jobs.iter().filter(|job| !remains(job)) {
            self.recording.give_up(job, writer);
        }
        self.jobs.retain(remains);
        self.stalled.retain(remains);
    }

    /// Records that the results which have not come are lost.
    pub fn give_up_all(&mut self, writer: &mut Writer) {
        for job in self.jobs.drain(..) {
            self.recording.give_up(&job, writer);
            self.stalled.push(job);
        }
    }
}
