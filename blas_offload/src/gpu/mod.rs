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
use crate::process::{self, lock, now, seconds_since};
use crate::settings::{Force, SETTINGS};
use crate::{choice, tally};
use blas_shared::routines::Routine;
use driver::Result;
use engine::Engine;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::time::Duration;

/// The thread that starts the GPU needs the loader, which the waiting one may hold. So no wait is endless.
const PATIENCE_SECONDS: f64 = 20.0;

/// Device memory that is taken at the start: enough to calibrate in, and for middling calls.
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

thread_local!(static IS_STARTER: Cell<bool> = const { Cell::new(false) });

pub fn phase() -> Phase {
    [Phase::Cold, Phase::Starting, Phase::Ready, Phase::Lost][usize::from(PHASE.load(Acquire))]
}

fn advance(from: Phase, to: Phase) -> bool {
    PHASE.compare_exchange(from as u8, to as u8, AcqRel, Acquire).is_ok()
}

/// Gives up the GPU, with one warning for all processes.
pub fn lose(why: &str) {
    PHASE.store(Phase::Lost as u8, Release);
    if !tally::whole().has_warned.swap(true, Relaxed) {
        process::say(format_args!("warning: BLAS calls stay on the CPU: {why}"));
    }
}

/// Whether a start will most likely fail at once, so that trying costs nothing.
pub fn seems_absent() -> bool {
    let hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|it| it.is_empty() || it.starts_with('-'));
    hidden
        || SETTINGS.cublas.as_ref().is_some_and(|named| !named.is_file())
        || !["/dev/nvidiactl", "/dev/dxg"].iter().any(|it| Path::new(it).exists())
}

pub fn describe() {
    match driver::get().and_then(|driver| driver.describe()) {
        Ok(text) => process::print(&text),
        Err(why) => lose(&why),
    }
}

/// A fault of ours must cost the GPU, not the program.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("cutape has a bug".into()))
}

fn open(routine: Routine) -> Result<Option<Engine>> {
    let start = now();
    let mark = |what: &str| if crate::settings::tune("T_MARK", 0) == 1 { process::print(&format!("mark {what} {:.3}\n", seconds_since(start))) };
    let driver = driver::get()?;
    mark("init");
    let library = cublas::Cublas::find(driver.version)?;
    mark("dlopen");
    if !process::may_use_gpu() {
        return Ok(None);
    }
    // SAFETY: it is a plain function. Registered now, it runs before cuBLAS's own handlers.
    unsafe { libc::atexit(process::on_exit) };
    let _current = process::without_signals(driver::enter)?;
    mark("context");
    let mut engine = Engine::new(driver, library)?;
    mark("handle");
    if SETTINGS.force == Some(Force::Gpu) || !process::may_use_gpu() {
        return Ok(Some(engine));
    }
    let budget = engine.budget(FIRST_ARENA)?;
    engine.reserve(FIRST_ARENA.min(budget).max(1024), budget)?;
    engine.pin(budget.min(*LARGEST_BLOCK))?;
    mark("pinned");
    calibrate::product_rate(&mut engine, routine)?;
    mark("warm");
    let seconds = seconds_since(start);
    let measured = match choice::knows_gpu() {
        true => None,
        false => Some(calibrate::measure(&mut engine)?),
    };
    mark("measured");
    // A small budget, or an exit that cut it short, makes the GPU look slower than it is.
    choice::started(seconds, measured, budget >= FIRST_ARENA && process::may_use_gpu());
    Ok(Some(engine))
}

/// Starts the GPU unless that has been done, on this thread or else on one of its own.
pub fn start(routine: Routine, in_background: bool) {
    if !advance(Phase::Cold, Phase::Starting) {
        return;
    }
    let work = move || {
        IS_STARTER.set(true);
        match guarded(|| open(routine)) {
            Ok(engine) => {
                *lock(&ENGINE) = engine;
                advance(Phase::Starting, Phase::Ready);
            }
            Err(why) => lose(&why),
        }
        IS_STARTER.set(false);
    };
    if !in_background || !process::spawn("cutape-start", work) {
        work();
    }
}

fn wait_while(condition: impl Fn() -> bool) {
    let start = now();
    while condition() && seconds_since(start) < PATIENCE_SECONDS {
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn await_start() {
    wait_while(|| phase() == Phase::Starting && !IS_STARTER.get());
}

/// Waits until no thread is inside cuBLAS.
pub fn await_rest() {
    await_start();
    wait_while(|| matches!(ENGINE.try_lock(), Err(std::sync::TryLockError::WouldBlock)));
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
        attempt(engine, call, is_resident, &mut plan, &mut written).map_err(|why| {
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
    let unbounded = Plan::new(call, *LARGEST_BLOCK, SETTINGS.memory.unwrap_or(usize::MAX));
    let budget = engine.budget(unbounded.as_ref().map_or(0, room))?;
    *plan = Plan::new(call, *LARGEST_BLOCK, budget);
    let Some(plan) = plan else { return Ok(None) };
    engine.reserve(room(plan), budget)?;
    engine.pin(plan.block)?;
    let residents: Vec<_> = call.operands().filter(|it| is_resident[it.slot]).collect();
    residents.iter().for_each(|it| engine.prefetch(&it.region));
    // A block of the result may lie within an input's span, and its newest form is in a slot.
    let result = call.output().region.span();
    let is_in_place = |block: &Region| {
        !result.contains(&block.address) && residents.iter().any(|it| it.region.span().contains(&block.address))
    };
    tiled::run(engine, call, plan, &is_in_place, written).map(|()| Some([0; 2]))
}
