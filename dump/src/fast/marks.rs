//! Places progress marks around a launch, whichever path records it.
//!
//! A mark goes only into the stream of the launch that is being made, right next to it. So it waits
//! for nothing that the launch does not wait for. Each is noted, so readers assume none.

use crate::fast::{launch_config::Config, path::State};
use crate::os::{self, cpu::rare, threads};
use crate::record::process::Process;
use crate::record::thread::{self, Thread};
use crate::store::words::mix;
use crate::track::driver::{self, CurrentContext, Real};
use crate::track::marks::board::{ALL, BOARD, BUDGETED, Held, Lane, OFF};
use crate::track::marks::budget::LAG;
use crate::track::marks::memory::StreamWord;
use cuda_api::{FUNCTIONS, LEGACY_STREAM, PER_THREAD_STREAM, Role, id};
use cuda_driver::{DriverApi, output};
use cuda_types::{CUresult, CUstreamCaptureStatus};
use std::sync::atomic::Ordering::Relaxed;
use trace_format::marks::{Mark, PLACED, Placed, Side};
use trace_options::value::MarkChoice;

/// Stands for the kernel of a graph's launch.
pub const GRAPH: u64 = u64::MAX;

/// What marks need to know of a launch.
#[derive(Clone, Copy)]
pub struct Target {
    /// Never null.
    pub stream: u64,
    pub kernel: u64,
    /// It may start before the stream's last kernel ends.
    pub is_dependent: bool,
}

/// A launch that has work left for when the driver has answered.
pub struct Pending {
    lane: &'static Lane,
    target: Target,
    /// As [`Held`] has it.
    legacy_of: u64,
    /// The number of its call.
    call: u64,
    is_pinned: bool,
}

/// Sets the mode. A reader finds a mark by its launch, so there are none if launches are filtered.
pub fn open(process: &Process) {
    let options = &process.tracker.settings.options;
    let mut functions = FUNCTIONS.iter().zip(&process.plans);
    let is_filtered = !options.kernel_filter().is_empty()
        || functions.any(|(function, plan)| {
            !plan.wanted && (function.does(Role::Launch) || function.does(Role::LaunchGraph))
        });
    BOARD.open(match options.marks {
        _ if is_filtered || !process.tracker.marks.is_on() => OFF,
        Some(MarkChoice::All) => ALL,
        _ => BUDGETED,
    });
}

/// Makes the real call of the launch function `id`, with any marks around it.
///
/// # Safety
/// `words` must be the program's arguments for it, whose beginning has been recorded.
#[inline(always)]
pub unsafe fn around(id: u16, words: &[u64], launch: impl FnOnce() -> u32) -> u32 {
    let mut pending = None;
    // SAFETY: the obligation is the same.
    unsafe { before_kernel(id, words, &mut pending) };
    let status = launch();
    if let Some(pending) = pending {
        thread::current().with(|thread| pending.finish(thread, status));
    }
    status
}

/// # Safety
/// As for [`around`].
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
unsafe fn before_kernel(id: u16, words: &[u64], pending: &mut Option<Pending>) {
    if BOARD.mode.load(Relaxed) == OFF || crate::os::pause::is_paused() {
        return;
    }
    let begin = |State { thread, .. }: &mut State| {
        let (stream, kernel, is_dependent) = match *words {
            // SAFETY: the driver is about to read the configuration.
            [config, kernel, _, _] => unsafe { Config::read(&mut thread.pages, config) }
                .map(|config| (config.stream(), kernel, config.is_dependent()))?,
            _ => (*words.get(8)?, words[0], false),
        };
        let stream = match (stream, id) {
            (0, id::cuLaunchKernel_ptsz | id::cuLaunchKernelEx_ptsz)
            | (0, id::cuLaunchCooperativeKernel_ptsz) => PER_THREAD_STREAM,
            _ => stream.max(LEGACY_STREAM),
        };
        let target = Target {
            stream,
            kernel,
            is_dependent,
        };
        *pending = before(thread, target);
        Some(())
    };
    // SAFETY: only `attach` gives threads their state, so it is a `State`.
    unsafe { thread::current().briefly(begin) };
}

/// Counts a launch that is about to be made, and places any mark before it.
#[inline(always)]
pub fn before(thread: &mut Thread, target: Target) -> Option<Pending> {
    let mode = Some(BOARD.mode.load(Relaxed)).filter(|mode| *mode != OFF)?;
    let legacy_of = match target.stream {
        LEGACY_STREAM => driver::current_context(),
        _ => 0,
    };
    let (lane, is_same_lane) = BOARD.lane(match target.stream {
        LEGACY_STREAM => legacy_of + LEGACY_STREAM,
        PER_THREAD_STREAM => mix(driver::current_context(), threads::handle()),
        stream => stream,
    });
    let is_pinned = mode == ALL || target.kernel == GRAPH || {
        let is_own = BOARD.may_be_own(target.kernel) && thread.kernels.is_own(target.kernel);
        let now = thread.writer.last_ticks();
        BOARD.budget.pins(is_own, lane.lags.load(Relaxed), now)
    };
    let closed_kernel = lane.closed_kernel.load(Relaxed);
    if !(is_pinned || lane.needs_mark() || (target.is_dependent && closed_kernel != 0)) {
        lane.closed_kernel.store(0, Relaxed);
        lane.unmarked.fetch_add(1, Relaxed);
        return None;
    }
    rare();
    let pending = Pending {
        lane,
        target,
        legacy_of,
        call: thread.writer.last_call().1,
        is_pinned,
    };
    thread.keeping_errno(|thread| thread.attempt(|thread| pending.begin(thread, is_same_lane)));
    Some(pending)
}

