//! Reads the scanned work of two processes side by side, and pairs it by kernel name and number.

use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;
use trace_format::checksums::{Action, Assembler, History, Lack, Work};
use trace_format::read::{Calls, Entry, Process};

/// How far the second run is searched for the partner of a launch.
const LOOK_AHEAD: usize = 1 << 16;

/// What work it is of, and its number.
type Key<'a> = ((Action, &'a str), u64);

struct Works<'a> {
    process: &'a Process,
    calls: Calls<'a>,
    assembler: Assembler,
    /// The last hash of the block at each address.
    hashes: HashMap<u64, u32>,
    /// The blocks that launches were given, and that nothing has changed yet.
    untouched: HashSet<u64>,
    /// How many works were not scanned in full.
    lacks: u64,
}

impl<'a> Works<'a> {
    fn new(process: &'a Process) -> Self {
        Self {
            process,
            calls: Calls::new(std::slice::from_ref(process)),
            assembler: Assembler::default(),
            hashes: HashMap::default(),
            untouched: HashSet::default(),
            lacks: 0,
        }
    }

    /// Each of its tensors has its hash from before, if that is known. A block stays new until it changes.
    fn next(&mut self) -> Option<(Key<'a>, Work)> {
        let mut work = loop {
            let work = match self.calls.next_entry()? {
                Entry::Note(note) => self.assembler.take(&note),
                Entry::Call(_) => None,
            };
            let mut streak = self.calls.streak()?;
            streak.take_repeats(|_, _| true);
            streak.skip_loop();
            self.lacks += u64::from(work.as_ref().is_some_and(|work| work.lack.is_some()));
            if let Some(work) = work.filter(|work| work.lack != Some(Lack::Results)) {
                break work;
            }
        };
        let blocks = work.tensors.iter_mut().filter(|tensor| !tensor.is_piece);
        for tensor in blocks.filter(|_| work.action == Action::Launch) {
            if tensor.history == History::Unchanged {
                tensor.before = self.hashes.get(&tensor.address).copied();
                if self.untouched.contains(&tensor.address) {
                    tensor.history = History::New;
                }
            }
            match tensor.history == History::New && tensor.change.is_none() {
                true => self.untouched.insert(tensor.address),
                false => self.untouched.remove(&tensor.address),
            };
            let after = tensor.change.map(|change| change.hash).or(tensor.before);
            self.hashes.extend(after.map(|hash| (tensor.address, hash)));
        }
        let kernel = self.process.catalog.kernels.get(&work.kernel);
        Some((
            (
                (work.action, kernel.map_or("", |kernel| &kernel.name)),
                work.number,
            ),
            work,
        ))
    }
}

/// What could not be paired.
pub struct Leftovers {
    pub alone: u64,
    /// For each run, the works that were not scanned in full.
    pub lacks: [u64; 2],
}

/// Gives each pair to `take`, in the order of the first run.
pub fn each(processes: [&Process; 2], mut take: impl FnMut(&Work, &Work)) -> Leftovers {
    let [mut first, mut second] = processes.map(Works::new);
    let names = processes[1]
        .catalog
        .kernels
        .values()
        .map(|kernel| &*kernel.name);
    let names: HashSet<_> = names.chain([""]).collect();
    let (mut ahead, mut order) = (HashMap::<Key, Work>::default(), VecDeque::new());
    let (mut latest, mut alone) = (HashMap::<_, u64>::default(), 0);
    while let Some((key @ (topic, number), a)) = first.next() {
        // A graph's kernels are numbered in one order and may be scanned in another, so only the
        // work of a later call shows that a number will not come.
        let mut passed = None;
        while names.contains(topic.1)
            && !ahead.contains_key(&key)
            && (a.node != 0 || latest.get(&topic).is_none_or(|last| *last < number))
            && let Some((found, b)) = second.next()
        {
            let call = (b.thread, b.call);
            latest.insert(found.0, found.1);
            ahead.insert(found, b);
            order.push_back(found);
            if order.len() > LOOK_AHEAD {
                alone += u64::from(
                    order
                        .pop_front()
                        .and_then(|old| ahead.remove(&old))
                        .is_some(),
                );
            }
            if found.0 == topic && found.1 > number && *passed.get_or_insert(call) != call {
                break;
            }
        }
        match ahead.remove(&key) {
            Some(b) => take(&a, &b),
            None => alone += 1,
        }
    }
    alone += (ahead.len() + std::iter::from_fn(|| second.next()).count()) as u64;
    Leftovers {
        alone,
        lacks: [first.lacks, second.lacks],
    }
}
