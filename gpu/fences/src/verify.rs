//! Runs a kernel with and without the advice, and compares results and times.

use crate::evidence::{Outputs, ratio};
use replay::{Error, Run, Stage};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;
use trace_format::capsule::Capsule;

/// The result of running both versions on one capsule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    /// Of the advised kernel.
    pub outputs: Outputs,
    /// Shortest first.
    pub original_times: Vec<Duration>,
    /// Shortest first.
    pub advised_times: Vec<Duration>,
}

/// How the times of a verification compare.
pub struct Speed {
    /// The median.
    pub original: Duration,
    /// The median.
    pub advised: Duration,
    /// The speed-up, if it is finite.
    pub ratio: Option<f64>,
    /// Whether the middle halves of the two sets of times overlap.
    pub is_noise: bool,
}

impl Verification {
    /// How the times compare.
    pub fn speed(&self) -> Speed {
        let [original, advised] = [&self.original_times, &self.advised_times].map(|times| {
            [1, 2, 3].map(|quarter| {
                *times
                    .get(times.len() * quarter / 4)
                    .unwrap_or(&Duration::ZERO)
            })
        });
        Speed {
            original: original[1],
            advised: advised[1],
            ratio: ratio(original[1], advised[1]),
            is_noise: original[0] <= advised[2] && advised[0] <= original[2],
        }
    }
}

/// Compiles both texts alike, and runs each `runs` times, by turns.
pub fn verify(
    stage: &Stage,
    original: &str,
    advised: &str,
    runs: u32,
) -> Result<Verification, Error> {
    let mut versions = [
        (
            stage.compile("the original kernel", original.into())?,
            Vec::new(),
        ),
        (
            stage.compile("the advised kernel", advised.into())?,
            Vec::new(),
        ),
    ];
    // The first turn warms up, and is not timed.
    for turn in 0..=runs as usize {
        for index in [turn % 2, 1 - turn % 2] {
            let (version, done) = &mut versions[index];
            done.push(version.run()?);
        }
    }
    let times = |runs: &[Run]| {
        let mut times: Vec<_> = runs[1..].iter().map(|run| run.time).collect();
        times.sort();
        times
    };
    let [(_, original), (_, advised)] = &versions;
    Ok(Verification {
        outputs: compare(stage.capsule(), original, advised),
        original_times: times(original),
        advised_times: times(advised),
    })
}

/// Compares each buffer after the runs of a changed kernel with what the original left in it.
pub fn compare(capsule: &Capsule, original: &[Run], changed: &[Run]) -> Outputs {
    let has_results = capsule.ending() == Some(trace_format::capsule::Ending::Completed);
    let departures = original
        .iter()
        .chain(changed)
        .flat_map(|run| &run.departures);
    let buffers: BTreeSet<_> = departures.map(|departure| departure.0).collect();
    let (mut vary, mut differ) = (Vec::new(), Vec::new());
    for index in buffers {
        // `None` stands for the recorded contents.
        let contents = |runs: &[Run]| -> BTreeSet<_> {
            let of_run = |run: &Run| run.departures.iter().find(|d| d.0 == index).map(|d| d.1);
            runs.iter().map(of_run).collect()
        };
        let (mut expected, found) = (contents(original), contents(changed));
        if expected.len() == 1 && found == expected {
            continue;
        }
        // The recorded launch is one more run of the original.
        expected.extend(has_results.then_some(None));
        let list = if expected.len() > 1 {
            &mut vary
        } else {
            &mut differ
        };
        list.push(replay::label(&capsule.buffers()[index]));
    }
    match (differ.is_empty(), vary.is_empty()) {
        (false, _) => Outputs::Differ(differ),
        (true, false) => Outputs::Vary(vary),
        (true, true) => Outputs::Identical,
    }
}
