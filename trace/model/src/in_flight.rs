//! Keeps launches until a wait that succeeds shows that they ran without a fault.
//!
//! Waits of one stream for another are not followed, so a launch may be kept longer than needed.

use crate::limits::{HANDLES, LAUNCHES_IN_FLIGHT};
use crate::{Direction, Event, Place, State, Stream, Transfer, transfers};
use cuda_api::{Argument, Call, Role, StreamOperand};
use foldhash::HashMap;
use std::collections::VecDeque;

struct Queue<T> {
    context: u64,
    /// Each with the time at which its call returned.
    launches: VecDeque<(u64, T)>,
    /// Earlier launches that there was no room for.
    forgotten: u64,
}

/// Something about each launch that no wait has yet shown to be done.
pub struct InFlight<T> {
    queues: HashMap<Stream, Queue<T>>,
    /// The stream and time of each event's last record.
    events: HashMap<u64, (Stream, u64)>,
    count: usize,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self {
            queues: HashMap::default(),
            events: HashMap::default(),
            count: 0,
        }
    }
}

impl<T> InFlight<T> {
    /// Whether all launches are done.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Adds the launch that a call makes.
    #[inline]
    pub fn push(&mut self, event: &Event, call: &Call, state: &State, launch: T) {
        if self.queues.len() >= LAUNCHES_IN_FLIGHT {
            // Only a program that never waits, and makes ever new streams, gets here.
            *self = Self::default();
        }
        let queue = self
            .queues
            .entry(state.stream(event, call))
            .or_insert_with(|| Queue {
                context: state.context(event),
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
        if self.is_empty() || !call.succeeded() || state.is_captured(event, call) {
            return;
        }
        let (stream, now) = (state.stream(event, call), event.raw.at_ns);
        for role in call.function.roles {
            match *role {
                Role::WaitForContext => {
                    let context = Some(call.word(Argument(0)))
                        .filter(|given| *given != 0)
                        .unwrap_or(state.context(event));
                    let is_waited_for = |queue: &Queue<T>| {
                        queue.context == context || queue.context == 0 || context == 0
                    };
                    let streams = self.queues.iter().filter(|(_, queue)| is_waited_for(queue));
                    for stream in streams.map(|(stream, _)| *stream).collect::<Vec<_>>() {
                        self.drop_until(stream, now);
                    }
                }
                Role::WaitForStream => self.drop_until(stream, now),
                Role::WaitForEvent(handle) => {
                    if let Some((stream, recorded)) = self.events.remove(&call.word(handle)) {
                        self.drop_until(stream, recorded);
                    }
                }
                Role::RecordEvent(handle) => {
                    if self.events.len() >= HANDLES {
                        self.events.clear();
                    }
                    self.events.insert(call.word(handle), (stream, now));
                }
                _ => {}
            }
        }
        if event.concerns.transfers && is_blocking_read(call, state) {
            self.drop_until(stream, now);
        }
    }

    fn drop_until(&mut self, stream: Stream, time: u64) {
        let Some(queue) = self.queues.get_mut(&stream) else {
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
            self.queues.remove(&stream);
        }
    }

    /// Takes out all launches in their order, with the number of those that were forgotten.
    pub fn take(&mut self) -> (Vec<T>, u64) {
        let queues = std::mem::take(self).queues;
        let forgotten = queues.values().map(|queue| queue.forgotten).sum();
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
