//! Compares what the runs of a changed kernel leave in each buffer with what the original leaves.

use crate::evidence::Outputs;
use replay::{Departure, Run, Variation};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use trace_format::capsule::{Capsule, Digest, Ending};

/// So many unexplained results are kept, in case later runs of the original explain them.
const SUSPECTS: usize = 4;

pub struct Comparison<'c> {
    capsule: &'c Capsule,
    /// The runs of the original so far, and of the changed kernel.
    runs: [u32; 2],
    /// Those that some run left other than the capsule has them.
    buffers: BTreeMap<usize, Buffer>,
}

#[derive(Default)]
struct Buffer {
    /// For each version, the contents that it left. `None` stands for the capsule's.
    contents: [BTreeSet<Option<Digest>>; 2],
    variation: Variation,
    suspects: Vec<Departure>,
}

impl Buffer {
    fn drop_explained(&mut self) {
        (self.suspects).retain(|it| self.variation.first_unexplained(it, None).is_some());
    }
}

/// Which version ran.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Original,
    Changed,
}

impl<'c> Comparison<'c> {
    pub fn new(capsule: &'c Capsule) -> Self {
        Self {
            capsule,
            runs: [0; 2],
            buffers: BTreeMap::new(),
        }
    }

    /// Takes in a run, and gives its time. The original must run first.
    pub fn add(&mut self, side: Side, mut run: Run) -> Duration {
        // The recorded launch is one more run of the original.
        let recorded = u32::from(self.capsule.ending() == Some(Ending::Completed));
        for index in run.departures.keys() {
            self.buffers.entry(*index).or_insert_with(|| {
                let mut buffer = Buffer {
                    contents: self
                        .runs
                        .map(|runs| (runs > 0).then_some(None).into_iter().collect()),
                    ..Buffer::default()
                };
                (0..recorded + self.runs[0])
                    .for_each(|_| buffer.variation.add(&Departure::default()));
                buffer
            });
        }
        for (index, buffer) in &mut self.buffers {
            let (digest, departure) = run.departures.remove(index).unzip();
            let is_new = buffer.contents[side as usize].insert(digest);
            if side == Side::Original {
                buffer.variation.add(&departure.unwrap_or_default());
            } else if is_new {
                buffer.drop_explained();
                buffer.suspects.truncate(SUSPECTS - 1);
                buffer.suspects.push(departure.unwrap_or_default());
            }
        }
        self.runs[side as usize] += 1;
        run.time
    }

    pub fn outputs(&mut self) -> Outputs {
        let (mut vary, mut differ) = (Vec::new(), Vec::new());
        for (index, buffer) in &mut self.buffers {
            let [expected, found] = &buffer.contents;
            if expected.len() == 1 && found == expected {
                continue;
            }
            buffer.drop_explained();
            let list = match buffer.suspects.is_empty() {
                true => &mut vary,
                false => &mut differ,
            };
            list.push(replay::label(&self.capsule.buffers()[*index]));
        }
        match (differ.is_empty(), vary.is_empty()) {
            (false, _) => Outputs::Differ(differ),
            (true, false) => Outputs::Vary(vary),
            (true, true) => Outputs::Identical,
        }
    }
}
