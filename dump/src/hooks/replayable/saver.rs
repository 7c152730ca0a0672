//! Copies inputs aside, and has threads of ours hash, compress and write them.

use crate::os::helpers::{self, Background};
use crate::os::{descriptors::to_high_number, lock, pages};
use crate::store::Store;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use trace_format::buffers::SaveError;
use trace_format::buffers::limits::{CHUNK_BYTES, WORKERS};
use trace_format::replayable::{Data, Gap, INLINE_BYTES, Packer, Rows, Writer};

/// The most chunks that wait or are being written. The program waits for room.
const QUEUED: usize = 128;
/// A thread ends when it has had nothing to do for so long, or it would keep the process alive.
const IDLE: Duration = Duration::from_millis(200);
/// How long the program waits for a disk that has stopped.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Saver {
    store: &'static Store,
    writer: Writer,
    chunks: AtomicU64,
    has_failed: AtomicBool,
    queue: Mutex<Queue>,
    added: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(u64, Vec<u8>)>,
    /// Those that wait, and those that are being written.
    unwritten: usize,
    workers: usize,
    /// Buffers to use again, whose pages are there already.
    spare: Vec<Vec<u8>>,
}

impl Saver {
    pub fn start(store: &'static Store, budget: u64) -> &'static Self {
        Box::leak(Box::new(Self {
            store,
            writer: Writer::new(budget, to_high_number),
            chunks: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            queue: Mutex::default(),
            added: Condvar::new(),
            written: Condvar::new(),
        }))
    }

    /// Saves the bytes that `read` gives for some rows, and tells `list` where they are.
    pub fn save(
        &'static self,
        rows: Rows,
        mut read: impl FnMut(u64, &mut [u8]) -> Option<()>,
        list: impl FnOnce(Data),
    ) -> Result<(), Gap> {
        let bytes = rows.bytes();
        if bytes <= INLINE_BYTES {
            let small = &mut [0; INLINE_BYTES as usize][..bytes as usize];
            read(0, small).ok_or(Gap::Unreadable)?;
            list(Data::Inline(small));
            return Ok(());
        }
        let first = self
            .chunks
            .fetch_add(bytes.div_ceil(CHUNK_BYTES as u64), Relaxed);
        for (number, offset) in (first..).zip((0..bytes).step_by(CHUNK_BYTES)) {
            let mut chunk = self.buffer().ok_or(Gap::Room)?;
            chunk.resize((bytes - offset).min(CHUNK_BYTES as u64) as usize, 0);
            read(offset, &mut chunk).ok_or(Gap::Unreadable)?;
            self.add(number, chunk);
        }
        list(Data::Chunks(first));
        Ok(())
    }

    fn buffer(&self) -> Option<Vec<u8>> {
        lock(&self.queue).wait_while(&self.written, PATIENCE, |queue| queue.unwritten >= QUEUED);
        let mut queue = lock(&self.queue);
        let has_room = queue.unwritten < 2 * QUEUED && pages::has_room(4 * CHUNK_BYTES * WORKERS);
        (has_room && !self.has_failed.load(Relaxed)).then(|| queue.spare.pop().unwrap_or_default())
    }

    fn add(&'static self, number: u64, chunk: Vec<u8>) {
        let mut queue = lock(&self.queue);
        if queue.workers <= queue.unwritten && queue.workers < WORKERS && helpers::spawn(self) {
            queue.workers += 1;
        }
        if queue.workers == 0 {
            drop(queue);
            return self.write(number, &chunk, &mut Packer::default());
        }
        queue.waiting.push_back((number, chunk));
        queue.unwritten += 1;
        self.added.notify_one();
    }

    /// Returns once all is written.
    pub fn flush(&self) {
        lock(&self.queue).wait_while(&self.written, PATIENCE, |queue| queue.unwritten > 0);
    }

    fn write(&self, number: u64, chunk: &[u8], packer: &mut Packer) {
        let Some(folder) = self
            .store
            .folder
            .as_ref()
            .filter(|_| !self.has_failed.load(Relaxed))
        else {
            return;
        };
        let mut write = || {
            let claim = folder.space.claim_bulk(chunk.len() as u64)?;
            claim.settle(folder.write(|path| Ok(self.writer.put(path, number, chunk, packer)))??);
            Ok::<_, SaveError>(())
        };
        if let Err(cause) = write()
            && !self.has_failed.swap(true, Relaxed)
        {
            (self.store).warn(format!("the rest of the run cannot be replayed: {cause}; --replay-budget and --max-size give more room"));
        }
    }
}

impl Background for Saver {
    fn run(&self) {
        let mut packer = Packer::default();
        loop {
            lock(&self.queue).wait_while(&self.added, IDLE, |queue| queue.waiting.is_empty());
            let mut queue = lock(&self.queue);
            let Some((number, chunk)) = queue.waiting.pop_front() else {
                queue.workers -= 1;
                if queue.workers == 0 {
                    queue.spare.clear();
                }
                return;
            };
            drop(queue);
            _ = catch_unwind(AssertUnwindSafe(|| self.write(number, &chunk, &mut packer)));
            let mut queue = lock(&self.queue);
            queue.unwritten -= 1;
            queue.spare.push(chunk);
            self.written.notify_all();
        }
    }
}
