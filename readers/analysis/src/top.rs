//! Keeps up with a trace as it grows, and says what each of its processes is doing.

use crate::ending::{self, Ending};
use crate::fault::FaultWatch;
use crate::verdict::whereabouts;
use cuda_api::{Role, Status};
use cuda_types::CUresult;
use serde::Serialize;
use std::collections::{HashMap, HashSet, VecDeque};
use trace_format::note::Note;
use trace_format::read::{Calls, Entry, Position, Process, Trace};
use trace_model::{Consumer, Event, State, Visit};

/// Launches are counted in spans of this length...
const SPAN_NS: u64 = 100_000_000;
/// ...and their rate is taken over this many, which end just before the present one.
const RATE_SPANS: u64 = 20;

/// One process at one moment. This is a line of `top --json`. Its strings are not escaped.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The name of its folder.
    pub process: String,
    /// Its rank in a job.
    pub rank: Option<u32>,
    /// Its host.
    pub host: String,
    /// Whether it is running on this host.
    pub running: bool,
    /// Whether it is of another host, and has left no word of its end.
    pub end_unknown: bool,
    /// How it ended, if `cutape run` saw that.
    pub ending: Option<Ending>,
    /// The error of its first GPU fault.
    pub fault: Option<String>,
    /// The kernels that it has launched, those of graphs included.
    pub launches: u64,
    /// Their rate in the last 2 s.
    pub launches_per_second: f64,
    /// The device memory that it holds, if the trace shows that.
    pub memory_bytes: Option<u64>,
    /// Whether recording is paused, so that its launches and waits are not seen.
    pub paused: bool,
    /// The call that it is in, or with which it polls.
    pub function: Option<String>,
    /// Whether it polls.
    pub polling: bool,
    /// How long it has been doing that or, with no such call, has made no call but queries.
    pub for_ns: u64,
    /// The kernel of the stream that has been in one for longest, for people.
    pub kernel: Option<String>,
    /// If no stream is known to be in one: the kernel that it may be in, while the process waits.
    pub possible_kernel: Option<String>,
    /// How long that stream has not moved.
    pub kernel_ns: Option<u64>,
    /// The launches that have not started.
    pub waiting: u64,
}

/// What has been read of one process.
#[derive(Default)]
struct Activity {
    faults: FaultWatch,
    fault: Option<Status>,
    launches: u64,
    /// The number of each recent span, and its launches.
    spans: VecDeque<(u64, u64)>,
    /// When the last call returned that is no query.
    acted_ns: u64,
    /// The function that has found work unfinished since then, and when it first and last did.
    poll: Option<(&'static str, u64, u64)>,
}

impl Activity {
    fn count(&mut self, at_ns: u64, launches: u64) {
        self.launches += launches;
        let span = at_ns / SPAN_NS;
        match self.spans.back_mut() {
            Some((last, count)) if *last >= span => *count += launches,
            _ => self.spans.push_back((span, launches)),
        }
        if self.spans.len() as u64 > RATE_SPANS + 1 {
            self.spans.pop_front();
        }
    }

    fn rate(&self, start_ns: u64, now_ns: u64) -> f64 {
        let present = now_ns / SPAN_NS;
        let spans = present.saturating_sub(RATE_SPANS).max(start_ns / SPAN_NS)..present;
        let recent = self.spans.iter().filter(|(span, _)| spans.contains(span));
        let launches: u64 = recent.map(|(_, count)| count).sum();
        let length_ns = spans.end.saturating_sub(spans.start).max(1) * SPAN_NS;
        launches as f64 * 1e9 / length_ns as f64
    }
}

impl Consumer for Activity {
    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn wants_arguments(&self, event: &Event) -> bool {
        let concerns = event.concerns;
        concerns.works() || self.faults.follows(concerns)
    }

    fn note(&mut self, note: &Note, _: &Process, _: &State) {
        self.faults.note(note);
    }

