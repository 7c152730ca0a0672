//! Decides which thread of one run is which of the other, from the calls that they begin with.

use crate::describe::Describer;
use crate::diff::fields::Label;
use crate::diff::landmarks::Landmarks;
use crate::diff::limits::{SURVEYED_CALLS, UNLIKE_THREADS};
use crate::diff::reducer::{self, Depth, Pass};
use crate::diff::rules::{Part, Terms};
use crate::diff::step::{Atom, Step, hash};
use foldhash::HashMap;
use std::collections::VecDeque;
use trace_format::read::Process;
use trace_model::{Event, Visit};

const BUCKETS: usize = 256;
const OPENING: usize = 16;
/// Landmarks are taken from the first calls of a process and of each thread, and then from a sample.
const FIRST_CALLS: [u64; 2] = [20_000, 200];
const SAMPLE_PERIOD: u64 = 251;

/// A thread that does more than ask.
#[derive(Clone)]
pub struct Thread {
    pub number: u32,
    pub steps: u64,
    /// Hashes of its calls, each with less than the one before: with the contents of structs, with
    /// the identity of what other threads made, with the places of tensors, and without.
    signatures: [u64; 4],
    histogram: [u16; BUCKETS],
    /// The keys of its first calls.
    opening: Vec<u64>,
}

pub struct Survey {
    /// In the order of their first step.
    pub threads: Vec<Thread>,
    pub calls: u64,
    pub has_name_only_calls: bool,
    pub landmarks: Landmarks,
    /// How many calls have been looked at, repeats apart.
    seen: u64,
    terms: Terms,
    /// Each thread's place in `threads`, by its number.
    places: HashMap<u32, usize>,
}

pub fn survey(process: &Process, terms: Terms) -> Survey {
    let survey = Survey {
        threads: Vec::new(),
        calls: 0,
        has_name_only_calls: false,
        landmarks: Landmarks::default(),
        seen: 0,
        terms,
        places: HashMap::default(),
    };
    reducer::run(process, terms, survey)
}

impl Pass for Survey {
    const CHECKS_CATALOG: bool = true;

    fn count_calls(&mut self, count: u64) {
        self.calls += count;
    }

    #[inline]
    fn choose(&mut self, visit: Visit, part: Part, _: &mut Describer) -> Depth {
        let event = visit.event;
        self.has_name_only_calls |= event.is_name_only() || event.library.is_some();
        self.seen += 1;
        if (self.seen <= FIRST_CALLS[0]
            || event.raw.number <= FIRST_CALLS[1]
            || self.seen.is_multiple_of(SAMPLE_PERIOD))
            && let Some(call) = event.call()
        {
            self.landmarks.note_call(&call);
        }
        if part != Part::Step {
            return Depth::Effect;
        }
        let number = self.terms.thread(event);
        let place = *self.places.entry(number).or_insert(self.threads.len());
        if place == self.threads.len() {
            self.threads.push(Thread {
                number,
                steps: 0,
                signatures: [0; 4],
                histogram: [0; BUCKETS],
                opening: Vec::new(),
            });
        }
        self.threads[place].steps += 1;
        match self.threads[place].steps <= SURVEYED_CALLS {
            true => Depth::Step,
            false => Depth::Effect,
        }
    }

    fn take(&mut self, event: &Event, step: &Step, _: Vec<Label>) {
        let thread = &mut self.threads[self.places[&self.terms.thread(event)]];
        let mut parts = [step.keys.exact; 4];
        parts[3] = step.keys.unplaced;
        if thread.opening.len() < OPENING {
            thread.opening.push(step.keys.unplaced);
        }
        for leaf in &step.leaves {
            // Workers that do the same differ only in which buffer, stream or number they were handed.
            match leaf.atom {
                Atom::Object(object, offset, _) if object.maker != event.raw.tid => {
                    parts[0] = hash((parts[0], object.id, offset));
                    parts[1] = hash((parts[1], object.id));
                }
                Atom::Struct(bits, _) | Atom::Wide(bits) => parts[0] = hash((parts[0], bits)),
                _ => {}
            }
        }
        for (sum, part) in thread.signatures.iter_mut().zip(parts) {
            *sum = hash((*sum, part));
        }
        for key in [step.keys.coarse, step.keys.unplaced] {
            thread.histogram[key as usize % BUCKETS] += 1;
        }
    }
}

/// Up to 1000 for the share of calls that two threads have in common, and as much for starting
/// alike: the threads of a pool take different tasks later on.
fn likeness(a: &Thread, b: &Thread) -> u32 {
    let pairs = a.histogram.iter().zip(&b.histogram);
    let (shared, all) = pairs.fold((0, 0), |(shared, all), (a, b)| {
        (shared + u32::from(*a.min(b)), all + u32::from(*a.max(b)))
    });
    let alike = a
        .opening
        .iter()
        .zip(&b.opening)
        .take_while(|(a, b)| a == b)
        .count();
    1000 * shared / all.max(1) + (1000 * alike / OPENING) as u32
}

/// Each thread once, with its counterpart if it has one.
pub fn matched<'a>(a: &'a [Thread], b: &'a [Thread]) -> Vec<[Option<&'a Thread>; 2]> {
    let [mut a, mut b] = [a, b].map(|threads| threads.iter().map(Some).collect::<Vec<_>>());
    let mut pairs = Vec::new();
    for round in 0..4 {
        let mut twins: HashMap<u64, VecDeque<usize>> = HashMap::default();
        for (index, thread) in b.iter().enumerate() {
            if let Some(thread) = thread {
                twins
                    .entry(thread.signatures[round])
                    .or_default()
                    .push_back(index);
            }
        }
        for thread in &mut a {
            let twin =
                thread.and_then(|thread| twins.get_mut(&thread.signatures[round])?.pop_front());
            pairs.extend(twin.map(|twin| [thread.take(), b[twin].take()]));
        }
    }
    a.retain(Option::is_some);
    b.retain(Option::is_some);
    let mut candidates = Vec::new();
    if a.len().max(b.len()) <= UNLIKE_THREADS {
        for (i, one) in a.iter().flatten().enumerate() {
            let others = b.iter().flatten().enumerate();
            candidates.extend(others.map(|(j, other)| (2000 - likeness(one, other), i, j)));
        }
        candidates.sort_unstable();
    } else {
        candidates.extend((0..a.len().min(b.len())).map(|index| (0, index, index)));
    }
    for (_, i, j) in candidates {
        if a[i].is_some() && b[j].is_some() {
            pairs.push([a[i].take(), b[j].take()]);
        }
    }
    pairs.extend(a.into_iter().flatten().map(|thread| [Some(thread), None]));
    pairs.extend(b.into_iter().flatten().map(|thread| [None, Some(thread)]));
    pairs
}
