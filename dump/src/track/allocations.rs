//! The running process's allocations, which are followed only if an option needs them.

use crate::os::{cpu, lock};
use cuda_api::{Call, Function};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use trace_format::catalog::Kernel;
use trace_model::{BlockChange, DeferredModel, Ledger, Model, Moment, Stamp, Usual};

/// A reader compares times in nanoseconds, and this many ticks are surely more than one.
const CLEAR_GAP: u64 = 64;

#[derive(Default)]
struct Accounts {
    /// For the options that look addresses up.
    model: DeferredModel,
    /// For checkpoints.
    ledger: Ledger,
    /// No call that the last checkpoint leaves out is recorded as returning before this.
    earliest_end: u64,
}

/// The lock is never held across a driver call.
///
/// A call is applied, and its return recorded, in one step under that lock. So a checkpoint holds
/// the call exactly if the recorded time is not after the checkpoint's.
#[derive(Default)]
pub struct Allocations {
    has_model: AtomicBool,
    has_blocks: AtomicBool,
    has_ledger: AtomicBool,
    accounts: Mutex<Accounts>,
}

impl Allocations {
    /// Has the model kept. Only at start-up.
    pub fn require(&self) {
        self.require_without_blocks();
        self.has_blocks.store(true, Ordering::Relaxed);
    }

    /// The same, for an option that looks at no allocator's blocks.
    pub fn require_without_blocks(&self) {
        self.has_model.store(true, Ordering::Relaxed);
    }

    /// Has the ledger kept. Only at start-up.
    pub fn require_ledger(&self) {
        self.has_ledger.store(true, Ordering::Relaxed);
    }

    fn kept(&self) -> [bool; 2] {
        [&self.has_model, &self.has_ledger].map(|flag| flag.load(Ordering::Relaxed))
    }

    /// Whether [`Self::change_blocks`] does more than to record.
    pub fn follows_blocks(&self) -> bool {
        self.has_blocks.load(Ordering::Relaxed) || self.has_ledger.load(Ordering::Relaxed)
    }

    /// Whether a function's calls must be applied.
    pub fn follows(&self, function: &Function) -> bool {
        self.kept().contains(&true) && Model::affects(function)
    }

    /// What a function does, if [`Self::enter`] can stand in for [`Self::apply`].
    pub fn usual(&self, function: &Function) -> Option<Usual> {
        Usual::of(function).filter(|_| self.kept() == [false, true])
    }

    pub fn read<R>(&self, work: impl FnOnce(&Model) -> R) -> R {
        work(lock(&self.accounts).model.current())
    }

    /// Like [`Self::read`], for work that looks at no block.
    pub fn read_without_blocks<R>(&self, work: impl FnOnce(&Model) -> R) -> R {
        work(lock(&self.accounts).model.without_blocks())
    }

    /// See [`Model::note_captured`].
    pub fn note_captured(&self, kernel: &Kernel, arguments: &[u8]) {
        let mut accounts = lock(&self.accounts);
        accounts.model.current().note_captured(kernel, arguments);
    }

    /// Applies a call that has these two records, and has `record` write the second with a time.
    pub fn apply(
        &self,
        call: &Call,
        records: [&[u8]; 2],
        tid: u32,
        start: u64,
        record: impl FnOnce(u64),
    ) {
        let mut accounts = lock(&self.accounts);
        let end = cpu::ordered_ticks().max(accounts.earliest_end);
        record(end);
        let ([has_model, has_ledger], moment) = (self.kept(), Moment { tid, start, end });
        if has_model {
            accounts.model.current().apply(call, moment);
        }
        if has_ledger {
            accounts.ledger.apply(call, records, moment);
        }
    }

    /// Has `work` enter a call that returned at `end`, and record that with the time that it is given.
    #[inline]
    pub fn enter(&self, end: u64, work: impl FnOnce(&mut Ledger, u64)) {
        let accounts = &mut *lock(&self.accounts);
        work(&mut accounts.ledger, end.max(accounts.earliest_end));
    }

    /// Applies what an allocator did, and has `record` write its note in the same step.
    pub fn change_blocks(&self, change: BlockChange, stack: u32, tid: u32, record: impl FnOnce()) {
        if !self.follows_blocks() {
            return record();
        }
        let ([has_model, has_ledger], mut accounts) = (self.kept(), lock(&self.accounts));
        record();
        if has_model {
            accounts.model.change_blocks(change, stack);
        }
        if has_ledger {
            let at = cpu::ticks();
            (accounts.ledger).change_blocks(change, stack, Stamp { tid, at });
        }
    }

    /// About the most memory that a checkpoint takes.
    pub fn frame_bytes(&self) -> usize {
        lock(&self.accounts).ledger.frame_bytes()
    }

    /// Has `work` make a checkpoint with the time that it is given.
    pub fn checkpoint<R>(&self, work: impl FnOnce(&mut Ledger, u64) -> R) -> R {
        let accounts = &mut *lock(&self.accounts);
        let ticks = cpu::ordered_ticks().max(accounts.earliest_end);
        accounts.earliest_end = ticks + CLEAR_GAP;
        work(&mut accounts.ledger, ticks)
    }
}
