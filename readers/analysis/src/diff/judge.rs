//! Decides what is a difference. A step with no match may yet find one on another thread.

use crate::diff::findings::{Findings, Gaps};
use crate::diff::limits::{CANDIDATES, LEFTOVER_BYTES, QUERIES};
use crate::diff::pairing::{Manner, Mismatch, Pairing};
use crate::diff::step::Step;
use foldhash::HashMap;
use std::collections::VecDeque;

/// Steps that were aligned and differ, or one that has no counterpart.
struct Leftover {
    steps: [Option<Step>; 2],
    pair: usize,
    stretch: u64,
    mismatches: Vec<Mismatch>,
}

pub struct Judge<'a> {
    /// Whether a pair of threads mixes threads, so that a step may have moved within it.
    flat: bool,
    /// For each pair of threads, how many steps have passed that release nothing. Between two of those, order
    /// does not count: programs tear down from tables that are sorted by address.
    stretches: Vec<u64>,
    pairing: Pairing<'a>,
    leftovers: Vec<Leftover>,
    leftover_bytes: usize,
    /// The first time that each question got each answer.
    queries: [HashMap<u64, Step>; 2],
    judged: Findings,
}

fn agree([a, b]: [&Step; 2], mismatches: &[Mismatch]) -> bool {
    a.returned_as(b) && !mismatches.iter().any(Mismatch::counts)
}

impl<'a> Judge<'a> {
    pub fn new(flat: bool, pairs: usize, pairing: Pairing<'a>, gaps: Gaps) -> Self {
        Self {
            flat,
            stretches: vec![0; pairs],
            pairing,
            leftovers: Vec::new(),
            leftover_bytes: 0,
            queries: Default::default(),
            judged: Findings::new(gaps),
        }
    }

    /// Whether the runs have shown that their allocators place tensors differently.
    pub fn sees_renaming(&self) -> bool {
        self.pairing.places.renames || self.pairing.blocks.are_placed_apart
    }

    pub fn query(&mut self, side: usize, step: Step) {
        let known = &mut self.queries[side];
        if known.len() < QUERIES {
            known.entry(step.keys.exact).or_insert(step);
        } else if !known.contains_key(&step.keys.exact) {
            self.judged.uncompared += 1;
        }
    }

    /// Takes the next steps of a pair of threads.
    pub fn steps(&mut self, steps: [Option<Step>; 2], pair: usize) {
        let releases = steps.iter().flatten().all(|step| step.releases);
        self.stretches[pair] += u64::from(!releases);
        let (mut mismatches, mut agrees) = (Vec::new(), false);
        if let [Some(a), Some(b)] = &steps {
            mismatches = self.pairing.compare([a, b], Manner::InOrder);
            agrees = agree([a, b], &mismatches);
            if agrees && mismatches.is_empty() {
                return;
            }
        }
        for step in steps.iter().flatten().filter(|_| !agrees) {
            self.pairing.objects.doubt(step);
        }
        // Later calls bring evidence on what is open, and show where a gap begins.
        let can_wait = mismatches.iter().any(Mismatch::is_open) || self.judged.has_gaps();
        if !can_wait && (agrees || (!self.flat && self.stretches.len() == 1 && !releases)) {
            return self
                .judged
                .add(steps.each_ref().map(Option::as_ref), mismatches);
        }
        self.leftover_bytes += steps.iter().flatten().map(Step::bytes).sum::<usize>();
        self.leftovers.push(Leftover {
            steps,
            pair,
            stretch: self.stretches[pair],
            mismatches,
        });
        if self.leftover_bytes > LEFTOVER_BYTES {
            self.settle();
        }
    }

