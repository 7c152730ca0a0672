//! Who holds the device memory that is in use, now and at its peak, by Python stack.
//!
//! In use are live blocks, and allocations that no allocator has cut into blocks.

use crate::allocation::Division;
use crate::usage::Change;
use crate::{Allocation, Model, Usage};
use foldhash::HashMap;

/// What one stack holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// Bytes.
    pub bytes: u64,
    /// Blocks and allocations.
    pub count: u64,
}

/// How much device memory a process has at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    /// In use.
    pub used: u64,
    /// The part of that in blocks.
    pub in_blocks: u64,
    /// In the allocations that allocators cut their blocks from.
    pub reserved: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Holder {
    now: Share,
    /// What it held at the peak with that number. At any later peak it held `now`.
    earlier: (u64, Share),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders {
    by_stack: HashMap<u32, Holder>,
    used: u64,
    reserved: Usage,
    /// The number of the last peak, and its level.
    peak: (u64, Level),
}

impl Holders {
    #[inline]
    pub fn change(&mut self, stack: u32, size: u64, change: Change) {
        let holder = self.by_stack.entry(stack).or_default();
        if holder.earlier.0 != self.peak.0 {
            holder.earlier = (self.peak.0, holder.now);
        }
        holder.now = Share {
            bytes: change(holder.now.bytes, size),
            count: change(holder.now.count, 1),
        };
        self.used = change(self.used, size);
    }

    #[inline]
    pub fn hold(&mut self, allocation: &Allocation, change: Change) {
        let counts = allocation.is_owned() && !allocation.is_host();
        match (allocation.size.filter(|_| counts), allocation.division) {
            (None, _) => {}
            (Some(size), Division::None) => self.change(allocation.stack, size, change),
            (Some(size), _) => self.reserved.change(change, size),
        }
    }
}

impl Model {
    /// The device memory now.
    pub fn level(&self) -> Level {
        Level {
            used: self.holders.used,
            in_blocks: self.block_usage().held,
            reserved: self.holders.reserved.held,
        }
    }

    /// The device memory that allocators cut their blocks from.
    pub fn reserved_usage(&self) -> Usage {
        self.holders.reserved
    }

    /// Notes a peak, before something ends. A new segment counts as in use until its first block
    /// is made, so a peak cannot be noted as memory grows.
    #[inline]
    pub(crate) fn settle_peak(&mut self) {
        let (number, peak) = self.holders.peak;
        if self.holders.used > peak.used {
            self.holders.peak = (number + 1, self.level());
        }
    }

    /// The moment at which the most was in use, and what each Python stack held then. The stack 0
    /// stands for all that has none.
    pub fn peak(&self) -> (Level, impl Iterator<Item = (u32, Share)>) {
        let (number, peak) = self.holders.peak;
        let is_now = self.holders.used > peak.used;
        let share = move |holder: &Holder| match holder.earlier {
            (at, share) if at == number && !is_now => share,
            _ => holder.now,
        };
        let all = self.holders.by_stack.iter();
        let shares = all.map(move |(stack, holder)| (*stack, share(holder)));
        let level = if is_now { self.level() } else { peak };
        (level, shares.filter(|(_, share)| share.count > 0))
    }

    /// Starts the count afresh from the live allocations, in a model that has no blocks yet.
    pub(crate) fn recount_holders(&mut self) {
        self.holders = Holders::default();
        for allocation in self.live.values().chain(self.arrays.values()) {
            self.holders.hold(allocation, u64::saturating_add);
        }
    }
}
