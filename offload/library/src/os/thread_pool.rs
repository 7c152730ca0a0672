//! Threads that share a copy: one core moves memory far more slowly than the bus takes it.

use super::process::{self, lock};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// More would only compete for the memory bus.
const MOST_THREADS: usize = 16;

/// Waking a thread takes as long as copying a small block, so it waits this long for the next.
const SPIN_NS: u64 = 300_000;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct Queue {
    /// The address of the current `Work`.
    work: AtomicUsize,
    /// Pieces that nobody has taken yet.
    untaken: AtomicUsize,
    unfinished: AtomicUsize,
    posted_at: AtomicU64,
    sleepers: Mutex<usize>,
    has_work: Condvar,
}

impl Queue {
    /// Does one piece, if any is left.
    fn run_piece(&self) -> bool {
        let take = |left: usize| left.checked_sub(1);
        let Ok(left) = self.untaken.fetch_update(AcqRel, Acquire, take) else {
            return false;
        };
        // SAFETY: `share` does not return, nor post other work, while this piece is unfinished.
        unsafe { (*(self.work.load(Acquire) as *const Work))(left - 1) };
        self.unfinished.fetch_sub(1, Release);
        true
    }

    fn serve(&self) {
        loop {
            if self.run_piece() || process::now() < self.posted_at.load(Relaxed) + SPIN_NS {
                // OpenBLAS's threads spin on every core long after a call. They get their turn
                // here, or the kernel would give it to them while all wait for our piece.
                std::thread::yield_now();
                continue;
            }
            let mut sleepers = lock(&self.sleepers);
            if self.untaken.load(Acquire) == 0 {
                *sleepers += 1;
                sleepers = (self.has_work.wait(sleepers)).unwrap_or_else(PoisonError::into_inner);
                *sleepers -= 1;
            }
        }
    }
}

/// Its threads start when they are first needed.
pub struct ThreadPool {
    threads: usize,
    queue: Option<Arc<Queue>>,
}

impl ThreadPool {
    pub fn new(threads: Option<usize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or(cores.min(MOST_THREADS));
        Self {
            threads,
            queue: None,
        }
    }

    fn start(threads: usize) -> Arc<Queue> {
        let queue = Arc::<Queue>::default();
        for _ in 1..threads {
            let queue = Arc::clone(&queue);
            process::spawn("cutape-copy", move || queue.serve());
        }
        queue
    }

    /// Calls `work` with each number below `pieces`. The caller takes part, so a slow waker costs nothing.
    pub fn share(&mut self, pieces: usize, work: Work) {
        if pieces <= 1 {
            return (0..pieces).for_each(work);
        }
        let queue = self.queue.get_or_insert_with(|| Self::start(self.threads));
        queue.work.store(&raw const work as usize, Release);
        queue.unfinished.store(pieces, Release);
        queue.posted_at.store(process::now(), Relaxed);
        queue.untaken.store(pieces, Release);
        if *lock(&queue.sleepers) > 0 {
            queue.has_work.notify_all();
        }
        while queue.run_piece() {}
        let overdue = process::now() + SPIN_NS;
        while queue.unfinished.load(Acquire) > 0 {
            match process::now() < overdue {
                true => std::hint::spin_loop(),
                false => std::thread::yield_now(),
            }
        }
        queue.posted_at.store(process::now(), Relaxed);
    }
}
