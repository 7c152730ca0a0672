//! Starts the GPU when it is first wanted, runs calls on it, and gives it up after an error.

mod calibrate;
mod crew;
mod cublas;
pub mod driver;
mod engine;
mod packing;
mod tiled;
mod whole;

pub use engine::{LARGEST_BLOCK, Traffic};

use crate::call::tiles::Plan;
use crate::call::{Call, Region};
use crate::gate::Inside;
use crate::process::{self, lock, now, seconds_since};
use crate::settings::{Force, SETTINGS};
use crate::{choice, tally};
use driver::Result;
use engine::Engine;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::sync::{Mutex, Once, TryLockError};

/// Enough device memory to calibrate in.
const FIRST_ARENA: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Cold,
    Starting,
    Ready,
    Lost,
}

static PHASE: AtomicU8 = AtomicU8::new(Phase::Cold as u8);
static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

pub fn phase() -> Phase {
    [Phase::Cold, Phase::Starting, Phase::Ready, Phase::Lost][usize::from(PHASE.load(Acquire))]
}

fn advance(from: Phase, to: Phase) -> bool {
    PHASE
        .compare_exchange(from as u8, to as u8, AcqRel, Acquire)
        .is_ok()
}

/// Gives up the GPU, with one warning for all processes.
pub fn lose(why: &str) {
    PHASE.store(Phase::Lost as u8, Release);
    if !tally::whole().has_warned.swap(true, Relaxed) {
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
        if is_doubtful && let Err(why) = driver::get() {
            lose(&why);
        } else if let Some(named) = SETTINGS.cublas.as_ref().filter(|named| !named.is_file()) {
            lose(&format!(
                "cuBLAS cannot be loaded: there is no file {}",
                named.display()
            ));
        }
    });
}

pub fn describe() {
    let _inside = Inside::enter();
    match driver::get().and_then(|driver| driver.describe()) {
        Ok(text) => process::print(&text),
        Err(why) => lose(&why),
    }
}

/// A fault of ours must cost the GPU, not the program.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("cutape has a bug".into()))
}

fn open() -> Result<Engine> {
    let (start, _inside) = (now(), Inside::enter());
    let driver = driver::get()?;
    let library = cublas::Cublas::find(driver.version)?;
    // SAFETY: it is a plain function. Registered now, it runs before cuBLAS's own handlers.
    unsafe { libc::atexit(process::on_exit) };
    let _current = driver::enter()?;
    let mut engine = Engine::new(driver, library)?;
    if SETTINGS.force == Some(Force::Gpu) {
        return Ok(engine);
    }
    if !choice::knows_gpu() {
        let budget = engine.budget(FIRST_ARENA)?;
        engine.reserve(FIRST_ARENA.min(budget).max(1024), budget)?;
        engine.pin(budget.min(engine::CHUNK))?;
        // A small budget makes the GPU look slower than it is.
        choice::measured(calibrate::measure(&mut engine)?, budget >= FIRST_ARENA);
    }
    choice::started(seconds_since(start));
    Ok(engine)
}

/// Starts the GPU, or waits for the thread that does.
///
/// A start in the background would gain little: it halves the speed of a BLAS that uses every core.
pub fn start() {
    if advance(Phase::Cold, Phase::Starting) {
        match guarded(open) {
            Ok(engine) => *lock(&ENGINE) = Some(engine),
            Err(why) => lose(&why),
        }
        advance(Phase::Starting, Phase::Ready);
    }
    process::wait_while(|| phase() == Phase::Starting);
}

/// Whether a call is on the GPU now.
pub fn is_busy() -> bool {
    matches!(ENGINE.try_lock(), Err(TryLockError::WouldBlock))
}

/// How far the GPU got with a call.
pub enum Progress {
    Done([u64; 2], Traffic),
    /// The arrays are as they were.
    Untouched,
    /// The tiles from this one on are left to do.
    Partly(Plan, usize, Traffic),
}

/// Runs a call whose `is_resident` arrays lie in managed memory.
pub fn run(call: &Call, is_resident: &mut [bool; 3]) -> Progress {
    let mut engine = lock(&ENGINE);
    let usable = phase() == Phase::Ready && process::may_use_gpu();
    let Some(engine) = engine.as_mut().filter(|_| usable) else {
        return Progress::Untouched;
    };
    engine.begin_call();
    let (mut plan, mut written) = (None, 0);
    let outcome = guarded(|| {
        let _current = driver::enter()?;
        let attempted = attempt(engine, call, is_resident, &mut plan, &mut written);
        attempted.inspect(|_| engine.shrink()).map_err(|why| {
            match engine.settle().is_err() && is_resident.contains(&true) {
                true => format!("{why}, and what managed memory held on the GPU may be lost"),
                false => why,
            }
        })
    });
    match (outcome.inspect_err(|why| lose(why)), plan) {
        (Ok(Some(result)), _) => Progress::Done(result, engine.traffic),
        (Err(_), Some(plan)) if written > 0 => Progress::Partly(plan, written, engine.traffic),
        _ => Progress::Untouched,
    }
}

/// Gives nothing if the call does not fit in the budget.
fn attempt(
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
            return whole::run(engine, call, *is_resident).map(Some);
        }
        if call.routine.level() < 3 {
            return Ok(None);
        }
        is_resident[call.output().slot] = false;
    }
    let room = |plan: &Plan| plan.block * plan.blocks;
    let unbounded = Plan::new(call, LARGEST_BLOCK, SETTINGS.memory.unwrap_or(usize::MAX));
    let budget = engine.budget(unbounded.as_ref().map_or(0, room))?;
    *plan = Plan::new(call, LARGEST_BLOCK, budget);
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
    tiled::run(engine, call, plan, &is_in_place, written).map(|()| Some([0; 2]))
}
