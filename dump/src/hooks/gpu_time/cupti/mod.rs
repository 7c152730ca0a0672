//! Has CUPTI time each kernel and copy, in graphs too, for as long as no other tool wants it.
//!
//! CUPTI numbers each call, and tells us the number in a callback on the calling thread. Its records
//! of the work come later, in buffers and on any thread. The program's threads write them down.

mod api;
mod guards;
mod matching;
mod start;

pub use start::start;

use crate::os::{self, clock::now_ns, lock};
use crate::record::thread::{self, Thread};
use crate::store::writer::Writer;
use crate::track::{Tracker, driver::unrecorded};
use api::{Activity, Api, CallbackData, DRIVER_DOMAIN, FORCED, KINDS};
use cuda_api::FUNCTIONS;
use matching::Matching;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use trace_format::{gpu_time::GpuTime, record::GPU_TIME};
use trace_model::Concerns;

/// About 600 kernels. CUPTI hands a buffer over only when all its work has ended.
const BUFFER_WORDS: usize = 1 << 14;
/// More than the ids that CUPTI has for the driver's functions.
const FUNCTION_IDS: u32 = 2048;
/// How the ids of the private tables start that a copy of CUPTI asks the driver for as it starts.
pub const FIRST_TABLES: [u32; 2] = [0x7cb6_3f9b, 0xd7bd_8af8];

type Buffer = [u64; BUFFER_WORDS];

pub struct Cupti {
    api: Api,
    tracker: &'static Tracker,
    pid: u32,
    /// Held while we take CUPTI or give it up.
    subscriber: Mutex<Option<usize>>,
    is_ours: AtomicBool,
    matching: Mutex<Matching>,
    has_times: AtomicBool,
    spare: Mutex<Vec<Box<Buffer>>>,
}

static CUPTI: OnceLock<Cupti> = OnceLock::new();

/// Nothing in a forked child, which cannot use its parent's.
fn of_this_process() -> Option<&'static Cupti> {
    CUPTI.get().filter(|cupti| cupti.pid == std::process::id())
}

/// Takes CUPTI, if it can be loaded and no other tool has it. Only the first call can.
fn take(tracker: &'static Tracker, is_awaited: impl Fn() -> bool) -> Option<()> {
    let named = tracker.settings.options.cupti.as_ref().map(|path| &*path.0);
    let loaded = api::load(named).and_then(|one| Some((Api::of(&one)?, one)));
    if let (None, Some(named)) = (&loaded, named) {
        let named = named.display();
        (tracker.store).warn(format!(
            "cannot load {named} as CUPTI, so events time the launches"
        ));
    }
    let (api, library) = loaded?;
    let new = Cupti {
        api,
        tracker,
        pid: std::process::id(),
        subscriber: Mutex::default(),
        is_ours: AtomicBool::new(false),
        matching: Mutex::default(),
        has_times: AtomicBool::new(false),
        spare: Mutex::default(),
    };
    let cupti = CUPTI.set(new).ok().and(CUPTI.get())?;
    guards::place(&library, give_up)?;
    let mut subscriber = lock(&cupti.subscriber);
    *subscriber = Some(is_awaited().then(|| cupti.subscribe())??);
    cupti.is_ours.store(true, Ordering::Release);
    os::process::at_exit(flush_last);
    Some(())
}

/// Runs before CUPTI's own exit handlers.
extern "C" fn flush_last() {
    if let Some(cupti) = of_this_process() {
        cupti.flush(true);
        cupti.is_ours.store(false, Ordering::Release);
    }
}

/// Leaves CUPTI as another client expects to find it. Work that is still running gets no time.
fn give_up() {
    let Some(cupti) = of_this_process() else {
        return;
    };
    let leave = || {
        let mut subscriber = lock(&cupti.subscriber);
        cupti.is_ours.store(false, Ordering::Release);
        if let Some(ours) = subscriber.take() {
            unrecorded(|| cupti.unsubscribe(ours));
        }
    };
    // CUPTI may be calling itself, for us.
    if !os::threads::local().in_own_call.get() {
        _ = catch_unwind(AssertUnwindSafe(leave));
    }
}

impl Cupti {
    fn subscribe(&self) -> Option<usize> {
        let (api, mut subscriber) = (&self.api, 0);
        let works = FUNCTIONS
            .iter()
            .filter(|function| Concerns::of(function).works());
        let names = Vec::from_iter(works.map(|function| function.name.as_bytes()));
        // SAFETY: the pointers are to locals, the callbacks have their types, and a name is a C string.
        unsafe {
            ((api.cuptiSubscribe)(&mut subscriber, numbered, std::ptr::null_mut()) == 0)
                .then_some(())?;
            for id in 1..FUNCTION_IDS {
                let mut name = std::ptr::null();
                let is_named = (api.cuptiGetCallbackName)(DRIVER_DOMAIN, id, &mut name) == 0
                    && !name.is_null();
                if is_named && names.contains(&CStr::from_ptr(name).to_bytes()) {
                    (api.cuptiEnableCallback)(1, subscriber, DRIVER_DOMAIN, id);
                }
            }
            let works = (api.cuptiActivityRegisterCallbacks)(requested, completed) == 0
                && KINDS
                    .iter()
                    .all(|kind| (api.cuptiActivityEnable)(kind.0) == 0);
            if !works {
                self.unsubscribe(subscriber);
            }
            works.then_some(subscriber)
        }
    }

