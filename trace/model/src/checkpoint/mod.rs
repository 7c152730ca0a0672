//! A model as it was at one time, which outlives the calls that `--keep` drops.

mod block_rows;
mod frame;
mod ledger;
mod places;
mod restore;
mod row;

pub use frame::Frame;
pub use ledger::{Ledger, Usual};

use crate::Model;
use crate::limits::CHECKPOINT_BYTES;
use serde::Deserialize;
use std::path::Path;

/// One checkpoint. Release 0.1.0 wrote each as an `allocations-N.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Checkpoint {
    /// The model holds the calls that had returned by this counter value, and no others.
    pub ticks: u64,
    /// The model. Its times are counter values too.
    pub model: Model,
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let about = path.metadata().ok()?;
    (about.is_file() && about.len() <= CHECKPOINT_BYTES).then(|| std::fs::read(path).ok())?
}

impl Checkpoint {
    /// The file of a process's [`Frame`]s.
    pub const FILE: &str = "allocations.zst";

    /// The earliest checkpoint in a process's folder that is not from before a counter value.
    pub fn first_from(folder: &Path, ticks: u64) -> Option<Self> {
        if let Some(frames) = read(&folder.join(Self::FILE)) {
            return restore::first_from(&frames, ticks);
        }
        let is_checkpoint =
            |name: &str| name.starts_with("allocations-") && name.ends_with(".json");
        let entries = std::fs::read_dir(folder).ok()?.flatten();
        let mut first = entries
            .filter(|entry| is_checkpoint(&entry.file_name().to_string_lossy()))
            .filter_map(|entry| serde_json::from_slice::<Self>(&read(&entry.path())?).ok())
            .filter(|checkpoint| checkpoint.ticks >= ticks)
            .min_by_key(|checkpoint| checkpoint.ticks)?;
        restore::index(&mut first.model);
        first.model.recount_holders();
        Some(first)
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
        for block in model.blocks.map.live_mut() {
            block.made.at = convert(block.made.at);
        }
        model.physical.convert_times(convert);
        model
    }
}
