//! Says what holds a process's memory at the moment that it runs out.

use foldhash::HashMap;
use std::cmp::Reverse;
use trace_model::{Allocation, Model};

/// The groups that are kept.
const HOLDERS: usize = 20;
/// Allocations that may be looked at in any case, and further ones for each that is made. So a
/// program that fails again and again, with much allocated, costs linear time.
const FIRST_LOOKS: u64 = 1 << 20;
const LOOKS_EACH: u64 = 16;

/// The memory of one kind, the device's or the host's, that a process holds.
#[derive(Debug)]
pub struct Held {
    pub is_host: bool,
    pub bytes: u64,
    /// Largest first.
    pub holders: Vec<Holder>,
}

/// Allocations that were made from one stack or, without stacks, that have one size.
#[derive(Debug, Default)]
pub struct Holder {
    pub bytes: u64,
    pub count: u64,
    pub largest: u64,
    pub stack: Option<u32>,
}

#[derive(Default)]
pub struct Holders {
    /// The id and the stack of the last allocation at each address.
    stacks: HashMap<u64, (u64, u32)>,
    looks: u64,
}

impl Holders {
    pub fn note_stack(&mut self, made: &Allocation, stack: u32) {
        self.stacks.insert(made.address, (made.id, stack));
    }

    pub fn held(&mut self, model: &Model, is_host: bool) -> Held {
        let mut groups = HashMap::<_, Holder>::default();
        let may_look = self.looks <= FIRST_LOOKS + LOOKS_EACH.saturating_mul(model.count());
        for allocation in model.live().take_while(|_| may_look) {
            self.looks += 1;
            let counts = allocation.is_owned() && allocation.is_host() == is_host;
            let Some(size) = allocation.size.filter(|_| counts) else {
                continue;
            };
            let noted = self.stacks.get(&allocation.address);
            let stack = noted.and_then(|&(id, stack)| (id == allocation.id).then_some(stack));
            let group = groups.entry(stack.ok_or(size)).or_default();
            *group = Holder {
                bytes: group.bytes.saturating_add(size),
                count: group.count + 1,
                largest: group.largest.max(size),
                stack,
            };
        }
        let mut holders: Vec<_> = groups.into_values().collect();
        holders.sort_by_key(|holder| (Reverse(holder.bytes), holder.count, holder.stack));
        holders.truncate(HOLDERS);
        let usage = match is_host {
            true => model.host_usage(),
            false => model.device_usage(),
        };
        Held {
            is_host,
            bytes: usage.held,
            holders,
        }
    }
}