    fn unsubscribe(&self, subscriber: usize) {
        // SAFETY: the handle is ours, and none of them takes a pointer.
        unsafe {
            (KINDS.iter()).for_each(|kind| _ = (self.api.cuptiActivityDisable)(kind.0));
            (self.api.cuptiActivityFlushAll)(FORCED);
            (self.api.cuptiUnsubscribe)(subscriber);
        }
    }

    #[inline]
    pub fn is_ours(&self) -> bool {
        self.is_ours.load(Ordering::Acquire)
    }

    /// Has the work of the call that the thread has just begun timed. `kernel` is its id, or 0.
    #[inline(always)]
    pub fn time(&self, thread: &mut Thread, kernel: u32) {
        let (number, call) = thread.writer.last_call();
        thread.timed = Some(GpuTime {
            thread: number,
            call,
            kernel,
            ..GpuTime::default()
        });
        self.write(&mut thread.writer);
    }

    /// Records the work that has ended. With `is_last`, it gives up on the rest.
    pub fn collect(&self, writer: &mut Writer, is_last: bool) {
        self.flush(is_last);
        self.write(writer);
    }

    fn flush(&self, is_last: bool) {
        if self.is_ours() {
            let flags = if is_last { FORCED } else { 0 };
            // SAFETY: it takes no pointer.
            unrecorded(|| unsafe { (self.api.cuptiActivityFlushAll)(flags) });
        }
    }

    fn write(&self, writer: &mut Writer) {
        if self.has_times.load(Ordering::Relaxed) && self.has_times.swap(false, Ordering::Acquire) {
            let (times, mut body) = (std::mem::take(&mut lock(&self.matching).times), Vec::new());
            for time in &times {
                writer.write(GPU_TIME, 0, time.encode(&mut body));
            }
        }
    }

    /// # Safety
    /// CUPTI must have filled so much of the buffer.
    unsafe fn read(&self, buffer: *mut u8, filled: usize) {
        let (mut theirs, mut record) = (0, std::ptr::null());
        // SAFETY: the pointers are to locals and the buffer, in which CUPTI finds each record.
        unsafe {
            (self.api.cuptiGetTimestamp)(&mut theirs);
            let offset_ns = (now_ns() as u64).wrapping_sub(theirs);
            while (self.api.cuptiActivityGetNextRecord)(buffer, filled, &mut record) == 0 {
                if let Some(activity) = Activity::read(record) {
                    lock(&self.matching).add_activity(&activity, offset_ns, &self.tracker.kernels);
                }
            }
        }
        self.has_times.store(true, Ordering::Release);
    }
}

/// Runs inside the real call. In one of our own, the thread's state is taken.
#[unsafe(link_section = "cutape_glances")]
unsafe extern "C" fn numbered(_: *mut c_void, _: u32, _: u32, data: &CallbackData) {
    if let Some(cupti) = CUPTI.get().filter(|_| data.site == 0) {
        thread::current().with(|thread| {
            let is_last = |timed: &GpuTime| (timed.thread, timed.call) == thread.writer.last_call();
            if let Some(call) = thread.timed.take().filter(is_last) {
                lock(&cupti.matching).add_call(data.correlation, call);
            }
        });
    }
}

/// Without memory it gives no buffer, and CUPTI drops the records.
extern "C" fn requested(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    let new = || {
        let mut words = Vec::new();
        words.try_reserve_exact(BUFFER_WORDS).ok()?;
        words.resize(BUFFER_WORDS, 0);
        Box::<Buffer>::try_from(words).ok()
    };
    let found = CUPTI
        .get()
        .and_then(|cupti| lock(&cupti.spare).pop())
        .or_else(new);
    *size = found.as_ref().map_or(0, |_| size_of::<Buffer>());
    *buffer = found.map_or(std::ptr::null_mut(), |found| Box::into_raw(found).cast());
    *most_records = 0;
}

unsafe extern "C" fn completed(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, filled: usize) {
    if let Some(cupti) = CUPTI.get().filter(|_| !buffer.is_null()) {
        // SAFETY: it is a buffer from `requested`, which CUPTI has filled and given back.
        _ = catch_unwind(AssertUnwindSafe(|| unsafe {
            cupti.read(buffer, filled);
            lock(&cupti.spare).push(Box::from_raw(buffer.cast()));
        }));
    }
}
