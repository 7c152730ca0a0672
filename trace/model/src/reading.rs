//! The one pass over a trace: decodes each call, advances the state, and feeds consumers.

use crate::{Allocation, Event, State};
use cuda_api::{Call, KnownLaunches, Launched};
use trace_format::note::Note;
use trace_format::polling::Loop;
use trace_format::read::{Calls, Entry, Process, Streak, What, start_ns};

/// A call, and what is known around it.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    /// The call.
    pub event: &'a Event<'a>,
    /// Its arguments, if they were decoded.
    pub call: Option<&'a Call<'a>>,
    /// The state of its process.
    pub state: &'a State,
    /// In [`Consumer::after`], the allocation that it made.
    pub made: Option<&'a Allocation>,
}

/// Takes a trace's calls in time order.
///
/// A `Vec` of consumers gives each process its own. A pair of consumers shares one pass.
#[allow(unused_variables)]
pub trait Consumer {
    /// Whether it looks at graphs and captures. Following them takes time.
    const NEEDS_GRAPHS: bool = true;
    /// Whether it prints as it reads. It cannot take anything back, so damage puts the state in
    /// doubt as soon as it shows, and not only at the end.
    const PRINTS_AT_ONCE: bool = false;
    /// Whether the kernel and the stream are all that it needs of a usual launch's arguments.
    const GLANCES_AT_LAUNCHES: bool = false;

    /// Whether this call is to be decoded. It may be anyway, for the state or another consumer.
    fn wants_arguments(&self, event: &Event) -> bool {
        false
    }

    /// Takes a call, with its process's state as the call finds it.
    fn before(&mut self, visit: Visit);

    /// Takes the same call again, with the allocation that it made and the state that it leaves.
    #[inline(always)]
    fn after(&mut self, visit: Visit) {}

    /// With [`Self::GLANCES_AT_LAUNCHES`], takes a launch in place of [`Self::before`] and
    /// [`Self::after`]. It succeeded, is not captured, and has no remarks and no native stack.
    #[inline(always)]
    fn launched(&mut self, event: &Event, launch: Launched, state: &State) {}

    /// Takes a note, with the state that it leaves.
    #[inline(always)]
    fn note(&mut self, note: &Note, process: &Process, state: &State) {}

    /// Whether it can do without the successful repeats of a query, which are most of a trace.
    /// If all consumers can, these only reach [`Self::count_skipped`], a little before their time.
    #[inline(always)]
    fn skips_repeats(&self, process: usize, function: u16) -> bool {
        false
    }

    /// Takes a repeat that was skipped.
    #[inline(always)]
    fn count_skipped(&mut self, process: usize, function: u16) {}

    /// Whether it can do without the further rounds of a polling loop that makes this call. It has
    /// had a whole round. If all consumers can, for each call of the round, the rest of the loop
    /// only reaches [`Self::count_polls`].
    fn skips_polls(&self, event: &Event) -> bool {
        false
    }

    /// Takes a call that a skipped loop makes `count` times.
    fn count_polls(&mut self, event: &Event, count: u64) {}

    /// Whether it needs no more calls.
    #[inline(always)]
    fn is_done(&self) -> bool {
        false
    }
}

/// Feeds all calls to a consumer, and gives each process's last state. `progress` is told now and
/// then what share is done.
pub fn read(
    processes: &[Process],
    consumer: &mut impl Consumer,
    progress: impl FnMut(f64),
) -> Vec<State> {
    let mut states: Vec<_> = processes.iter().map(State::new).collect();
    let (calls, admit) = (Calls::new(processes), admit_all(processes, progress));
    read_part(processes, calls, &mut states, consumer, admit);
    for (state, process) in states.iter_mut().zip(processes) {
        state.finish(process);
    }
    states
}

/// Like [`read`] for the process with this index alone.
pub fn read_one(
    processes: &[Process],
    index: usize,
    consumer: &mut impl Consumer,
    progress: impl FnMut(f64),
) -> State {
    let (own, calls) = (&processes[index..=index], Calls::of_one(processes, index));
    let mut state = State::new(&own[0]);
    let states = (index, std::slice::from_mut(&mut state));
    feed_all(processes, calls, states, consumer, admit_all(own, progress));
    state.finish(&own[0]);
    state
}