    fn settle(&mut self) {
        let mut leftovers = std::mem::take(&mut self.leftovers);
        self.leftover_bytes = 0;
        let mut agreeing = Vec::new();
        for leftover in &mut leftovers {
            if let [Some(a), Some(b)] = &leftover.steps {
                self.pairing.resolve([a, b], &mut leftover.mismatches);
                if agree([a, b], &leftover.mismatches) {
                    let steps = std::mem::take(&mut leftover.steps);
                    agreeing.push((steps, std::mem::take(&mut leftover.mismatches)));
                }
            }
        }
        let in_order = |leftovers: &[Leftover], side: usize| {
            let all = leftovers.iter().enumerate();
            let mut steps: Vec<_> = all
                .filter_map(|(index, leftover)| {
                    leftover.steps[side]
                        .as_ref()
                        .map(|step| (step.position, step.keys.exact, index))
                })
                .collect();
            steps.sort_unstable();
            steps
        };
        let mut twins: HashMap<u64, VecDeque<usize>> = HashMap::default();
        let mut enders = HashMap::default();
        for (_, key, index) in in_order(&leftovers, 1) {
            twins.entry(key).or_default().push_back(index);
            let ended = leftovers[index].steps[1].as_ref().and_then(Step::ended);
            enders.extend(ended.map(|object| (object.id, index)));
        }
        for (_, key, index) in in_order(&leftovers, 0) {
            let Some(twins) = twins.get_mut(&key) else {
                continue;
            };
            while twins
                .front()
                .is_some_and(|twin| leftovers[*twin].steps[1].is_none())
            {
                twins.pop_front();
            }
            let one = &leftovers[index];
            let ended = one.steps[0].as_ref().and_then(Step::ended);
            let ender = ended.and_then(|object| enders.get(&self.pairing.objects.partner(object)?));
            let fits = |twin: &usize| {
                let other = &leftovers[*twin];
                let steps = one.steps[0].as_ref().zip(other.steps[1].as_ref());
                let may_move = |a: &Step| {
                    self.flat
                        || one.pair != other.pair
                        || (a.releases && one.stretch == other.stretch)
                };
                steps.is_some_and(|(a, b)| {
                    may_move(a)
                        && a.keys.exact == b.keys.exact
                        && agree([a, b], &self.pairing.compare([a, b], Manner::Trial))
                })
            };
            let candidates = ender.into_iter().chain(twins.iter().take(CANDIDATES));
            if let Some(twin) = candidates.copied().find(fits) {
                let steps = (
                    leftovers[index].steps[0].take(),
                    leftovers[twin].steps[1].take(),
                );
                if let (Some(a), Some(b)) = steps {
                    self.pairing.note_snapshot([&a, &b], &[]);
                }
                self.judged.moved += 1;
            }
        }
        for leftover in &leftovers {
            self.judged
                .notice_gap(leftover.steps.each_ref().map(Option::as_ref));
        }
        for (steps, mismatches) in agreeing {
            self.judged
                .add(steps.each_ref().map(Option::as_ref), mismatches);
        }
        for mut leftover in leftovers {
            let steps = leftover.steps.each_ref().map(Option::as_ref);
            if steps.iter().any(Option::is_none) {
                leftover.mismatches.clear();
            }
            self.judged.add(steps, leftover.mismatches);
        }
    }

    /// Compares the answers. One that only a single run got is set against the other's to the same question.
    fn settle_queries(&mut self) {
        let [of_a, of_b] = std::mem::take(&mut self.queries);
        let sorted = |steps: &HashMap<u64, Step>| {
            let mut steps: Vec<_> = steps.values().cloned().collect();
            steps.sort_unstable_by_key(|step| step.position);
            steps
        };
        let mut only_b: HashMap<u64, VecDeque<Step>> = HashMap::default();
        for step in sorted(&of_b)
            .into_iter()
            .filter(|step| !of_a.contains_key(&step.keys.exact))
        {
            only_b.entry(step.keys.coarse).or_default().push_back(step);
        }
        let is_whole = self.judged.uncompared == 0;
        for a in sorted(&of_a) {
            let same = of_b.get(&a.keys.exact).cloned();
            match same.or_else(|| only_b.get_mut(&a.keys.coarse)?.pop_front()) {
                Some(b) => self.judged.add(
                    [Some(&a), Some(&b)],
                    self.pairing.compare([&a, &b], Manner::Query),
                ),
                None if is_whole => self.judged.add([Some(&a), None], Vec::new()),
                None => {}
            }
        }
        for b in only_b.values().flatten().filter(|_| is_whole) {
            self.judged.add([None, Some(b)], Vec::new());
        }
    }

    pub fn finish(mut self) -> (Findings, Pairing<'a>) {
        self.settle();
        self.settle_queries();
        (self.judged, self.pairing)
    }
}
