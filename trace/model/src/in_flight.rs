//! Keeps launches until a wait that succeeds shows that they ran without a fault.
//!
//! A wait clears its own stream, and what that had waited for through events. Each launch is kept
//! with its progress marks, whose values are known only for the end of the trace.

use crate::lane::Lane;
use crate::launch_events::launch_events;
use crate::limits::{HANDLES, LAUNCHES_IN_FLIGHT};
use crate::progress::{Detour, Entry, Gate, Progress, Span, holding_gates, passed_gates};
use crate::state::Era;
use crate::{Concerns, Direction, Event, Place, State, Transfer, transfers};
use cuda_api::{Argument, Call, LEGACY_STREAM, Role, StreamOperand};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use trace_format::marks::{Mark, MarkValues, Placed, Side};
use trace_format::note::Note;
use trace_format::read::Process;
use trace_format::window;

/// How far back a stream's launches are searched for a mark, or for the launch of one.
const SEARCHED: usize = 64;
/// The most events that one launch is known to wait for.
const GATES: usize = 16;
/// Threads whose last launches are told apart. A mark that comes too late for that is dropped.
const THREADS: usize = 16;

/// An event's last record.
#[derive(Clone, Copy)]
struct Record {
    lane: Lane,
    at_ns: u64,
    /// The last mark before it.
    mark: Option<Mark>,
    /// How many graphs had been launched. A later one may record the event again, unseen.
    graph_launches: u64,
}

#[inline(always)]
fn span_of(event: &Event) -> Span {
    Span {
        thread: event.raw.thread,
        call: event.raw.number,
        began_ns: event.raw.at_ns,
        ended_ns: if event.is_unfinished() {
            u64::MAX
        } else {
            event.end_ns()
        },
    }
}

struct Queue<T> {
    launches: VecDeque<Entry<T>>,
    /// Earlier launches that there was no room for.
    forgotten: u64,
}

impl<T> Queue<T> {
    /// The entry is made where it belongs, since reading a fresh copy stalls the processor.
    #[inline(always)]
    fn add(&mut self, replaces_oldest: bool, entry: impl FnOnce() -> Entry<T>) {
        match self.launches.front_mut().filter(|_| replaces_oldest) {
            Some(oldest) => {
                *oldest = entry();
                self.launches.rotate_left(1);
                self.forgotten += 1;
            }
            None => self.launches.push_back(entry()),
        }
    }
}

/// Something about each launch that no wait has yet shown to be done.
pub struct InFlight<T> {
    queues: BTreeMap<Lane, Queue<T>>,
    events: HashMap<u64, Record>,
    /// What lies behind each lane's last launch.
    detours: BTreeMap<Lane, Box<Detour>>,
    /// The lanes in which that takes in a copy or memset.
    copying: BTreeSet<Lane>,
    /// The lanes that have had a launch since a window of recording opened, if one has.
    resumed: Option<BTreeSet<Lane>>,
    /// The lane of the last launch, and that of each thread's, by its number.
    last_lane: Lane,
    thread_lanes: [Lane; THREADS],
    /// All that decided the last lane: the function, the thread, the stream and the state's era.
    /// Nothing once a queue has been removed.
    last_key: Option<(u16, u32, u64, Era)>,
    graph_launches: u64,
    count: usize,
    /// The launches of queues that there was no room for.
    forgotten: u64,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self {
            queues: BTreeMap::new(),
            events: HashMap::default(),
            detours: BTreeMap::new(),
            copying: BTreeSet::new(),
            resumed: None,
            last_lane: Lane::default(),
            thread_lanes: [Lane::default(); THREADS],
            last_key: None,
            graph_launches: 0,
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

    /// Whether [`Self::drop_finished`] can learn something from a call with these concerns.
    #[inline]
    pub fn follows(&self, concerns: &Concerns) -> bool {
        match concerns.waits {
            true => !self.is_empty() || !self.copying.is_empty(),
            false => concerns.captures,
        }
    }

    /// The launches, those of each stream in their order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let launches = self.queues.values().flat_map(|queue| &queue.launches);
        launches.map(|entry| &entry.launch)
    }