    fn before(&mut self, visit: Visit) {
        let Visit { event, state, .. } = visit;
        let (at_ns, status) = (event.raw.at_ns, event.status);
        match event.function.filter(|function| function.does(Role::Query)) {
            None if event.library.is_some_and(|function| !function.does_work()) => {}
            None => (self.acted_ns, self.poll) = (self.acted_ns.max(event.end_ns()), None),
            Some(function) if status.is_some_and(|it| it.is(CUresult::CUDA_ERROR_NOT_READY)) => {
                self.poll.get_or_insert((function.name, at_ns, at_ns)).2 = at_ns;
            }
            Some(_) if event.concerns.waits => self.poll = None,
            Some(_) => {}
        }
        if self.fault.is_none() && event.shows_fault() {
            self.fault = status;
        }
        let Some(call) = visit.call else { return };
        self.faults.add(event, call, state);
        if event.launches() && !state.is_captured(event, call) {
            let graph = state.launched_graph(call);
            self.count(at_ns, graph.map_or(1, |it| it.kernels().count() as u64));
        }
    }
}

/// Reads each call of a growing trace once.
#[derive(Default)]
pub struct Watcher {
    position: Position,
    /// By process name.
    earlier: HashMap<String, (State, Activity)>,
}

impl Watcher {
    /// Reads what is new in a trace that has been opened again, and gives a row for each process.
    pub fn rows(&mut self, trace: &Trace) -> Vec<Row> {
        let (processes, now_ns) = (&trace.processes, ending::now_ns());
        let resume = |process: &Process| match self.earlier.remove(&process.name) {
            Some((state, activity)) => (state.resumed(), activity),
            None => (State::new(process), Activity::default()),
        };
        let (mut states, mut activities): (Vec<_>, Vec<_>) = processes.iter().map(resume).unzip();
        // A call that has not returned is read again next time, with all that follows it in its thread.
        let (mut held, mut reached, mut open) = (HashSet::new(), HashMap::new(), HashMap::new());
        let calls = Calls::after(processes, &self.position);
        trace_model::read_part(processes, calls, &mut states, &mut activities, |entry| {
            let (thread, place) = entry.place();
            if let Entry::Call(raw) = entry {
                let event = Event::new(processes, raw);
                if event.is_unfinished() {
                    held.insert(thread);
                    open.insert(raw.process, (event.name().into_owned(), raw.at_ns));
                }
            }
            let is_due = !held.contains(&thread);
            reached.extend(is_due.then_some((thread, place)));
            is_due
        });
        for ((process, thread), place) in reached {
            (self.position).insert((processes[process].name.clone(), thread), place);
        }
        let each = processes.iter().zip(states.into_iter().zip(activities));
        let mut rows = Vec::new();
        for (index, (process, (state, activity))) in each.enumerate() {
            let is_running = trace.running.binary_search(&index).is_ok();
            let open = open.remove(&index);
            rows.push(Row {
                running: is_running,
                ..row(process, &state, &activity, open, now_ns)
            });
            self.earlier.insert(process.name.clone(), (state, activity));
        }
        rows
    }
}

fn row(
    process: &Process,
    state: &State,
    activity: &Activity,
    open: Option<(String, u64)>,
    now_ns: u64,
) -> Row {
    let start_ns = process.header.start.wall_ns;
    // The recorder times about one poll a second.
    let poll = (activity.poll).filter(|(_, _, last_ns)| now_ns < last_ns + RATE_SPANS * SPAN_NS);
    let polling = open.is_none() && poll.is_some();
    let call = open.or(poll.map(|(name, since_ns, _)| (name.to_owned(), since_ns)));
    let since_ns = call
        .as_ref()
        .map_or(activity.acted_ns.max(start_ns), |call| call.1);
    let endings = ending::Endings::read(&process.folder);
    let mut in_flight = activity.faults.in_flight(process, state);
    // Its last marks are from a moment before it ended.
    if endings.own == Some(Ending::ExitCode(0)) || activity.fault.is_some() {
        in_flight.streams.clear();
    }
    let streams = &in_flight.streams;
    let busy = streams
        .iter()
        .filter(|it| it.is_busy)
        .min_by_key(|it| it.since_ns);
    let unsure = streams.iter().filter(|_| busy.is_none() && call.is_some());
    let possible_kernel = unsure.filter_map(|it| whereabouts(process, it)).next();
    let until_ns = endings.ended_ns.unwrap_or(now_ns);
    Row {
        process: process.name.clone(),
        rank: process.meta.rank,
        host: process.meta.host.clone(),
        running: false,
        end_unknown: ending::is_unknown(process),
        ending: endings.own,
        fault: activity.fault.map(|status| status.to_string()),
        launches: activity.launches,
        launches_per_second: activity.rate(start_ns, now_ns),
        memory_bytes: state.model().map(|model| model.device_usage().held),
        paused: state.windows.is_paused,
        possible_kernel,
        function: call.map(|(function, _)| function),
        polling,
        for_ns: until_ns.saturating_sub(since_ns),
        kernel: busy.and_then(|stream| whereabouts(process, stream)),
        kernel_ns: (busy.and_then(|it| it.since_ns).zip(in_flight.sampled_ns))
            .map(|(since, sampled)| sampled.saturating_sub(since)),
        waiting: streams.iter().map(|stream| stream.waiting).sum(),
    }
}
