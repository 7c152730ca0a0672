//! Reduces the calls of one run on a thread of its own, while earlier ones are being compared.

use crate::Event;
use crate::diff::reducer::{Depth, Reducer, next_call};
use crate::diff::step::{Leaf, Step};
use crate::diff::traits::{Part, Terms};
use foldhash::HashMap;
use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;
use trace_format::read::{Calls, Process};

/// A batch is handed over when it has this many leaves, or stands for this many calls.
const BATCH_LEAVES: usize = 1 << 12;
const BATCH_CALLS: u64 = 1 << 16;
const BATCHES_AHEAD: usize = 8;

/// What one reading wants of a run.
pub struct Order {
    pub queries: bool,
    /// For each thread, its lane and the steps that are wanted, counted from 0.
    pub threads: HashMap<u32, (usize, Range<u64>)>,
}

/// The leaves travel apart from their steps, since freeing another thread's memory is slow.
#[derive(Default)]
struct Batch {
    /// Each with its lane, unless it is a query, and the place of its leaves.
    steps: Vec<(Option<usize>, Step, Range<usize>)>,
    leaves: Vec<Leaf>,
    calls: u64,
}

/// The steps of a run, in time order.
pub struct Feed {
    batches: Receiver<Batch>,
    steps: std::vec::IntoIter<(Option<usize>, Step, Range<usize>)>,
    leaves: Vec<Leaf>,
}

impl Feed {
    pub fn start<'a>(
        scope: &'a Scope<'a, '_>,
        process: &'a Process,
        terms: Terms,
        order: Order,
    ) -> Self {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        scope.spawn(move || read(process, terms, order, &sender));
        Self {
            batches,
            steps: Default::default(),
            leaves: Vec::new(),
        }
    }

    /// A step and its lane, or a query. `progress` is told of the calls that were read meanwhile.
    #[inline]
    pub fn next(&mut self, progress: &mut impl FnMut(u64)) -> Option<(Option<usize>, Step)> {
        loop {
            if let Some((lane, step, place)) = self.steps.next() {
                let leaves = self.leaves[place].to_vec();
                return Some((lane, Step { leaves, ..step }));
            }
            let batch = self.batches.recv().ok()?;
            progress(batch.calls);
            (self.steps, self.leaves) = (batch.steps.into_iter(), batch.leaves);
        }
    }
}

fn read(process: &Process, terms: Terms, order: Order, out: &SyncSender<Batch>) -> Option<()> {
    let processes = std::slice::from_ref(process);
    let (mut calls, mut reducer) = (Calls::new(processes), Reducer::new(process, terms));
    let mut met: HashMap<_, _> = (order.threads.into_iter())
        .map(|(thread, wanted)| (thread, (0, wanted)))
        .collect();
    let mut batch = Batch::default();
    while let Some(raw) = next_call(&mut calls, &mut batch.calls) {
        if batch.leaves.len() >= BATCH_LEAVES || batch.calls >= BATCH_CALLS {
            let next = Batch {
                steps: Vec::with_capacity(batch.steps.len()),
                leaves: Vec::with_capacity(2 * BATCH_LEAVES),
                calls: 0,
            };
            out.send(std::mem::replace(&mut batch, next)).ok()?;
        }
        if raw.repeat {
            continue;
        }
        let event = Event::new(processes, raw);
        let part = terms.part(&event);
        let thread = (part == Part::Step).then(|| met.get_mut(&terms.thread(&event)));
        let lane = thread.flatten().and_then(|(count, (lane, wanted))| {
            *count += 1;
            wanted.contains(&(*count - 1)).then_some(*lane)
        });
        let depth = match lane.is_some() || (part == Part::Query && order.queries) {
            true => Depth::Step,
            false => Depth::Effect,
        };
        if let Some(mut step) = reducer.take(&event, part, depth) {
            let first = batch.leaves.len();
            batch.leaves.append(&mut step.leaves);
            reducer.reuse(std::mem::take(&mut step.leaves));
            batch.steps.push((lane, step, first..batch.leaves.len()));
        }
    }
    out.send(batch).ok()
}