impl Pending {
    #[inline(never)]
    #[unsafe(link_section = "cutape_hot")]
    fn begin(&self, thread: &mut Thread, is_same_lane: bool) {
        let lane = self.lane;
        let closed_kernel = lane.closed_kernel.swap(0, Relaxed);
        if self.target.is_dependent {
            for handle in [closed_kernel, self.target.kernel] {
                let kernel = thread.kernels.get(&thread.tracker.kernels, handle, false);
                kernel.inspect(|kernel| kernel.overlap.notice());
            }
            lane.is_due
                .store(self.is_pinned || lane.needs_mark(), Relaxed);
        } else if closed_kernel == 0 || !is_same_lane {
            // After work in another stream, this one may have been told to wait for that.
            self.place(thread, Side::Before);
        }
        lane.unmarked.fetch_add(1, Relaxed);
    }

    /// Takes the driver's answer, and places any mark after the launch.
    #[inline(never)]
    #[unsafe(link_section = "cutape_hot")]
    pub fn finish(&self, thread: &mut Thread, status: u32) {
        if status == 0 && !self.is_pinned {
            return;
        }
        let may_follow = status == 0 && BOARD.queues.are_enough() && !self.may_overlap(thread);
        if may_follow && self.place(thread, Side::After).is_some() {
            self.lane.closed_kernel.store(self.target.kernel, Relaxed);
        } else {
            self.lane.is_due.store(true, Relaxed);
        }
    }

    fn may_overlap(&self, thread: &mut Thread) -> bool {
        let (tracker, handle) = (thread.tracker, self.target.kernel);
        handle != GRAPH
            && (thread.kernels.get(&tracker.kernels, handle, false)).is_none_or(|kernel| {
                // The modules of libraries are too many to search. Their kernels are only watched.
                let module = kernel.entry.module.filter(|_| kernel.is_own);
                let triggers = |module| tracker.triggers.are_in(tracker.modules, module);
                kernel.overlap.is_likely(|| module.is_some_and(triggers))
            })
    }

    /// Gives nothing if the stream is being captured.
    #[inline(never)]
    fn check_stream(&self, thread: &Thread, held: &mut Option<Held>) -> Option<()> {
        let (stream, mut capture) = (self.target.stream as _, CUstreamCaptureStatus(0));
        // SAFETY: the program's call uses the stream, and the pointers are to locals.
        let id = unsafe {
            Real.cuStreamIsCapturing(stream, &mut capture).ok()?;
            (capture.0 == 0).then_some(())?;
            output(|id| Real.cuStreamGetId(stream, id)).ok()?
        };
        // The handle may now be another stream's, and the old word's context may be gone.
        let endings = BOARD.endings.load(Relaxed);
        if held.is_none_or(|held| (held.stream, held.endings) != (id, endings)) {
            *held = Some(Held {
                word: word_for(thread, self.target.stream, id, held.take()),
                stream: id,
                legacy_of: self.legacy_of,
                endings,
            });
        }
        Some(())
    }

    #[inline(never)]
    #[unsafe(link_section = "cutape_hot")]
    fn place(&self, thread: &mut Thread, side: Side) -> Option<()> {
        let (lane, stream) = (self.lane, self.target.stream as cuda_types::CUstream);
        let mut held = lane.word.try_lock().ok()?;
        // A legacy stream lasts as long as its context, which saves two calls of the driver.
        let is_the_same = |held: Held| {
            (held.legacy_of, held.endings) == (self.legacy_of, BOARD.endings.load(Relaxed))
        };
        if self.legacy_of == 0 || BOARD.captures.load(Relaxed) > 0 || !held.is_some_and(is_the_same)
        {
            self.check_stream(thread, &mut held)?;
        }
        let kept = &mut held.as_mut()?.word;
        let word = kept.as_mut()?;
        let launches = lane.unmarked.load(Relaxed);
        let value = word.placed.wrapping_add(launches.clamp(1, LAG));
        // SAFETY: the word is registered in the stream's context, for as long as that lasts.
        if let Err(error) = unsafe { Real.cuStreamWriteValue32_v2(stream, word.device, value, 0) } {
            if error.status().is(CUresult::CUDA_ERROR_NOT_SUPPORTED) {
                *kept = None;
            }
            return None;
        }
        word.placed = value;
        lane.unmarked.fetch_sub(launches, Relaxed);
        lane.is_due.store(false, Relaxed);
        lane.lags.store(word.lag() >= LAG, Relaxed);
        BOARD.budget.spend(thread.writer.last_ticks());
        let placed = Placed {
            mark: Mark {
                word: word.entry,
                value,
            },
            side,
            call: self.call,
        };
        let words = placed.words(thread.writer.last_call().1);
        thread.writer.note(PLACED, &words, false)
    }
}

/// A word in the context of a stream that the program's current call uses.
#[cold]
fn word_for(thread: &Thread, stream: u64, id: u64, old: Option<Held>) -> Option<StreamWord> {
    let memory = &thread.tracker.marks;
    os::on_own_stack(|| {
        match old.and_then(|old| Some((old.stream, old.word?))) {
            Some((known, word)) if known == id && word.can_be_written() => return Some(word),
            Some((_, word)) => memory.retire(word),
            None => {}
        }
        if stream == PER_THREAD_STREAM {
            BOARD.queues.add_stream();
        }
        // SAFETY: the program's call uses the stream, and the only pointer is the output.
        let context = output(|context| unsafe { Real.cuStreamGetCtx(stream as _, context) });
        let _current = CurrentContext::enter(context.ok()? as u64);
        memory.stream_word()
    })
}
