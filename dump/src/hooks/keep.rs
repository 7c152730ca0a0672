//! `--keep`: saves checkpoints of the allocations, since the calls that made them are dropped.

use crate::hooks::shared::Shared;
use crate::os::{self, cpu, lock};
use crate::record::hook::{Hook, Interest};
use crate::store::folder::{Folder, write_whole};
use crate::track::Tracker;
use cuda_api::Function;
use std::collections::VecDeque;
use std::sync::Mutex;
use trace_model::Checkpoint;

/// About this many checkpoints lie along the calls that are kept.
const CHECKPOINTS: u64 = 8;

struct Keep {
    tracker: &'static Tracker,
    folder: &'static Folder,
    bytes: u64,
    checkpoints: Mutex<Checkpoints>,
}

#[derive(Default)]
struct Checkpoints {
    count: u64,
    /// How many bytes of calls had been retired at the last one.
    retired: u64,
    /// The number and time of each that is on disk, oldest first.
    files: VecDeque<(u64, u64)>,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let (tracker, bytes) = (shared.tracker, shared.options.keep?.0);
    let folder = tracker.store.folder.as_ref()?;
    tracker.allocations.require();
    Some(Keep {
        tracker,
        folder,
        bytes,
        checkpoints: Mutex::default(),
    })
}

impl Hook for Keep {
    fn interest(&self, _: &Function) -> Option<Interest> {
        None
    }

    /// Writes a checkpoint if one is due, and removes those from before the oldest call.
    ///
    /// At least half of the ring is history, and a checkpoint follows every eighth of it. So there
    /// is one that is later than the retirement of whichever region is dropped next.
    fn block_started(&self) {
        let (folder, allocations) = (self.folder, &self.tracker.allocations);
        let checkpoints = &mut *lock(&self.checkpoints);
        let ring = folder.calls.ring();
        if ring.retired - checkpoints.retired < self.bytes.max(ring.history) / CHECKPOINTS {
            return;
        }
        checkpoints.retired = ring.retired;
        checkpoints.count += 1;
        let result = os::on_large_stack(|| {
            let checkpoint = allocations.read(|model| Checkpoint::new(cpu::ordered_ticks(), model));
            folder.write(|path| {
                let file = |number| path.join(Checkpoint::file_name(number));
                let (count, json) = (checkpoints.count, serde_json::to_vec(&checkpoint)?);
                write_whole(&file(count), &[&json])?;
                checkpoints.files.push_back((count, checkpoint.ticks));
                while let Some(&(number, ticks)) = checkpoints.files.front()
                    && ticks < ring.horizon
                {
                    checkpoints.files.pop_front();
                    let _ = std::fs::remove_file(file(number));
                }
                Ok(())
            })
        });
        if let Err(cause) = result {
            self.tracker.store.cannot_write(&cause);
        }
    }
}
