//! `--keep`: saves checkpoints of the allocations, since the calls that made them are dropped.

use crate::hooks::shared::Shared;
use crate::os::{self, descriptors::to_high_number, lock, pages};
use crate::record::hook::{Hook, Interest};
use crate::store::{files::write_whole, folder::Folder};
use crate::track::Tracker;
use cuda_api::Function;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;
use trace_model::Checkpoint;

/// About this many checkpoints lie along the calls that are kept.
const CHECKPOINTS: u64 = 8;
/// A checkpoint takes a few system calls. So a small ring has as few as half that many, to leave
/// this many bytes of calls between two.
const SPACING: u64 = 256 << 10;

struct Keep {
    tracker: &'static Tracker,
    folder: &'static Folder,
    bytes: u64,
    checkpoints: Mutex<Checkpoints>,
}

#[derive(Default)]
struct Checkpoints {
    /// How many bytes of calls had been retired at the last one.
    retired: u64,
    /// Its time.
    ticks: u64,
    /// A shorter file, and the time of the last checkpoint that only the present file has.
    successor: Option<(Vec<u8>, u64)>,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let (tracker, bytes) = (shared.tracker, shared.options.keep?.0);
    let folder = tracker.store.folder.as_ref()?;
    tracker.allocations.require_ledger();
    Some(Keep {
        tracker,
        folder,
        bytes,
        checkpoints: Mutex::default(),
    })
}

impl Keep {
    /// Appends a checkpoint. Once the calls before a successor are dropped, it takes the file's place.
    fn save(&self, checkpoints: &mut Checkpoints, horizon: u64) -> io::Result<()> {
        let (ticks, changes, whole) = self.tracker.allocations.checkpoint(|ledger, ticks| {
            let changes = ledger.changes(ticks);
            let is_due =
                changes.is_none() || (checkpoints.successor.is_none() && ledger.is_wasteful());
            (
                ticks,
                changes,
                is_due.then(|| ledger.whole(ticks)).flatten(),
            )
        });
        let previous = std::mem::replace(&mut checkpoints.ticks, ticks);
        let changes = changes.map(|frame| frame.compressed()).transpose()?;
        let successor = &mut checkpoints.successor;
        if let Some(whole) = whole {
            *successor = Some((whole.compressed()?, previous));
        } else if let Some(((bytes, _), changes)) = successor.as_mut().zip(changes.as_ref()) {
            bytes.extend(changes);
        }
        let replacement = successor.take_if(|(_, last)| changes.is_none() || *last < horizon);
        let written = (replacement.as_ref().map(|(bytes, _)| bytes)).or(changes.as_ref());
        let claim = (self.folder.space).claim_essential(written.map_or(0, Vec::len) as u64)?;
        self.folder
            .write_claimed(claim, &[Checkpoint::FILE], |folder| {
                let path = folder.join(Checkpoint::FILE);
                match (replacement, changes) {
                    (Some((bytes, _)), _) => write_whole(&path, &[&bytes]),
                    (None, Some(changes)) => {
                        to_high_number(File::options().append(true).open(path)?).write_all(&changes)
                    }
                    (None, None) => Err(io::ErrorKind::OutOfMemory.into()),
                }
            })
    }
}

impl Hook for Keep {
    fn interest(&self, _: &Function) -> Option<Interest> {
        None
    }

    /// Writes a checkpoint if one is due. Several follow each turn of the ring, so there is one
    /// that is later than the retirement of whichever region is dropped next.
    fn block_started(&self) {
        let checkpoints = &mut *lock(&self.checkpoints);
        let ring = self.folder.calls.ring();
        // Regions are dropped only from a history of a quarter of the size, or more.
        let turn = ring.history.max(self.bytes / 4);
        let spacing = SPACING.clamp(turn / CHECKPOINTS, 2 * turn / CHECKPOINTS);
        if ring.retired - checkpoints.retired < spacing && checkpoints.ticks >= ring.horizon {
            return;
        }
        checkpoints.retired = ring.retired;
        // The changes wait for the next checkpoint.
        if !pages::has_room(self.tracker.allocations.frame_bytes()) {
            return;
        }
        if let Err(cause) = os::uninterrupted(|| self.save(checkpoints, ring.horizon)) {
            checkpoints.successor = None;
            (self.tracker.allocations).checkpoint(|ledger, _| ledger.start_again());
            self.tracker.store.cannot_write(&cause);
        }
    }
}