    /// Adds the launch that a call makes. `stream` is as [`Call::stream`] gives it.
    #[inline(always)]
    pub fn push(&mut self, event: &Event, stream: u64, state: &State, launch: impl FnOnce() -> T) {
        if self.queues.len() >= LAUNCHES_IN_FLIGHT {
            // Only a program that never waits, and makes ever new streams, gets here.
            let (launches, forgotten) = self.take();
            self.forgotten = forgotten + launches.len() as u64;
        }
        if !self.events.is_empty() {
            event.aside(|event| self.forget_events(event));
        }
        let function = event.function.map_or(0, |function| function.id);
        let key = Some((function, event.raw.thread, stream, state.era()));
        let goes_straight_on = self.last_key == key
            && self.detours.is_empty()
            && self.copying.is_empty()
            && self.resumed.is_none();
        let (detour, follows_copy) = match goes_straight_on {
            true => (None, false),
            false => {
                self.last_key = key;
                let lane = event.aside(|event| Lane::of(event, stream, state));
                self.enter_lane(lane, event.raw.thread)
            }
        };
        self.graph_launches += u64::from(event.concerns.launches_graph);
        let queue = match self.queues.len() {
            1 => self.queues.first_entry().map(|only| only.into_mut()),
            _ => self.queues.get_mut(&self.last_lane),
        };
        let Some(queue) = queue else { return };
        let is_full = self.count >= LAUNCHES_IN_FLIGHT && !queue.launches.is_empty();
        self.count += usize::from(!is_full);
        queue.add(
            is_full,
            #[inline(always)]
            || Entry {
                span: span_of(event),
                before: None,
                after: None,
                detour,
                follows_copy,
                launch: launch(),
            },
        );
    }

    /// Forgets the events that a launch records through its attributes.
    #[inline(never)]
    fn forget_events(&mut self, launch: &Event) {
        let operand = launch.function.map(|function| function.stream_operand());
        if let Some(StreamOperand::InStruct(..)) = operand
            && let Some(call) = launch.call()
        {
            launch_events(&call).for_each(|handle| _ = self.events.remove(&handle));
        }
    }

    /// Makes a lane the last, with a queue. Gives what lies before its next launch, and whether a copy does.
    #[inline(never)]
    fn enter_lane(&mut self, lane: Lane, thread: u32) -> (Option<Box<Detour>>, bool) {
        self.thread_lanes[thread as usize % THREADS] = lane;
        self.queues.entry(lane).or_insert(Queue {
            launches: VecDeque::new(),
            forgotten: 0,
        });
        (self.take_detour(lane), self.copying.remove(&lane))
    }

    fn take_detour(&mut self, lane: Lane) -> Option<Box<Detour>> {
        let mut detour = self.detours.remove(&lane);
        let last = std::mem::replace(&mut self.last_lane, lane);
        let is_legacy = |lane: Lane| lane.stream.is_some_and(|one| one.handle == LEGACY_STREAM);
        // The legacy stream and most others wait for each other. A pause may have queued anything.
        if (last != lane && (is_legacy(last) || is_legacy(lane)))
            || self
                .resumed
                .as_mut()
                .is_some_and(|lanes| lanes.len() >= HANDLES || lanes.insert(lane))
        {
            let detour = detour.get_or_insert_default();
            detour.has_other_work |= detour.gates.is_empty() || self.resumed.is_some();
        }
        detour
    }

    /// Gives a launch its mark, if the note is of one.
    #[inline]
    pub fn note(&mut self, note: &Note) -> Option<()> {
        if note.kind == window::OPENED {
            self.resumed = Some(BTreeSet::new());
        }
        let Placed { mark, side, call } = Placed::of(note)?;
        let lane = &self.thread_lanes[note.thread as usize % THREADS];
        let mut recent = self
            .queues
            .get_mut(lane)?
            .launches
            .iter_mut()
            .rev()
            .take(SEARCHED);
        let entry = recent.find(|one| (one.span.thread, one.span.call) == (note.thread, call))?;
        match side {
            Side::Before => entry.before = Some(mark),
            Side::After => entry.after = Some(mark),
        }
        Some(())
    }

