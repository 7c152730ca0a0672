//! Knows the contexts: which is current on each thread, what keeps it alive, and its streams.

use crate::limits::{CONTEXT_STACK, HANDLES, THREADS};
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
#[serde(default)]
pub struct Contexts {
    stacks: BTreeMap<u32, Vec<u64>>,
    /// For each device: its primary context, and the references that were seen taken.
    primaries: BTreeMap<u32, (u64, u64)>,
    /// The first context that was seen, and whether there has been another.
    seen: (u64, bool),
    /// The references that `cuCtxAttach` added to each context.
    attached: BTreeMap<u64, u64>,
    /// The device of each green context.
    greens: BTreeMap<u64, u32>,
    /// The green context behind each `CUcontext` that was converted from one.
    converted: BTreeMap<u64, u64>,
    /// For each stream: its context, and a number that no other stream gets.
    streams: BTreeMap<u64, (u64, u64)>,
    stream_count: u64,
}

/// All that making contexts current changes.
pub type Stacks = (BTreeMap<u32, Vec<u64>>, (u64, bool));

/// Stands for a primary context whose handle has not been seen.
fn unseen_primary(device: u32) -> u64 {
    !u64::from(device)
}

impl Contexts {
    /// 0 if there is none, or it is unknown.
    #[inline]
    pub fn current(&self, tid: u32) -> u64 {
        let top = self.stacks.get(&tid).and_then(|stack| stack.last());
        top.copied().unwrap_or(0)
    }

    pub fn push(&mut self, tid: u32, context: u64) {
        self.notice(context);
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
            return self.notice(context);
        }
        self.pop(tid);
        if context != 0 {
            self.push(tid, context);
        }
    }

    /// Makes a context the only one on a thread's stack.
    pub fn replace(&mut self, tid: u32, context: u64) {
        self.stacks.remove(&tid);
        self.set(tid, context);
    }

    fn notice(&mut self, context: u64) {
        match self.seen.0 {
            0 => self.seen.0 = context,
            first => self.seen.1 |= context != first && context != 0,
        }
    }

    /// Whether the process has had more than one context.
    pub fn are_several(&self) -> bool {
        self.seen.1
    }

    pub fn stacks(&self) -> Stacks {
        (self.stacks.clone(), self.seen)
    }

    pub fn restore(&mut self, stacks: Stacks) {
        (self.stacks, self.seen) = stacks;
    }

    pub fn retain(&mut self, device: u32, context: u64) {
        self.notice(context);
        let primary = self.primaries.entry(device).or_default();
        *primary = (context, primary.1.saturating_add(1));
    }

    /// Says whether that was the last reference.
    pub fn release(&mut self, device: u32) -> bool {
        let primary = self.primaries.get_mut(&device);
        let Some((_, references @ 1..)) = primary else {
            return false;
        };
        *references -= 1;
        *references == 0
    }

    pub fn primary(&self, device: u32) -> Option<u64> {
        Some(self.primaries.get(&device)?.0).filter(|context| *context != 0)
    }

    /// All that [`Self::owner`] can have given for a device's primary context.
    pub fn names_of_primary(&self, device: u32) -> [u64; 2] {
        [self.primary(device).unwrap_or(0), unseen_primary(device)]
    }

    pub fn attach(&mut self, context: u64) {
        let references = self.attached.entry(context).or_default();
        *references = references.saturating_add(1);
    }

    /// Says whether that was the last reference.
    pub fn detach(&mut self, context: u64) -> bool {
        if let Some(references @ 1..) = self.attached.get_mut(&context) {
            *references -= 1;
            return false;
        }
        let is_primary = self.primaries.values().any(|primary| primary.0 == context);
        !is_primary && self.green(context).is_none()
    }

    pub fn destroy(&mut self, tid: u32, context: u64) {
        self.attached.remove(&context);
        if self.current(tid) == context {
            self.pop(tid);
        }
    }

    pub fn create_green(&mut self, green: u64, device: u32) {
        self.greens.insert(green, device);
        self.seen.1 = true;
        self.retain(device, self.primary(device).unwrap_or(0));
    }

    pub fn convert_green(&mut self, context: u64, green: u64) {
        self.converted.insert(context, green);
    }

    /// Gives its device, whose primary context is then to be released.
    pub fn destroy_green(&mut self, green: u64) -> Option<u32> {
        self.converted.retain(|_, known| *known != green);
        self.greens.remove(&green)
    }

    /// The green context that a handle of either type stands for, and its device.
    #[inline]
    pub fn green(&self, context: u64) -> Option<(u64, u32)> {
        let green = *self.converted.get(&context).unwrap_or(&context);
        Some((green, *self.greens.get(&green)?))
    }

    /// The context that holds a context's memory: for a green one, the primary.
    #[inline]
    pub fn owner(&self, context: u64) -> u64 {
        self.green(context).map_or(context, |(_, device)| {
            self.primary(device).unwrap_or(unseen_primary(device))
        })
    }

    pub fn create_stream(&mut self, stream: u64, context: u64) {
        if self.streams.len() >= HANDLES {
            self.streams.pop_first();
        }
        self.stream_count = self.stream_count.wrapping_add(1);
        self.streams.insert(stream, (context, self.stream_count));
    }

    pub fn destroy_stream(&mut self, stream: u64) {
        self.streams.remove(&stream);
    }

    /// A stream's context and number.
    #[inline]
    pub fn stream(&self, stream: u64) -> Option<(u64, u64)> {
        self.streams.get(&stream).copied()
    }
}