/// Tells `progress` now and then what share of the processes' time span has passed.
fn admit_all(processes: &[Process], mut progress: impl FnMut(f64)) -> impl FnMut(&Entry) -> bool {
    const PROGRESS_CALLS: u64 = 1 << 20;
    let first = start_ns(processes);
    let ends = processes
        .iter()
        .map(|process| process.header.latest.wall_ns);
    let span = ends.max().unwrap_or(0).saturating_sub(first).max(1);
    let mut taken = 0u64;
    move |entry| {
        taken += 1;
        if taken.is_multiple_of(PROGRESS_CALLS)
            && let Entry::Call(raw) = entry
        {
            progress(raw.at_ns.saturating_sub(first) as f64 / span as f64);
        }
        true
    }
}

/// Like [`read`] for a trace that grows: goes on from `states`, with what `admit` accepts.
#[inline]
pub fn read_part<C: Consumer>(
    processes: &[Process],
    calls: Calls,
    states: &mut [State],
    consumer: &mut C,
    admit: impl FnMut(&Entry) -> bool,
) {
    feed_all(processes, calls, (0, states), consumer, admit);
}

/// `states` are those of the processes from the index `first` on.
#[inline]
fn feed_all<C: Consumer>(
    processes: &[Process],
    mut calls: Calls,
    (first, states): (usize, &mut [State]),
    consumer: &mut C,
    mut admit: impl FnMut(&Entry) -> bool,
) {
    let mut known = KnownLaunches::default();
    while !consumer.is_done()
        && let Some(mut streak) = calls.next_streak()
    {
        loop {
            streak.with_entry(
                #[inline(always)]
                |entry| match entry {
                    _ if !admit(entry) => {}
                    Entry::Call(raw) => feed(
                        &Event::new(processes, raw),
                        &mut states[raw.process - first],
                        consumer,
                    ),
                    Entry::Note(note) => feed_note(
                        note,
                        &processes[note.process],
                        &mut states[note.process - first],
                        consumer,
                    ),
                },
            );
            skip_queries(processes, &mut streak, consumer);
            while C::GLANCES_AT_LAUNCHES
                && !consumer.is_done()
                && let Some(ref entry @ Entry::Call(ref raw)) = streak.usual_call().map(Entry::Call)
            {
                if admit(entry) {
                    let state = &mut states[raw.process - first];
                    feed_usual(&Event::new(processes, raw), &mut known, state, consumer);
                }
                skip_queries(processes, &mut streak, consumer);
            }
            if consumer.is_done() {
                return;
            }
            let Some(rest) = streak.advance() else { break };
            streak = rest;
        }
    }
}

/// Like [`feed`], and spares a launch its decoding.
#[inline(always)]
fn feed_usual(
    event: &Event,
    known: &mut KnownLaunches,
    state: &mut State,
    consumer: &mut impl Consumer,
) {
    let concerns = event.concerns;
    if (concerns.launches && !concerns.launches_graph && !state.follows(concerns))
        && let (Some(function), What::Known { call, .. }) = (event.function, event.raw.what)
        && let Some(launch) = known.get(function, call)
    {
        state.enter(event);
        event.process.catalog.expect_kernel(launch.kernel);
        consumer.launched(event, launch, state);
    } else {
        event.aside(
            #[inline(always)]
            |event| feed(event, state, consumer),
        );
    }
}

/// Counts the repeats and polls that come next, if the consumer can do without them.
#[inline(always)]
fn skip_queries(processes: &[Process], streak: &mut Streak, consumer: &mut impl Consumer) {
    if !streak.has_repeats_ahead() {
        return;
    }
    streak.take_repeats(|process, function| {
        let skips = consumer.skips_repeats(process, function);
        if skips {
            consumer.count_skipped(process, function);
        }
        skips
    });
    if let Some(ahead) = streak.loop_ahead() {
        skip_loop(processes, streak, ahead, consumer);
    }
}

/// Counts the rest of a polling loop in one step, if the consumer can do without its calls.
#[inline(never)]
fn skip_loop(
    processes: &[Process],
    streak: &mut Streak,
    ahead: Loop,
    consumer: &mut impl Consumer,
) {
    let polls = || {
        let round = (0..ahead.round).take(ahead.count as usize);
        round.map(|index| streak.poll(index))
    };
    if polls()
        .all(|poll| poll.is_some_and(|(raw, _)| consumer.skips_polls(&Event::new(processes, &raw))))
    {
        (polls().flatten())
            .for_each(|(raw, count)| consumer.count_polls(&Event::new(processes, &raw), count));
        streak.skip_loop();
    }
}

