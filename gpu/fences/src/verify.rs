//! Runs a kernel with and without the advice, and compares results and times.

use crate::comparison::{Comparison, Side};
use crate::evidence::{Outputs, ratio};
use replay::{Error, Stage};
use serde::{Deserialize, Serialize};
use std::time::Duration;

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
    let mut comparison = Comparison::new(stage.capsule());
    for turn in 0..=runs as usize {
        for index in [turn % 2, 1 - turn % 2] {
            let (version, times) = &mut versions[index];
            let time = comparison.add([Side::Original, Side::Changed][index], version.run()?);
            // The first turn warms up.
            times.extend((turn > 0).then_some(time));
        }
    }
    let [original_times, advised_times] = versions.map(|(_, mut times)| {
        times.sort();
        times
    });
    Ok(Verification {
        outputs: comparison.outputs(),
        original_times,
        advised_times,
    })
}
