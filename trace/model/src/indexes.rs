//! Look-up tables over a model's live allocations, so that no call has to walk them all.

use crate::limits::CHANGES;
use crate::{Allocation, MemoryKind};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// What takes allocations with it when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Context(u64),
    /// A module or a library.
    Module(u64),
}

/// Whether an allocation is an array, and its address or handle.
type Key = (bool, u64);

/// A checkpoint leaves these out, since they follow from the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes {
    held: BTreeSet<(Holder, Key)>,
    /// The modules of each library.
    modules: BTreeMap<u64, BTreeSet<u64>>,
    /// The end of each run of adjacent mappings, by its start.
    runs: BTreeMap<u64, u64>,
    /// The end of each allocation that the host can touch too, by its start.
    seen_by_host: BTreeMap<u64, u64>,
    revision: u64,
    /// The addresses that each of the last revisions concerned.
    changes: VecDeque<Range<u64>>,
}

fn entries(allocation: &Allocation) -> impl Iterator<Item = (Holder, Key)> {
    let key = (allocation.kind == MemoryKind::Array, allocation.address);
    let holders = [
        Holder::Context(allocation.context),
        Holder::Module(allocation.owner),
    ];
    let is_real = |holder: &Holder| !matches!(holder, Holder::Context(0) | Holder::Module(0));
    holders
        .into_iter()
        .filter(is_real)
        .map(move |holder| (holder, key))
}

impl Indexes {
    pub fn add(&mut self, allocation: &Allocation) {
        self.held.extend(entries(allocation));
        if allocation.is_seen_by_host() {
            (self.seen_by_host).insert(allocation.address, allocation.likely_end());
        }
        if allocation.kind == MemoryKind::Mapped {
            let end = self
                .runs
                .remove(&allocation.end())
                .unwrap_or(allocation.end());
            match self.runs.range_mut(..allocation.address).next_back() {
                Some((_, before)) if *before == allocation.address => *before = end,
                _ => drop(self.runs.insert(allocation.address, end)),
            }
        }
    }

    pub fn remove(&mut self, allocation: &Allocation) {
        for entry in entries(allocation) {
            self.held.remove(&entry);
        }
        if allocation.kind == MemoryKind::Array {
            return;
        }
        self.seen_by_host.remove(&allocation.address);
        self.note_change(allocation.address..allocation.likely_end());
        if let Some((alias, size)) = allocation.alias.zip(allocation.size) {
            self.note_change(alias..alias.saturating_add(size));
        }
        if allocation.kind == MemoryKind::Mapped
            && let Some(run) = self.run(allocation.address)
        {
            self.runs.remove(&run.start);
            let rest = [run.start..allocation.address, allocation.end()..run.end];
            let rest = rest.into_iter().filter(|part| !part.is_empty());
            self.runs.extend(rest.map(|part| (part.start, part.end)));
        }
    }

    #[inline]
    pub fn is_seen_by_host(&self, address: u64) -> bool {
        let before = self.seen_by_host.range(..=address).next_back();
        before.is_some_and(|(_, end)| address < *end)
    }

    pub fn held_by(&self, holder: Holder) -> Vec<Key> {
        let all = self
            .held
            .range((holder, (false, 0))..=(holder, (true, u64::MAX)));
        all.map(|(_, key)| *key).collect()
    }

    pub fn add_module(&mut self, library: u64, module: u64) {
        self.modules.entry(library).or_default().insert(module);
    }

    pub fn take_modules(&mut self, library: u64) -> BTreeSet<u64> {
        self.modules.remove(&library).unwrap_or_default()
    }

    /// The adjacent mappings around an address.
    pub fn run(&self, address: u64) -> Option<Range<u64>> {
        let (start, end) = self.runs.range(..=address).next_back()?;
        Some(*start..*end).filter(|run| run.contains(&address))
    }

    pub fn note_change(&mut self, addresses: Range<u64>) {
        if self.changes.len() >= CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back(addresses);
        self.revision += 1;
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn changed_since(
        &self,
        revision: u64,
    ) -> Option<impl ExactSizeIterator<Item = Range<u64>>> {
        let count = usize::try_from(self.revision.checked_sub(revision)?).ok()?;
        let first = self.changes.len().checked_sub(count)?;
        Some(self.changes.range(first..).cloned())
    }
}
