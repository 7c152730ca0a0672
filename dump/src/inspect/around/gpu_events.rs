//! The events that `--gpu-time` has in one context: spare ones, and those around unread launches.

use super::gpu_clock::{Clock, Seen, now_ns};
use super::gpu_hold::Words;
use crate::driver::{self, ask, ask_for};
use crate::inspect::gate::{Gate, StreamId};
use crate::shelter::lock;
use crate::thread::Thread;
use cuda_api::{Status, id};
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
    pub seen: Seen,
    /// Still without its start and duration.
    pub record: GpuTime,
}

#[derive(Default)]
struct Lists {
    spare: Vec<u64>,
    /// Each stream's launches end in order, so only the first need be asked about.
    unread: HashMap<StreamId, VecDeque<Timed>>,
    unread_count: usize,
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

/// Makes a context current for as long as this lasts.
struct Entered(bool);

impl Entered {
    fn new(context: u64) -> Self {
        // SAFETY: the calls match their declarations.
        Self(unsafe {
            ask_for(id::cuCtxGetCurrent, [0; 3]) != Some(context)
                && ask(id::cuCtxPushCurrent_v2, [context]) == Status::SUCCESS
        })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.0 {
            // SAFETY: it takes an output.
            unsafe { ask_for::<u64>(id::cuCtxPopCurrent_v2, [0; 3]) };
        }
    }
}

fn between_ns(first: u64, second: u64) -> Option<i64> {
    let function = match driver::real(id::cuEventElapsedTime) {
        0 => id::cuEventElapsedTime_v2,
        _ => id::cuEventElapsedTime,
    };
    // SAFETY: both versions take a `float` output and two events.
    let milliseconds: f32 = unsafe { ask_for(function, [first, second, 0]) }?;
    Some((f64::from(milliseconds) * 1e6).round() as i64)
}

impl Events {
    pub fn new(context: u64) -> Option<Self> {
        let _entered = Entered::new(context);
        Some(Self {
            context,
            // SAFETY: it takes an output.
            device: unsafe { ask_for(id::cuCtxGetDevice, [0; 3]) }?,
            words: OnceLock::new(),
            lists: Mutex::default(),
            base: Mutex::default(),
        })
    }

    /// What this context's streams can be made to wait for.
    pub fn words(&self) -> Option<Words> {
        // Not `get_or_init`: no thread may wait for another's driver call.
        if self.words.get().is_none() {
            let _entered = Entered::new(self.context);
            _ = self.words.set(Words::new());
        }
        *self.words.get()?
    }

    pub fn take_pair(&self) -> Result<[u64; 2], &'static str> {
        let mut lists = lock(&self.lists);
        if lists.unread_count >= UNREAD {
            return Err("too many earlier launches are still running");
        }
        let spare = [lists.spare.pop(), lists.spare.pop()];
        drop(lists);
        let create = || {
            let _entered = Entered::new(self.context);
            // SAFETY: it takes an output and flags.
            unsafe { ask_for(id::cuEventCreate, [0; 3]) }
        };
        match spare.map(|event| event.or_else(create)) {
            [Some(first), Some(second)] => Ok([first, second]),
            some => {
                self.give_back(some.into_iter().flatten());
                Err("the driver gave no event")
            }
        }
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
    pub fn read(&self, thread: &mut Thread, gate: &Gate, only: Option<StreamId>) {
        // More than each launch adds, and few enough not to hold it up.
        const FEW: usize = 4;
        let Ok(mut base) = self.base.try_lock() else {
            return;
        };
        match only {
            Some(stream) if lock(&self.lists).unread_count < UNREAD / 2 => {
                self.read_stream(thread, gate, &mut base, stream, FEW)
            }
            _ => self.read_streams(thread, gate, &mut base),
        }
    }

    fn read_streams(&self, thread: &mut Thread, gate: &Gate, base: &mut Base) {
        let streams: Vec<_> = lock(&self.lists).unread.keys().copied().collect();
        for stream in streams {
            self.read_stream(thread, gate, base, stream, UNREAD);
        }
    }

    fn read_stream(
        &self,
        thread: &mut Thread,
        gate: &Gate,
        base: &mut Base,
        stream: StreamId,
        most: usize,
    ) {
        let mut step = || {
            let last = lock(&self.lists).unread.get(&stream)?.front()?.events[1];
            // Even asking about an event ruins a capture in the global mode.
            let _pass = gate.pass()?;
            // SAFETY: it takes an event.
            let status = unsafe { ask(id::cuEventQuery, [last]) };
            if status.is(CUresult::CUDA_ERROR_NOT_READY) {
                return None;
            }
            let mut timed = self.pop(stream)?;
            if status == Status::SUCCESS
                && let Some(record) = self.measure(&mut timed, base)
            {
                thread.writer.write(GPU_TIME, 0, &record.encode());
            }
            self.give_back(timed.events.into_iter().filter(|&event| event != 0));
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
            duration_ns: duration as u64,
            ..timed.record
        })
    }

    /// Records what has ended and destroys all events, before the context takes them with it.
    pub fn close(&self, thread: &mut Thread, gate: &Gate) {
        let _entered = Entered::new(self.context);
        let mut base = lock(&self.base);
        self.read_streams(thread, gate, &mut base);
        let lists = std::mem::take(&mut *lock(&self.lists));
        let unread = lists.unread.into_values().flatten();
        let events = unread.flat_map(|timed| timed.events).chain(lists.spare);
        for event in events.chain(base.take().map(|(_, event)| event)) {
            // SAFETY: it takes an event, which need not have happened yet.
            unsafe { ask(id::cuEventDestroy_v2, [event]) };
        }
    }

    /// Records what has ended, as the process exits.
    pub fn read_last(&self, thread: &mut Thread, gate: &Gate) {
        if lock(&self.lists).unread_count > 0 {
            let _entered = Entered::new(self.context);
            self.read(thread, gate, None);
        }
    }
}