/// One step of [`read`]: hands a call to a consumer, and moves its process's state past it.
#[inline(always)]
pub fn feed<C: Consumer>(event: &Event, state: &mut State, consumer: &mut C) {
    let concerns = event.concerns;
    state.enter(event);
    let applies = concerns.allocations || (C::NEEDS_GRAPHS && state.follows(concerns));
    let is_wanted = applies || consumer.wants_arguments(event);
    let call = if is_wanted { event.call() } else { None };
    let call = call.as_ref();
    crate::coverage::look_up_names(event, call);
    let uses_memory = concerns.works() || concerns.allocations;
    if C::PRINTS_AT_ONCE && call.is_some() && uses_memory {
        state.coverage.notice_damage(event.process);
    }
    consumer.before(Visit {
        event,
        call,
        state,
        made: None,
    });
    let made = call
        .filter(|_| applies)
        .and_then(|call| state.apply(event, call));
    let made = made.as_ref();
    consumer.after(Visit {
        event,
        call,
        state,
        made,
    });
}

/// Like [`feed`], for a note.
#[inline]
pub fn feed_note(note: &Note, process: &Process, state: &mut State, consumer: &mut impl Consumer) {
    state.note(note);
    consumer.note(note, process, state);
}

/// Turns each process's consumer into its result, after [`read`] has given the states.
pub fn results<C, R>(
    consumers: Vec<C>,
    processes: &[Process],
    states: &[State],
    mut finish: impl FnMut(C, &Process, &State) -> R,
) -> Vec<R> {
    let each = consumers.into_iter().zip(processes).zip(states);
    each.map(|((consumer, process), state)| finish(consumer, process, state))
        .collect()
}

impl<C: Consumer> Consumer for Vec<C> {
    const NEEDS_GRAPHS: bool = C::NEEDS_GRAPHS;
    const PRINTS_AT_ONCE: bool = C::PRINTS_AT_ONCE;

    #[inline(always)]
    fn wants_arguments(&self, event: &Event) -> bool {
        self[event.raw.process].wants_arguments(event)
    }

    #[inline(always)]
    fn before(&mut self, visit: Visit) {
        self[visit.event.raw.process].before(visit);
    }

    #[inline(always)]
    fn after(&mut self, visit: Visit) {
        self[visit.event.raw.process].after(visit);
    }

    #[inline(always)]
    fn note(&mut self, note: &Note, process: &Process, state: &State) {
        self[note.process].note(note, process, state);
    }

    #[inline(always)]
    fn skips_repeats(&self, process: usize, function: u16) -> bool {
        self[process].skips_repeats(process, function)
    }

    #[inline(always)]
    fn count_skipped(&mut self, process: usize, function: u16) {
        self[process].count_skipped(process, function);
    }

    fn skips_polls(&self, event: &Event) -> bool {
        self[event.raw.process].skips_polls(event)
    }

    fn count_polls(&mut self, event: &Event, count: u64) {
        self[event.raw.process].count_polls(event, count);
    }
}

impl<A: Consumer, B: Consumer> Consumer for (A, B) {
    const NEEDS_GRAPHS: bool = A::NEEDS_GRAPHS || B::NEEDS_GRAPHS;
    const PRINTS_AT_ONCE: bool = A::PRINTS_AT_ONCE || B::PRINTS_AT_ONCE;

    #[inline(always)]
    fn wants_arguments(&self, event: &Event) -> bool {
        self.0.wants_arguments(event) || self.1.wants_arguments(event)
    }

    #[inline(always)]
    fn before(&mut self, visit: Visit) {
        self.0.before(visit);
        self.1.before(visit);
    }

    #[inline(always)]
    fn after(&mut self, visit: Visit) {
        self.0.after(visit);
        self.1.after(visit);
    }

    #[inline(always)]
    fn note(&mut self, note: &Note, process: &Process, state: &State) {
        self.0.note(note, process, state);
        self.1.note(note, process, state);
    }

    #[inline(always)]
    fn skips_repeats(&self, process: usize, function: u16) -> bool {
        self.0.skips_repeats(process, function) && self.1.skips_repeats(process, function)
    }

    #[inline(always)]
    fn count_skipped(&mut self, process: usize, function: u16) {
        self.0.count_skipped(process, function);
        self.1.count_skipped(process, function);
    }

    fn skips_polls(&self, event: &Event) -> bool {
        self.0.skips_polls(event) && self.1.skips_polls(event)
    }

    fn count_polls(&mut self, event: &Event, count: u64) {
        self.0.count_polls(event, count);
        self.1.count_polls(event, count);
    }

    fn is_done(&self) -> bool {
        self.0.is_done() && self.1.is_done()
    }
}
