//! Reduces the calls of one run on a thread of its own, while earlier ones are being compared.

use crate::describe::Describer;
use crate::diff::fields::Label;
use crate::diff::reducer::{self, Depth, Pass};
use crate::diff::rules::{Part, Terms};
use crate::diff::step::{Leaf, Step};
use foldhash::HashMap;
use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;
use trace_format::read::Process;
use trace_model::{Event, Visit};

/// A batch is handed over when it has this many leaves or bytes, or stands for this many calls.
const BATCH_LEAVES: usize = 1 << 12;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_CALLS: u64 = 1 << 16;
const BATCHES_AHEAD: usize = 8;

/// What one reading wants of a run.
pub struct Order {
    pub queries: bool,
    /// For each thread, its pair of threads and the steps that are wanted, counted from 0.
    pub threads: HashMap<u32, (usize, Range<u64>)>,
}

/// A step with its pair of threads, unless it is a query, and the places of its leaves and bytes.
type Packed = (Option<usize>, Step, [Range<usize>; 2]);

/// Leaves and bytes travel apart from their steps, since freeing another thread's memory is slow.
#[derive(Default)]
struct Batch {
    steps: Vec<Packed>,
    leaves: Vec<Leaf>,
    bytes: Vec<u8>,
    calls: u64,
}

/// The steps of a run, in time order.
pub struct Feed {
    batches: Receiver<Batch>,
    steps: std::vec::IntoIter<Packed>,
    leaves: Vec<Leaf>,
    bytes: Vec<u8>,
}

impl Feed {
    pub fn start<'a>(
        scope: &'a Scope<'a, '_>,
        process: &'a Process,
        terms: Terms,
        order: Order,
    ) -> std::io::Result<Self> {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        std::thread::Builder::new()
            .spawn_scoped(scope, move || read(process, terms, order, sender))?;
        Ok(Self {
            batches,
            steps: Default::default(),
            leaves: Vec::new(),
            bytes: Vec::new(),
        })
    }

    /// A step and its pair of threads, or a query. `progress` is told of the calls that were read meanwhile.
    #[inline]
    pub fn next(&mut self, progress: &mut impl FnMut(u64)) -> Option<(Option<usize>, Step)> {
        loop {
            if let Some((pair, mut step, [leaves, bytes])) = self.steps.next() {
                step.leaves = self.leaves[leaves].to_vec();
                step.bytes = self.bytes[bytes].to_vec();
                return Some((pair, step));
            }
            let batch = self.batches.recv().ok()?;
            progress(batch.calls);
            self.steps = batch.steps.into_iter();
            (self.leaves, self.bytes) = (batch.leaves, batch.bytes);
        }
    }
}

fn read(process: &Process, terms: Terms, order: Order, out: SyncSender<Batch>) {
    let threads = order.threads.into_iter();
    let sender = Sender {
        terms,
        queries: order.queries,
        threads: threads
            .map(|(thread, (pair, wanted))| (thread, (pair, wanted, 0)))
            .collect(),
        pair: None,
        batch: Batch::default(),
        out,
        is_unwanted: false,
    };
    reducer::run(process, terms, sender).send();
}

struct Sender {
    terms: Terms,
    queries: bool,
    /// As in [`Order`], with the number of steps that each thread has made.
    threads: HashMap<u32, (usize, Range<u64>, u64)>,
    /// That of the call being read.
    pair: Option<usize>,
    batch: Batch,
    out: SyncSender<Batch>,
    is_unwanted: bool,
}

impl Sender {
    fn send(&mut self) {
        let next = Batch {
            steps: Vec::with_capacity(self.batch.steps.len()),
            leaves: Vec::with_capacity(2 * BATCH_LEAVES),
            bytes: Vec::with_capacity(self.batch.bytes.len()),
            calls: 0,
        };
        self.is_unwanted = self
            .out
            .send(std::mem::replace(&mut self.batch, next))
            .is_err();
    }
}

impl Pass for Sender {
    fn count_calls(&mut self, count: u64) {
        self.batch.calls += count;
    }

    #[inline]
    fn choose(&mut self, visit: Visit, part: Part, _: &mut Describer) -> Depth {
        let event = visit.event;
        if self.batch.leaves.len() >= BATCH_LEAVES
            || self.batch.bytes.len() >= BATCH_BYTES
            || self.batch.calls >= BATCH_CALLS
        {
            self.send();
        }
        let thread = (part == Part::Step).then(|| self.threads.get_mut(&self.terms.thread(event)));
        self.pair = thread.flatten().and_then(|(pair, wanted, count)| {
            *count += 1;
            wanted.contains(&(*count - 1)).then_some(*pair)
        });
        match self.pair.is_some() || (part == Part::Query && self.queries) {
            true => Depth::Step,
            false => Depth::Effect,
        }
    }

    #[inline]
    fn take(&mut self, _: &Event, step: &Step, _: Vec<Label>) {
        let Batch {
            steps,
            leaves,
            bytes,
            ..
        } = &mut self.batch;
        let starts = [leaves.len(), bytes.len()];
        leaves.extend_from_slice(&step.leaves);
        bytes.extend_from_slice(&step.bytes);
        let bare = Step {
            leaves: Vec::new(),
            bytes: Vec::new(),
            snapshot: step.snapshot.clone(),
            ..*step
        };
        steps.push((
            self.pair,
            bare,
            [starts[0]..leaves.len(), starts[1]..bytes.len()],
        ));
    }

    fn is_done(&self) -> bool {
        self.is_unwanted
    }
}
