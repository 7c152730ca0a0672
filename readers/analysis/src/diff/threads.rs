//! Decides which thread of one run is which of the other, from the calls that they begin with.

use crate::Event;
use crate::diff::limits::{SURVEYED_CALLS, UNLIKE_THREADS};
use crate::diff::reducer::{Depth, Reducer, next_call};
use crate::diff::step::{Atom, hash};
use crate::diff::traits::{Part, Terms};
use foldhash::HashMap;
use std::collections::VecDeque;
use trace_format::read::{Calls, Process};

const BUCKETS: usize = 256;
const OPENING: usize = 16;

/// A thread that does more than ask.
#[derive(Clone)]
pub struct Thread {
    pub number: u32,
    pub steps: u64,
    /// Hashes of its calls: with the identity of what other threads made, and without.
    signatures: [u64; 2],
    histogram: [u16; BUCKETS],
    /// The keys of its first calls.
    opening: Vec<u64>,
}

pub struct Survey {
    /// In the order of their first step.
    pub threads: Vec<Thread>,
    pub calls: u64,
    pub has_blind_calls: bool,
}

pub fn survey(process: &Process, terms: Terms) -> Survey {
    let mut survey = Survey {
        threads: Vec::new(),
        calls: 0,
        has_blind_calls: false,
    };
    let mut reducer = Reducer::new(process, terms);
    let mut places = HashMap::default();
    let processes = std::slice::from_ref(process);
    let mut calls = Calls::new(processes);
    while let Some(raw) = next_call(&mut calls, &mut survey.calls) {
        if raw.repeat {
            continue;
        }
        let event = &Event::new(processes, raw);
        survey.has_blind_calls |= event.is_blind();
        let part = terms.part(event);
        if part != Part::Step {
            reducer.take(event, part, Depth::Effect);
            continue;
        }
        let number = terms.thread(event);
        let place = *places.entry(number).or_insert(survey.threads.len());
        if place == survey.threads.len() {
            survey.threads.push(Thread {
                number,
                steps: 0,
                signatures: [0; 2],
                histogram: [0; BUCKETS],
                opening: Vec::new(),
            });
        }
        let thread = &mut survey.threads[place];
        thread.steps += 1;
        let depth = if thread.steps <= SURVEYED_CALLS {
            Depth::Step
        } else {
            Depth::Effect
        };
        let Some(step) = reducer.take(event, part, depth) else {
            continue;
        };
        thread.signatures = thread.signatures.map(|sum| hash((sum, step.keys.exact)));
        if thread.opening.len() < OPENING {
            thread.opening.push(step.keys.exact);
        }
        for leaf in &step.leaves {
            // Workers that do the same differ only in which buffer or stream they were handed.
            if let Atom::Object(object, ..) = leaf.atom
                && object.maker != event.raw.tid
            {
                thread.signatures[0] = hash((thread.signatures[0], object.id));
            }
        }
        for key in [step.keys.coarse, step.keys.exact] {
            thread.histogram[key as usize % BUCKETS] += 1;
        }
    }
    survey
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
    for round in 0..2 {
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
