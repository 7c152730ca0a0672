//! Threads that share a copy: one core moves memory far more slowly than the bus takes it.

use crate::process::{self, lock};
use crate::settings::SETTINGS;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// More would only compete for the memory bus.
const MOST_THREADS: usize = 16;

/// Waking a thread takes as long as copying a small block, so it waits this long for the next.
const LINGER_NS: u64 = 300_000;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct Board {
    /// The address of the current `Work`.
    work: AtomicUsize,
    /// Pieces that nobody has taken yet.
    untaken: AtomicUsize,
    unfinished: AtomicUsize,
    posted_at: AtomicU64,
    sleepers: Mutex<usize>,
    bell: Condvar,
}

impl Board {
    /// Does one piece, if any is left.
    fn help(&self) -> bool {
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
            if self.help() || process::now() < self.posted_at.load(Relaxed) + LINGER_NS {
                // OpenBLAS's threads spin on every core long after a call. They get their turn
                // here, or the kernel would give it to them while all wait for our piece.
                std::thread::yield_now();
                continue;
            }
            let mut sleepers = lock(&self.sleepers);
            if self.untaken.load(Acquire) == 0 {
                *sleepers += 1;
                sleepers = self
                    .bell
                    .wait(sleepers)
                    .unwrap_or_else(PoisonError::into_inner);
                *sleepers -= 1;
            }
        }
    }
}

#[derive(Default)]
pub struct Crew {
    board: Option<Arc<Board>>,
}

impl Crew {
    fn hire() -> Arc<Board> {
        let board = Arc::<Board>::default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for _ in 1..SETTINGS.copy_threads.unwrap_or(cores.min(MOST_THREADS)) {
            let board = Arc::clone(&board);
            process::spawn("cutape-copy", move || board.serve());
        }
        board
    }

    /// Calls `work` with each number below `pieces`. The caller takes part, so a slow waker costs nothing.
    pub fn share(&mut self, pieces: usize, work: Work) {
        if pieces <= 1 {
            return (0..pieces).for_each(work);
        }
        let board = self.board.get_or_insert_with(Self::hire);
        board.work.store(&raw const work as usize, Release);
        board.unfinished.store(pieces, Release);
        board.posted_at.store(process::now(), Relaxed);
        board.untaken.store(pieces, Release);
        if *lock(&board.sleepers) > 0 {
            board.bell.notify_all();
        }
        while board.help() {}
        let overdue = process::now() + LINGER_NS;
        while board.unfinished.load(Acquire) > 0 {
            match process::now() < overdue {
                true => std::hint::spin_loop(),
                false => std::thread::yield_now(),
            }
        }
        board.posted_at.store(process::now(), Relaxed);
    }
}
