//! The allocations of the running process, and under `--keep` their checkpoints.

use crate::clock;
use crate::folder::write_whole;
use crate::process::Process;
use crate::shelter::{self, lock};
use crate::thread::Thread;
use cuda_api::Call;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Mutex;
use trace_model::{Checkpoint, Model, Moment};

/// About this many checkpoints lie along the calls that are kept.
const CHECKPOINTS: u64 = 8;

thread_local! {
    /// While this thread records a return with the model locked: whether that began a new block.
    static APPLYING: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Neither lock is held across a driver call.
#[derive(Default)]
pub struct Live {
    model: Mutex<Model>,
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

/// Reads the counter no sooner than the lock before it was taken.
fn ordered_ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_mm_lfence() };
    clock::ticks()
}

impl Live {
    pub fn read<R>(&self, work: impl FnOnce(&Model) -> R) -> R {
        work(&lock(&self.model))
    }

    /// Applies a call, and has `record` write its return, as one step. So a checkpoint holds the
    /// call exactly if the end time in its record is not after the checkpoint's.
    pub fn apply(
        &self,
        thread: &mut Thread,
        call: &Call,
        start: u64,
        record: impl FnOnce(&mut Thread, u64),
    ) {
        let tid = thread.writer.tid;
        let mut model = lock(&self.model);
        let end = ordered_ticks();
        APPLYING.set(Some(false));
        record(thread, end);
        let ring_advanced = APPLYING.take() == Some(true);
        model.apply(call, Moment { tid, start, end });
        drop(model);
        if ring_advanced {
            self.ring_advanced(thread.process);
        }
    }

    /// Writes a checkpoint if one is due, and removes those from before the oldest call.
    ///
    /// At least half of the ring is history, and a checkpoint follows every eighth of it. So there
    /// is one that is later than the retirement of whichever region is dropped next.
    pub fn ring_advanced(&self, process: &Process) {
        if APPLYING.get().is_some() {
            return APPLYING.set(Some(true));
        }
        let (Some(folder), Some(keep)) = (&process.folder, process.settings.options.keep) else {
            return;
        };
        let checkpoints = &mut *lock(&self.checkpoints);
        let ring = folder.calls.ring();
        if ring.retired - checkpoints.retired < keep.max(ring.history) / CHECKPOINTS {
            return;
        }
        checkpoints.retired = ring.retired;
        checkpoints.count += 1;
        let result = shelter::deep(|| {
            let checkpoint = self.read(|model| Checkpoint::new(ordered_ticks(), model));
            folder.write(|path| {
                let file = |number| path.join(Checkpoint::file_name(number));
                write_whole(
                    &file(checkpoints.count),
                    &[&serde_json::to_vec(&checkpoint)?],
                )?;
                checkpoints
                    .files
                    .push_back((checkpoints.count, checkpoint.ticks));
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
            process.cannot_write(&cause);
        }
    }
}