    /// How far each stream had come, by these values of the marks. Without any, all may be running.
    pub fn progress(&self, values: Option<&MarkValues>, process: &Process) -> Vec<Progress<'_, T>> {
        // The mark of a lost launch would pass for that of the one before.
        let values = values.filter(|_| process.header.lost == 0);
        let values_for = |lane: &Lane, queue: &Queue<T>| {
            let marks = queue
                .launches
                .iter()
                .flat_map(|one| [one.before, one.after]);
            let mut words = marks.flatten().map(|mark| mark.word);
            let first = words.next();
            // A lane that is known only by its handle may stand for several streams.
            values.filter(|_| lane.number != 0 || words.all(|word| Some(word) == first))
        };
        let mut joined = BTreeMap::<Lane, u64>::new();
        for (lane, queue) in &self.queues {
            for gate in passed_gates(&queue.launches, values_for(lane, queue)) {
                let until = joined.entry(gate.lane).or_default();
                *until = gate.recorded_ns.max(*until);
            }
        }
        let lanes = self.queues.iter().map(|(lane, queue)| {
            let (values, done_ns) = (values_for(lane, queue), joined.get(lane).copied());
            Progress::of(
                lane.stream,
                &queue.launches,
                queue.forgotten,
                values,
                done_ns,
            )
        });
        let mut all = BTreeMap::from_iter(self.queues.keys().zip(lanes));
        for (lane, queue) in &self.queues {
            // A stream's last launch may have no mark after it. Then one that waits for it tells.
            let gates = holding_gates(&queue.launches, &all[lane], values_for(lane, queue));
            let is_unfinished = |gate: &&Gate| {
                let first = all.get(&gate.lane).and_then(|other| other.running.first());
                first.is_some_and(|(began_ns, _)| *began_ns < gate.recorded_ns)
            };
            if let [gate] = gates.unwrap_or_default()
                && is_unfinished(&gate)
                && let Some(other) = all.get_mut(&gate.lane)
            {
                other.is_busy |= other.has_begun;
            }
            let last = queue.launches.back().filter(|last| last.after.is_none());
            if let Some(own) = all.get_mut(lane).filter(|own| own.waiting.is_empty()) {
                own.may_be_copying |= last.is_some() && self.copying.contains(lane);
            }
        }
        let mut all = Vec::from_iter(all.into_values());
        if let Some(first) = all.first_mut() {
            first.forgotten += self.forgotten;
        }
        all
    }

    /// Like [`Self::progress`], for when a fault stopped the GPU. Gives nothing unless the marks
    /// are of that moment, and leave a launch that can have caused it.
    pub fn progress_at_fault(
        &self,
        values: &MarkValues,
        process: &Process,
    ) -> Option<Vec<Progress<'_, T>>> {
        let all = self.progress(Some(values), process);
        let has_suspect = all.iter().any(|stream| !stream.running.is_empty());
        (values.are_after_fault() && has_suspect).then_some(all)
    }

    /// The last mark that a lane surely has before the work of a call.
    fn mark_before(&self, lane: Lane, call: &Span) -> Option<Mark> {
        let recent = self.queues.get(&lane)?.launches.iter().rev().take(SEARCHED);
        (recent.filter(|one| one.span.precedes(call))).find_map(|one| one.after.or(one.before))
    }

    /// Takes work other than a launch that may hold a lane up, perhaps until an event.
    fn add_detour(&mut self, lane: Lane, call: Span, event: Option<u64>) {
        if self.detours.len() >= HANDLES {
            self.detours.pop_first();
        }
        let Detour {
            gates,
            has_other_work,
        } = &mut **self.detours.entry(lane).or_default();
        let record = event.and_then(|event| self.events.get(&event));
        let record = record.filter(|one| one.graph_launches == self.graph_launches);
        *has_other_work |= record.is_none();
        if let Some(record) = record {
            gates.truncate(GATES - 1);
            gates.push(Gate {
                wait: call,
                lane: record.lane,
                recorded_ns: record.at_ns,
                mark: record.mark,
            });
        }
    }

    /// Drops the launches that a call shows to have run, and follows what else it puts in a stream.
    pub fn drop_finished(&mut self, event: &Event, call: &Call, state: &State) {
        if !call.succeeded() {
            return;
        }
        // A call that names no stream is never part of a capture.
        let has_stream = call.function.stream_operand() != StreamOperand::Default;
        let is_captured = has_stream && state.is_captured(event, call);
        let (lane, now) = (|| Lane::of(event, call.stream(), state), event.raw.at_ns);
        for role in call.function.roles {
            match *role {
                Role::Enqueue if !is_captured => self.add_detour(lane(), span_of(event), None),
                Role::FollowEvent(handle) if !is_captured => {
                    self.add_detour(lane(), span_of(event), Some(call.word(handle)));
                }
                Role::WaitForContext => {
                    let given = Some(call.word(Argument(0))).filter(|given| *given != 0);
                    self.copying.clear();
                    for lane in self.lanes_in(given.unwrap_or(state.context(event)), state) {
                        self.drop_until(lane, now);
                    }
                }
                Role::WaitForStream if !is_captured => self.drop_until(lane(), now),
                Role::WaitForEvent(handle) => {
                    if let Some(record) = self.events.remove(&call.word(handle)) {
                        self.drop_until(record.lane, record.at_ns);
                    }
                }
                Role::RecordEvent(handle) if !is_captured => {
                    if self.events.len() >= HANDLES {
                        self.events.clear();
                    }
                    let record = Record {
                        lane: lane(),
                        at_ns: now,
                        mark: self.mark_before(lane(), &span_of(event)),
                        graph_launches: self.graph_launches,
                    };
                    self.events.insert(call.word(handle), record);
                }
                Role::RecordEvent(handle) | Role::ForgetEvent(handle) => {
                    self.events.remove(&call.word(handle));
                }
                _ => {}
            }
        }
        if event.concerns.transfers && is_blocking_read(call, state) {
            self.drop_until(lane(), now);
        } else if event.concerns.transfers
            && has_stream
            && !is_captured
            && self.copying.len() < HANDLES
        {
            self.copying.insert(lane());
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

    /// Drops what a lane had been given by some time, and what it had been told to wait for.
    fn drop_until(&mut self, lane: Lane, time: u64) {
        self.copying.remove(&lane);
        let (mut next, mut gates) = (Some((lane, time)), Vec::<Gate>::new());
        while let Some((lane, time)) = next {
            if let Some(detour) = self.detours.get_mut(&lane) {
                gates.extend(
                    detour
                        .gates
                        .extract_if(.., |gate| gate.wait.ended_ns <= time),
                );
            }
            if let Some(queue) = self.queues.get_mut(&lane) {
                let is_done = |entry: &&Entry<T>| entry.span.ended_ns <= time;
                let done = queue.launches.iter().take_while(is_done).count();
                let detours = queue
                    .launches
                    .drain(..done)
                    .filter_map(|entry| entry.detour);
                let passed = detours.flat_map(|detour| detour.gates);
                gates.extend(passed.filter(|gate| gate.wait.ended_ns <= time));
                self.count -= done;
                if done > 0 {
                    queue.forgotten = 0;
                }
                if queue.launches.is_empty() {
                    self.queues.remove(&lane);
                    self.last_key = None;
                }
            }
            next = gates.pop().map(|gate| (gate.lane, gate.recorded_ns));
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
        launches.sort_by_key(|entry| entry.span.ended_ns);
        (
            launches.into_iter().map(|entry| entry.launch).collect(),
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
