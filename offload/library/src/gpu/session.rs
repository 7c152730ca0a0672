//! Starts the GPU when it is first wanted, runs calls on it, and gives it up after an error.

use super::engine::{CHUNK, Engine, Traffic};
use super::error::{Error, Result};
use super::{calibrate, cublas_search, device, tiled, whole};
use crate::call::{Call, Plan, Region};
use crate::cost::{Phase, with_model};
use crate::counters::tally;
use crate::os::fork_guard::{self, ForkGuard};
use crate::os::process::{self, SavedFlags, lock, now, seconds_since};
use crate::settings::{Force, SETTINGS};
use cuda_driver::DriverApi;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::sync::{Mutex, Once, TryLockError};

/// Enough device memory to calibrate in.
const FIRST_ARENA: usize = 256 << 20;

/// After a larger call the card is left to others. Allocating again is little beside such a call.
const MOST_KEPT: usize = 4 << 30;

static PHASE: AtomicU8 = AtomicU8::new(Phase::Cold as u8);
static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

pub fn phase() -> Phase {
    [Phase::Cold, Phase::Starting, Phase::Ready, Phase::Disabled][usize::from(PHASE.load(Acquire))]
}

fn advance(from: Phase, to: Phase) -> bool {
    PHASE
        .compare_exchange(from as u8, to as u8, AcqRel, Acquire)
        .is_ok()
}

/// Gives up the GPU, with one warning for all processes.
pub fn disable(why: &Error) {
    PHASE.store(Phase::Disabled as u8, Release);
    if !tally().has_warned.swap(true, Relaxed) {
        process::say(format_args!("warning: BLAS calls stay on the CPU: {why}"));
    }
}

/// Tries the start's first step if it will most likely fail at once, so that the user learns why.
pub fn check_presence() {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(|| {
        let visible = std::env::var("CUDA_VISIBLE_DEVICES");
        let signs = ["/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"];
        let is_doubtful = visible.is_ok_and(|it| it.is_empty() || it.starts_with('-'))
            || !signs.iter().any(|sign| Path::new(sign).exists());
        if is_doubtful && let Err(why) = device::get() {
            disable(&why);
        } else if let Some(named) = SETTINGS.cublas.as_ref().filter(|named| !named.is_file()) {
            disable(&Error::NoCublasFile(named.clone()));
        }
    });
}

pub fn describe() {
    let _guard = ForkGuard::hold();
    match device::get().and_then(|device| device.describe()) {
        Ok(text) => process::print(&text),
        Err(why) => disable(&why),
    }
}

/// A fault of ours must cost the GPU, not the program.
fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::Panic))
}

fn open() -> Result<Engine> {
    let (start, _guard) = (now(), ForkGuard::hold());
    let device = device::get()?;
    let library = cublas_search::load(device.driver.version()?)?;
    // SAFETY: it is a plain function. Registered now, it runs before cuBLAS's own handlers.
    unsafe { libc::atexit(stop) };
    let _current = device::enter()?;
    let mut engine = Engine::new(device, library)?;
    if SETTINGS.force == Some(Force::Gpu) {
        return Ok(engine);
    }
    if !with_model(|model| model.knows_gpu) {
        let budget = engine.budget(FIRST_ARENA)?;
        engine.reserve(FIRST_ARENA.min(budget).max(1024), budget)?;
        engine.pin(budget.min(CHUNK))?;
        let speeds = calibrate::measure(&mut engine)?;
        // A small budget makes the GPU look slower than it is.
        with_model(|model| model.calibrated(speeds, budget >= FIRST_ARENA));
    }
    with_model(|model| model.started(seconds_since(start)));
    Ok(engine)
}

/// Starts the GPU, or waits for the thread that does.
///
/// A start in the background would gain little: it halves the speed of a BLAS that uses every core.
pub fn start() {
    if advance(Phase::Cold, Phase::Starting) {
        match catching_panics(open) {
            // The copies of the calibration were not the program's.
            Ok(engine) => lock(&ENGINE).insert(engine).traces_copies = SETTINGS.options.trace_copy,
            Err(why) => disable(&why),
        }
        advance(Phase::Starting, Phase::Ready);
    }
    process::wait_while(|| phase() == Phase::Starting);
}

