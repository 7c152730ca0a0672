//! The events that `--gpu-time` has in one context: spare ones, and those around unread launches.

use super::clock::{Clock, Seen};
use super::{hold::Words, overhead::Overhead};
use crate::hooks::shared::{graph_captures::GraphCaptures, stream_handle::StreamId};
use crate::os::{clock::now_ns, lock};
use crate::store::writer::Writer;
use crate::track::driver::{CurrentContext, Real, current_device};
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::CUresult;
use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, OnceLock};
use trace_format::gpu_time::GpuTime;
use trace_format::record::GPU_TIME;

/// Launches of one context whose times are not read yet.
const UNREAD: usize = 1 << 14;
/// The driver gives milliseconds as a `float`, which is exact to 8 ns up to here.
const OLDEST_BASE_NS: i64 = 100_000_000;

/// A launch between two events.
pub struct Timed {
    pub events: [u64; 2],
    /// An event right before the first, with no work between them.
    pub blank: Option<u64>,
    /// The stream was held until all were queued.
    pub came_together: bool,
    pub seen: Seen,
    /// Still without its start and duration.
    pub record: GpuTime,
}

impl Timed {
    fn all_events(self) -> impl Iterator<Item = u64> {
        self.events.into_iter().chain(self.blank)
    }
}

#[derive(Default)]
struct Lists {
    spare: Vec<u64>,
    /// Each stream's launches end in order, so only the first need be asked about.
    unread: HashMap<StreamId, VecDeque<Timed>>,
    unread_count: usize,
    overhead: Overhead,
}

/// The clock, and the event that it measures from.
type Base = Option<(Clock, u64)>;

pub struct Events {
    context: u64,
    pub device: u32,
    words: OnceLock<Option<Words>>,
    lists: Mutex<Lists>,
    /// Held by the one thread that is reading times. A launch or a wait never waits for it.
    base: Mutex<Base>,
}

/// Why a launch cannot be timed.
#[derive(Debug, thiserror::Error)]
pub enum NoEvents {
    #[error("too many earlier launches are still running")]
    TooManyUnread,
    #[error("the driver gave no event")]
    Refused,
}

fn between_ns(first: u64, second: u64) -> Option<i64> {
    // SAFETY: both events are ours, and the only pointer is the output.
    let milliseconds = output(|time| unsafe {
        match Real.cuEventElapsedTime(time, first as _, second as _) {
            Err(CallError::Missing(_)) => Real.cuEventElapsedTime_v2(time, first as _, second as _),
            result => result,
        }
    });
    Some((f64::from(milliseconds.ok()?) * 1e6).round() as i64)
}

impl Events {
    pub fn new(context: u64) -> Option<Self> {
        let _entered = CurrentContext::enter(context);
        Some(Self {
            context,
            device: current_device()? as u32,
            words: OnceLock::new(),
            lists: Mutex::default(),
            base: Mutex::default(),
        })
    }

    /// What this context's streams can be made to wait for.
    pub fn words(&self) -> Option<Words> {
        // Not `get_or_init`: no thread may wait for another's driver call.
        if self.words.get().is_none() {
            let _entered = CurrentContext::enter(self.context);
            _ = self.words.set(Words::new());
        }
        *self.words.get()?
    }

    pub fn take_pair(&self) -> Result<[u64; 2], NoEvents> {
        let mut lists = lock(&self.lists);
        if lists.unread_count >= UNREAD {
            return Err(NoEvents::TooManyUnread);
        }
        let spare = [lists.spare.pop(), lists.spare.pop()];
        drop(lists);
        match spare.map(|event| event.or_else(|| self.create())) {
            [Some(first), Some(second)] => Ok([first, second]),
            some => {
                self.give_back(some.into_iter().flatten());
                Err(NoEvents::Refused)
            }
        }
    }

    /// A third event, if it is time to measure what two take by themselves.
    pub fn take_blank(&self) -> Option<u64> {
        let mut lists = lock(&self.lists);
        let spare = lists.overhead.is_due().then(|| lists.spare.pop())?;
        drop(lists);
        spare.or_else(|| self.create())
    }

    fn create(&self) -> Option<u64> {
        let _entered = CurrentContext::enter(self.context);
        // SAFETY: the only pointer is the output.
        let event = output(|event| unsafe { Real.cuEventCreate(event, 0) });
        Some(event.ok()? as u64)
    }

    pub fn give_back(&self, events: impl IntoIterator<Item = u64>) {
        lock(&self.lists).spare.extend(events);
    }

