//! A model as it was at one time, which outlives the calls that `--keep` drops.

use crate::Model;
use crate::limits::ENDED_IN_CHECKPOINT;
use serde::{Deserialize, Serialize};

/// The contents of an `allocations-N.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The model holds the calls that had returned by this counter value, and no others.
    pub ticks: u64,
    /// The model. Its times are counter values too.
    pub model: Model,
}

impl Checkpoint {
    /// Copies a model, with only the last few of its ended allocations.
    pub fn new(ticks: u64, model: &Model) -> Self {
        let mut model = model.clone();
        model.keep_last_ended(ENDED_IN_CHECKPOINT);
        Self { ticks, model }
    }

    /// The name of a process's checkpoint with this number.
    pub fn file_name(number: u64) -> String {
        format!("allocations-{number}.json")
    }

    /// The number in a file's name, if it is a checkpoint's.
    pub fn number_in(file_name: &str) -> Option<u64> {
        file_name
            .strip_prefix("allocations-")?
            .strip_suffix(".json")?
            .parse()
            .ok()
    }

    /// The model, with its times converted to another clock.
    pub fn into_model(self, convert: impl Fn(u64) -> u64) -> Model {
        let mut model = self.model;
        let maps = [&mut model.live, &mut model.arrays, &mut model.ended];
        for allocation in maps
            .into_iter()
            .flat_map(|map| map.values_mut())
            .chain(&mut model.pending)
        {
            allocation.made.at = convert(allocation.made.at);
            allocation.ready = convert(allocation.ready);
            if let Some(end) = &mut allocation.ended {
                end.site.at = convert(end.site.at);
            }
        }
        model
    }
}
