//! Keeps launches until a wait that succeeds shows that they ran without a fault.
//!
//! Waits of one stream for another are not followed, so a launch may be kept longer than needed.

use crate::launch_events::launch_events;
use crate::limits::{HANDLES, LAUNCHES_IN_FLIGHT};
use crate::{Direction, Event, Place, State, Stream, Transfer, transfers};
use cuda_api::{Argument, Call, Role, StreamOperand};
use foldhash::HashMap;
use std::collections::{BTreeMap, VecDeque};

/// A stream in one of its lives. The lanes of a context sort together.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    /// The context that work runs in, or the primary one if that is green. 0 if it is unknown.
    context: u64,
    /// The green context, or 0.
    green: u64,
    /// Tells streams apart that had the same handle.
    number: u64,
    stream: Option<Stream>,
}

impl Lane {
    /// The first lane of a context.
    #[inline]
    fn in_context(context: u64, state: &State) -> Self {
        let contexts = state.contexts();
        Self {
            context: contexts.owner(context),
            green: contexts.green(context).map_or(0, |(green, _)| green),
            ..Self::default()
        }
    }

    /// Work runs in its stream's context. Only a default stream belongs to the current one.
    #[inline]
    fn of(event: &Event, call: &Call, state: &State) -> Self {
        if let StreamOperand::InEachItem(..) = call.function.stream_operand() {
            // It runs on several devices, and no wait covers them all.
            return Self::default();
        }
        let stream = state.stream(event, call);
        let created = state.contexts().stream(stream.handle);
        let created = created.filter(|_| state.coverage.allocations.is_none());
        let (context, number) = created.unwrap_or((stream.context, 0));
        Self {
            number,
            stream: Some(stream),
            ..Self::in_context(context, state)
        }
    }
}

struct Queue<T> {
    /// Each with the time at which its call returned.
    launches: VecDeque<(u64, T)>,
    /// Earlier launches that there was no room for.
    forgotten: u64,
}

/// Something about each launch that no wait has yet shown to be done.
pub struct InFlight<T> {
    queues: BTreeMap<Lane, Queue<T>>,
    /// The lane and time of each event's last record.
    events: HashMap<u64, (Lane, u64)>,
    count: usize,
    /// The launches of queues that there was no room for.
    forgotten: u64,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self {
            queues: BTreeMap::new(),
            events: HashMap::default(),
            count: 0,
            forgotten: 0,
        }
    }
}

impl<T> InFlight<T> {
    /// Whether all launches are done.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The launches, those of each stream in their order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let launches = self.queues.values().flat_map(|queue| &queue.launches);
        launches.map(|(_, launch)| launch)
    }

    /// Adds the launch that a call makes.
    #[inline]
    pub fn push(&mut self, event: &Event, call: &Call, state: &State, launch: T) {
        if self.queues.len() >= LAUNCHES_IN_FLIGHT {
            // Only a program that never waits, and makes ever new streams, gets here.
            let (launches, forgotten) = self.take();
            self.forgotten = forgotten + launches.len() as u64;
        }
        if !self.events.is_empty() {
            for handle in launch_events(call) {
                self.events.remove(&handle);
            }
        }
        let lane = Lane::of(event, call, state);
        let queue = self.queues.entry(lane).or_insert_with(|| Queue {
            launches: VecDeque::new(),
            forgotten: 0,
        });
        if self.count >= LAUNCHES_IN_FLIGHT && queue.launches.pop_front().is_some() {
            queue.forgotten += 1;
        } else {
            self.count += 1;
        }
        queue.launches.push_back((event.end_ns(), launch));
    }

    /// Drops the launches that a call shows to have run.
    pub fn drop_finished(&mut self, event: &Event, call: &Call, state: &State) {
        if self.is_empty() || !call.succeeded() {
            return;
        }
        // A call that names no stream is never part of a capture.
        let has_stream = call.function.stream_operand() != StreamOperand::Default;
        let is_captured = has_stream && state.is_captured(event, call);
        let (lane, now) = (|| Lane::of(event, call, state), event.raw.at_ns);
        for role in call.function.roles {
            match *role {
                Role::WaitForContext => {
                    let given = Some(call.word(Argument(0))).filter(|given| *given != 0);
                    for lane in self.lanes_in(given.unwrap_or(state.context(event)), state) {
                        self.drop_until(lane, now);
                    }
                }
                Role::WaitForStream if !is_captured => self.drop_until(lane(), now),
                Role::WaitForEvent(handle) => {
                    if let Some((lane, recorded)) = self.events.remove(&call.word(handle)) {
                        self.drop_until(lane, recorded);
                    }
                }
                Role::RecordEvent(handle) if !is_captured => {
                    if self.events.len() >= HANDLES {
                        self.events.clear();
                    }
                    self.events.insert(call.word(handle), (lane(), now));
                }
                Role::RecordEvent(handle) | Role::ForgetEvent(handle) => {
                    self.events.remove(&call.word(handle));
                }
                _ => {}
            }
        }
        if event.concerns.transfers && is_blocking_read(call, state) {
            self.drop_until(lane(), now);
        }
    }

    /// The lanes that a wait for a context surely covers. A primary one covers its green ones.
    fn lanes_in(&self, context: u64, state: &State) -> Vec<Lane> {
        if !state.contexts().are_several() {
            return self.queues.keys().copied().collect();
        }
        let first = Lane::in_context(context, state);
        let is_covered = |lane: &Lane| {
            context != 0 && lane.context == first.context && [0, lane.green].contains(&first.green)
        };
        let lanes = self.queues.range(first..).map(|(lane, _)| *lane);
        lanes.take_while(is_covered).collect()
    }

    fn drop_until(&mut self, lane: Lane, time: u64) {
        let Some(queue) = self.queues.get_mut(&lane) else {
            return;
        };
        let done = queue
            .launches
            .iter()
            .take_while(|(end, _)| *end <= time)
            .count();
        queue.launches.drain(..done);
        self.count -= done;
        if done > 0 {
            queue.forgotten = 0;
        }
        if queue.launches.is_empty() {
            self.queues.remove(&lane);
        }
    }

    /// Takes out all launches in their order, with the number of those that were forgotten.
    pub fn take(&mut self) -> (Vec<T>, u64) {
        let Self {
            queues, forgotten, ..
        } = std::mem::take(self);
        let forgotten = forgotten + queues.values().map(|queue| queue.forgotten).sum::<u64>();
        let mut launches: Vec<_> = queues
            .into_values()
            .flat_map(|queue| queue.launches)
            .collect();
        launches.sort_by_key(|(end, _)| *end);
        (
            launches.into_iter().map(|(_, launch)| launch).collect(),
            forgotten,
        )
    }
}

/// Whether a call returns only once device memory has reached the host.
fn is_blocking_read(call: &Call, state: &State) -> bool {
    let reads = |transfer: Transfer| match state.model() {
        Some(model) => model.direction(&transfer) == Some(Direction::ToHost),
        None => {
            transfer.destination.place == Place::Host
                && transfer
                    .source
                    .is_some_and(|source| source.place == Place::Device)
        }
    };
    call.function.stream_operand() == StreamOperand::Default
        && transfers(call).any(|transfer| transfer.bytes() > 0 && reads(transfer))
}