/// Stops using the GPU at exit, while its libraries still work.
pub extern "C" fn stop() {
    if !process::is_forked() && !process::IS_EXITING.swap(true, SeqCst) {
        let _flags = SavedFlags::save();
        let is_busy = || matches!(ENGINE.try_lock(), Err(TryLockError::WouldBlock));
        process::wait_while(|| fork_guard::is_held_by_others() || is_busy());
    }
}

/// How far the GPU got with a call.
pub enum Progress {
    Done([u64; 2], Traffic),
    /// The arrays are as they were.
    Untouched,
    /// The tiles from this one on are left to do.
    Partly(Plan, usize, Traffic),
}

/// # Safety
/// The arrays must be readable, writable where the routine writes, and in managed memory where they
/// are `is_resident`.
pub unsafe fn run(call: &Call, is_resident: &mut [bool; 3]) -> Progress {
    let mut engine = lock(&ENGINE);
    let usable = phase() == Phase::Ready && process::may_use_gpu();
    let Some(engine) = engine.as_mut().filter(|_| usable) else {
        return Progress::Untouched;
    };
    engine.begin_call();
    let (mut plan, mut written) = (None, 0);
    let outcome = catching_panics(|| {
        let _current = device::enter()?;
        // SAFETY: `attempt` requires no more than this function does.
        match unsafe { attempt(engine, call, is_resident, &mut plan, &mut written) } {
            Ok(result) => {
                let _ = engine.free_arena_above(MOST_KEPT);
                Ok(result)
            }
            Err(Error::NotFinite) => engine.synchronize().map(|()| None),
            Err(why) => match engine.synchronize().is_err() && is_resident.contains(&true) {
                true => Err(Error::ManagedMemoryLost(why.into())),
                false => Err(why),
            },
        }
    });
    match (outcome.inspect_err(disable), plan) {
        (Ok(Some(result)), _) => Progress::Done(result, engine.traffic),
        (_, Some(plan)) if written > 0 => Progress::Partly(plan, written, engine.traffic),
        _ => Progress::Untouched,
    }
}

/// Gives nothing if the call does not fit in the budget.
///
/// # Safety
/// The arrays must be readable, writable where the routine writes, and in managed memory where they
/// are `is_resident`.
unsafe fn attempt(
    engine: &mut Engine,
    call: &Call,
    is_resident: &mut [bool; 3],
    plan: &mut Option<Plan>,
    written: &mut usize,
) -> Result<Option<[u64; 2]>> {
    if call.routine.level() < 3 || is_resident[call.output().slot] {
        let room = whole::room(call, *is_resident);
        let budget = engine.budget(room)?;
        if room <= budget {
            engine.reserve(room, budget)?;
            let copied = call.operands().filter(|it| !is_resident[it.slot]);
            engine.pin(copied.map(|it| it.region.bytes()).max().unwrap_or(0))?;
            // SAFETY: the arena now has room for the call.
            return unsafe { whole::run(engine, call, *is_resident) }.map(Some);
        }
        if call.routine.level() < 3 {
            return Ok(None);
        }
        is_resident[call.output().slot] = false;
    }
    let room = |plan: &Plan| plan.block * plan.blocks;
    let unbounded = Plan::new(call, SETTINGS.memory.unwrap_or(usize::MAX));
    let budget = engine.budget(unbounded.as_ref().map_or(0, room))?;
    *plan = Plan::new(call, budget);
    let Some(plan) = plan else { return Ok(None) };
    engine.reserve(room(plan), budget)?;
    engine.pin(plan.block)?;
    let residents: Vec<_> = call.operands().filter(|it| is_resident[it.slot]).collect();
    residents.iter().for_each(|it| engine.prefetch(&it.region));
    // A block of the result may lie within an input's span, and its newest form is in a slot.
    let result = call.output().region.span();
    let is_in_place = |block: &Region| {
        !result.contains(&block.address)
            && residents
                .iter()
                .any(|it| it.region.span().contains(&block.address))
    };
    // SAFETY: the arena and the pinned buffers are now sized for the plan.
    unsafe { tiled::run(engine, call, plan, &is_in_place, written) }.map(|()| Some([0; 2]))
}
