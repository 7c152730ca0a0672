//! Knows each thread's current context, to which allocations and default streams belong.

use crate::limits::{CONTEXT_STACK, THREADS};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A stream. Each context has its own default stream, and so has each thread in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream {
    /// Its handle, never null.
    pub handle: u64,
    pub(crate) context: u64,
    pub(crate) tid: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contexts {
    stacks: BTreeMap<u32, Vec<u64>>,
    /// For each device: its primary context, and the references that were seen taken.
    primaries: BTreeMap<u32, (u64, u64)>,
}

impl Contexts {
    /// 0 if there is none, or it is unknown.
    #[inline]
    pub fn current(&self, tid: u32) -> u64 {
        let top = self.stacks.get(&tid).and_then(|stack| stack.last());
        top.copied().unwrap_or(0)
    }

    pub fn push(&mut self, tid: u32, context: u64) {
        if self.stacks.len() >= THREADS && !self.stacks.contains_key(&tid) {
            // The first threads tend to outlive those that come and go.
            let middle = self.stacks.keys().nth(THREADS / 2).copied();
            middle.and_then(|tid| self.stacks.remove(&tid));
        }
        let stack = self.stacks.entry(tid).or_default();
        if stack.len() >= CONTEXT_STACK {
            stack.remove(0);
        }
        stack.push(context);
    }

    pub fn pop(&mut self, tid: u32) {
        self.stacks.get_mut(&tid).and_then(Vec::pop);
    }

    pub fn set(&mut self, tid: u32, context: u64) {
        let top = self.stacks.get_mut(&tid).and_then(|stack| stack.last_mut());
        if let Some(top) = top.filter(|_| context != 0) {
            *top = context;
            return;
        }
        self.pop(tid);
        if context != 0 {
            self.push(tid, context);
        }
    }

    pub fn retain(&mut self, device: u32, context: u64) {
        let primary = self.primaries.entry(device).or_default();
        *primary = (context, primary.1.saturating_add(1));
    }

    /// Gives the context if that was the last reference.
    pub fn release(&mut self, device: u32) -> Option<u64> {
        let (context, references) = self.primaries.get_mut(&device)?;
        *references = references.checked_sub(1)?;
        (*references == 0).then_some(*context)
    }

    pub fn primary(&self, device: u32) -> Option<u64> {
        self.primaries.get(&device).map(|primary| primary.0)
    }
}