    pub fn add(&self, stream: StreamId, timed: Timed) {
        let mut lists = lock(&self.lists);
        lists.unread.entry(stream).or_default().push_back(timed);
        lists.unread_count += 1;
    }

    /// Records the launches that have ended: a few of one stream's, or else all.
    pub fn read(&self, writer: &mut Writer, captures: &GraphCaptures, only: Option<StreamId>) {
        // More than each launch adds, and few enough not to hold it up.
        const FEW: usize = 4;
        let Ok(mut base) = self.base.try_lock() else {
            return;
        };
        match only {
            Some(stream) if lock(&self.lists).unread_count < UNREAD / 2 => {
                self.read_stream(writer, captures, &mut base, stream, FEW)
            }
            _ => self.read_streams(writer, captures, &mut base),
        }
    }

    fn read_streams(&self, writer: &mut Writer, captures: &GraphCaptures, base: &mut Base) {
        let streams: Vec<_> = lock(&self.lists).unread.keys().copied().collect();
        for stream in streams {
            self.read_stream(writer, captures, base, stream, UNREAD);
        }
    }

    fn read_stream(
        &self,
        writer: &mut Writer,
        captures: &GraphCaptures,
        base: &mut Base,
        stream: StreamId,
        most: usize,
    ) {
        let mut step = || {
            let last = lock(&self.lists).unread.get(&stream)?.front()?.events[1];
            // Even asking about an event ruins a capture in the global mode.
            let _permit = captures.permit()?;
            // SAFETY: the event is ours.
            let result = unsafe { Real.cuEventQuery(last as _) };
            if result.is_err_and(|error| error.status().is(CUresult::CUDA_ERROR_NOT_READY)) {
                return None;
            }
            let mut timed = self.pop(stream)?;
            if result.is_ok()
                && let Some(record) = self.measure(&mut timed, base)
            {
                writer.write(GPU_TIME, 0, record.encode(&mut Vec::new()));
            }
            self.give_back(timed.all_events().filter(|&event| event != 0));
            Some(())
        };
        (0..most).try_for_each(|_| step());
    }

    fn pop(&self, stream: StreamId) -> Option<Timed> {
        let mut lists = lock(&self.lists);
        let queue = lists.unread.get_mut(&stream)?;
        let timed = queue.pop_front()?;
        if queue.is_empty() {
            lists.unread.remove(&stream);
        }
        lists.unread_count -= 1;
        Some(timed)
    }

    /// If the launch's first event becomes the base, the old base or 0 takes its place.
    fn measure(&self, timed: &mut Timed, base: &mut Base) -> Option<GpuTime> {
        let [first, second] = timed.events;
        let between = between_ns(first, second)?.max(0);
        let blank = timed.blank.filter(|_| timed.came_together);
        if let Some(sample) = blank.and_then(|blank| between_ns(blank, first)) {
            lock(&self.lists).overhead.add(sample);
        }
        let between = lock(&self.lists).overhead.rest_of(between);
        let since_base = match base {
            Some((_, event)) => between_ns(*event, first)?,
            None => 0,
        };
        let (clock, event) = base.get_or_insert_with(|| (Clock::new(timed.seen), 0));
        let (start, duration) = clock.place(timed.seen, since_base, between, now_ns());
        if *event == 0 || since_base > OLDEST_BASE_NS {
            clock.advance(since_base);
            std::mem::swap(event, &mut timed.events[0]);
        }
        Some(GpuTime {
            start_ns: start as u64,
            duration_ns: duration? as u64,
            ..timed.record
        })
    }

    /// Records what has ended and destroys all events, before the context takes them with it.
    pub fn close(&self, writer: &mut Writer, captures: &GraphCaptures) {
        let _entered = CurrentContext::enter(self.context);
        let mut base = lock(&self.base);
        self.read_streams(writer, captures, &mut base);
        let lists = std::mem::take(&mut *lock(&self.lists));
        let unread = lists.unread.into_values().flatten();
        let events = unread.flat_map(Timed::all_events).chain(lists.spare);
        for event in events.chain(base.take().map(|(_, event)| event)) {
            // SAFETY: the event is ours, and need not have happened yet.
            let _ = unsafe { Real.cuEventDestroy_v2(event as _) };
        }
    }

    /// Records what has ended, as the process exits.
    pub fn read_last(&self, writer: &mut Writer, captures: &GraphCaptures) {
        if lock(&self.lists).unread_count > 0 {
            let _entered = CurrentContext::enter(self.context);
            self.read(writer, captures, None);
        }
    }
}
