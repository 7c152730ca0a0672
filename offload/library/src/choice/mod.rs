//! The cost model: picks the CPU or the GPU for each call, and learns from how long calls take.
//!
//! Calibrated speeds predict a call's time until calls like it have been timed. A cost that is paid
//! once, such as starting the GPU or loading a kernel, is paid only after gains have been forgone.

mod cache;
mod speeds;

pub use speeds::Speeds;

use crate::call::Call;
use crate::entry::Binding;
use crate::gpu::{self, Phase};
use crate::process::{self, lock};
use crate::settings::SETTINGS;
use crate::tally;
use blas_shared::routines::Routine;
use speeds::Peaks;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The GPU must promise to be this much faster, and more while the CPU's time is still in doubt.
const MARGIN: f64 = 1.25;
const MARGIN_IN_DOUBT: f64 = 3.0;
const SURE_AFTER: u32 = 3;

/// Calls that would each gain this many seconds show a program that has much more of it to do, so
/// they count several times over towards the start.
const LONG_GAIN: f64 = 0.01;
const LONG_WEIGHT: f64 = 5.0;

/// About what the first call of a routine, and of a kind, costs beyond the later ones, in seconds.
const FIRST_OF_ROUTINE: f64 = 0.05;
const FIRST_OF_KIND: f64 = 0.01;

/// A figure that is this much better than the cached one shows that the machine was busy then.
const NEWS: f64 = 1.25;

/// A quicker start found the driver running already, which the next program may not.
const QUICKEST_START: f64 = 0.4;

/// From about 216³ on, the user hears of a GPU that is missing.
const NOTABLE_WORK: f64 = 2e7;

/// The slower side is tried again once that would cost less than one part in so many.
const RETRY_SHARE: f64 = 100.0;

/// A shorter call on the CPU costs less than a probe that would predict it.
const PROBED_WORK: f64 = 2e10;

/// What one core moves through its caches at best, in bytes a second.
const CPU_MEMORY: f64 = 40e9;

/// Calls that should take about the same time for their work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    blas: Blas,
    routine: u8,
    /// Logarithms.
    work: i16,
    copied: i16,
}

/// A library's address and its threads.
type Blas = (usize, u32);

/// Seconds for a unit of work, as seen so far.
#[derive(Clone, Copy, Default)]
struct Pace {
    calls: u32,
    seconds: Option<f64>,
}

impl Pace {
    /// For the CPU. Noise only ever adds time, so a fast call counts at once and a slow one by degrees.
    fn learn_best(&mut self, seconds: f64) {
        self.seconds = Some(match self.seconds {
            Some(old) if old < seconds => old + (seconds.min(2.0 * old) - old) / 20.0,
            _ => seconds,
        });
    }

    /// For the GPU. Its stalls count, but one alone must not outweigh the prediction.
    fn learn_usual(&mut self, seconds: f64, predicted: f64) {
        let old = self.seconds.unwrap_or(predicted);
        let trust = if seconds < old { 0.5 } else { 0.25 };
        self.seconds = Some(old + trust * (seconds.min(3.0 * old) - old));
    }
}

#[derive(Default)]
struct History {
    cpu: Pace,
    gpu: Pace,
    forgone: f64,
    /// Seconds on the faster side since the slower one was tried.
    unchallenged: f64,
}

struct Model {
    speeds: Speeds,
    knows_gpu: bool,
    /// By routine: whether its kernels are loaded.
    has_run: [bool; Routine::LIMIT],
    peaks: BTreeMap<Blas, Peaks>,
    kinds: BTreeMap<Kind, History>,
    forgone: f64,
}

static MODEL: Mutex<Option<Model>> = Mutex::new(None);

fn with_model<T>(work: impl FnOnce(&mut Model) -> T) -> T {
    work(lock(&MODEL).get_or_insert_with(|| {
        let cached = Speeds::load();
        Model {
            speeds: cached.unwrap_or(Speeds::HOPEFUL),
            knows_gpu: cached.is_some(),
            has_run: [false; Routine::LIMIT],
            peaks: BTreeMap::new(),
            kinds: BTreeMap::new(),
            forgone: 0.0,
        }
    }))
}

/// A call whose time the model wants to hear.
#[derive(Clone, Copy)]
pub struct Trial {
    kind: Kind,
    work: f64,
    copied: f64,
    on_gpu: f64,
}

pub enum Choice {
    Cpu(Option<Trial>),
    Gpu(Trial),
}

/// The nanoseconds that the calls in line for the GPU should take.
static BACKLOG: AtomicU64 = AtomicU64::new(0);

/// A call's place in that line.
pub struct Queued(u64);

impl Queued {
    pub fn join(trial: &Trial) -> Self {
        let nanoseconds = (trial.on_gpu.min(1e3) * 1e9) as u64;
        BACKLOG.fetch_add(nanoseconds, Relaxed);
        Self(nanoseconds)
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        BACKLOG.fetch_sub(self.0, Relaxed);
    }
}

pub fn choose(binding: &'static Binding, call: &Call, is_resident: [bool; 3]) -> Choice {
    let foreign = call.operands().filter(|it| !is_resident[it.slot]);
    let copied: usize = foreign
        .map(|it| it.region.bytes() * (usize::from(it.is_read) + usize::from(it.is_written)))
        .sum();
    let (work, copied, is_matrix) = (call.work(), copied as f64, call.routine.level() == 3);
    // A matrix in managed memory may bring its short vectors along.
    if work == 0.0 || call.alpha == [0.0; 2] || (!is_matrix && copied * 8.0 > work) {
        return Choice::Cpu(None);
    }
    let blas = (binding.library.span.start, binding.library.threads());
    let kind = Kind {
        blas,
        routine: call.routine.0,
        work: (work.log2() * 2.0) as i16,
        copied: (copied + 1.0).log2() as i16,
    };
    let mut trial = Trial {
        kind,
        work,
        copied,
        on_gpu: 0.0,
    };
    let mut decide = || {
        with_model(|model| {
            let peaks =
                (model.peaks.entry(blas)).or_insert_with(|| Peaks::load(binding.library, blas.1));
            let history = model.kinds.entry(kind).or_default();
            let on_cpu = match history.cpu.seconds {
                Some(pace) => pace * work,
                None if is_matrix => peaks.predict(call)?,
                None => work / CPU_MEMORY,
            };
            let predicted = || model.speeds.predict(call, copied);
            trial.on_gpu = history
                .gpu
                .seconds
                .map_or_else(predicted, |pace| pace * work);
            Some(model.prefers_gpu(&trial, on_cpu, is_resident.contains(&true)))
        })
    };
    let mut is_for_gpu = decide().or_else(|| {
        let is_worth_it = SETTINGS.eager || work >= PROBED_WORK;
        let (work, seconds) = is_worth_it.then(|| speeds::probe(binding, call))??;
        learn_peak(blas, call.routine, work, seconds);
        decide()
    });
    if is_for_gpu == Some(true) && gpu::phase() != Phase::Ready {
        gpu::start();
        // The start may have measured the GPU.
        is_for_gpu = decide();
    } else if work >= NOTABLE_WORK || tally::whole().too_early.load(Relaxed) > 0 {
        // The closing table must not advise waiting for a GPU that is not there.
        gpu::check_presence();
    }
    match is_for_gpu {
        Some(true) => Choice::Gpu(trial),
        _ => Choice::Cpu(Some(trial)),
    }
}

impl Model {
    fn store(&self) {
        if self.knows_gpu {
            self.speeds.store();
        }
    }

    fn prefers_gpu(&mut self, trial: &Trial, on_cpu: f64, has_residents: bool) -> bool {
        let history = self.kinds.entry(trial.kind).or_default();
        let on_gpu = trial.on_gpu + BACKLOG.load(Relaxed) as f64 * 1e-9;
        let is_sure = history.cpu.calls >= SURE_AFTER;
        let margin = if is_sure || SETTINGS.eager {
            MARGIN
        } else {
            MARGIN_IN_DOUBT
        };
        let gain = on_cpu - on_gpu;
        let gains = on_cpu > margin * on_gpu;
        let phase = gpu::phase();
        if phase != Phase::Ready && !SETTINGS.eager {
            if !gains {
                return false;
            }
            history.forgone += gain;
            let is_due = phase == Phase::Cold && gain.max(self.forgone) >= self.speeds.start;
            self.forgone += gain * if gain > LONG_GAIN { LONG_WEIGHT } else { 1.0 };
            tally::whole()
                .too_early
                .fetch_add((!is_due).into(), Relaxed);
            return is_due;
        }
        let first_call = match (
            history.gpu.calls,
            self.has_run[usize::from(trial.kind.routine)],
        ) {
            (0, false) => FIRST_OF_ROUTINE,
            (0, true) => FIRST_OF_KIND,
            _ => 0.0,
        };
        if gains && history.gpu.calls == 0 {
            history.forgone += gain;
            return SETTINGS.eager || history.forgone >= first_call;
        }
        // Trying the CPU would drag managed memory off the card.
        let is_open = match gains {
            true => !has_residents && (!is_sure || on_cpu < 4.0 * on_gpu),
            false => phase == Phase::Ready && is_sure && on_gpu < 2.0 * on_cpu,
        };
        let stake = gain.abs().max(on_cpu.min(on_gpu) / 4.0) + first_call;
        history.unchallenged += on_cpu.min(on_gpu);
        let is_retry = is_open && history.unchallenged > RETRY_SHARE * stake;
        if is_retry {
            history.unchallenged = 0.0;
        }
        gains != is_retry
    }
}

fn learn_peak(blas: Blas, routine: Routine, work: f64, seconds: f64) {
    with_model(|model| {
        if let Some(peaks) = model.peaks.get_mut(&blas) {
            peaks.learn(routine.precision(), work, seconds);
        }
    });
}

pub fn ran_on_cpu(trial: &Trial, seconds: f64) {
    if process::is_forked() {
        return;
    }
    let (_ours, routine) = (crate::objects::Ours::enter(), Routine(trial.kind.routine));
    with_model(|model| {
        let pace = &mut model.kinds.entry(trial.kind).or_default().cpu;
        pace.calls = pace.calls.saturating_add(1);
        pace.learn_best(seconds / trial.work);
    });
    if routine.level() == 3 {
        learn_peak(trial.kind.blas, routine, trial.work, seconds.max(1e-7));
    }
}

pub fn ran_on_gpu(trial: &Trial, seconds: f64) {
    // A wait in line says nothing about this kind of call.
    let was_alone = BACKLOG.load(Relaxed) <= (trial.on_gpu * 1e9) as u64;
    with_model(|model| {
        model.has_run[usize::from(trial.kind.routine)] = true;
        if trial.copied / seconds > NEWS * model.speeds.copy {
            model.speeds.copy = trial.copied / seconds;
            model.store();
        }
        let pace = &mut model.kinds.entry(trial.kind).or_default().gpu;
        pace.calls = pace.calls.saturating_add(1);
        // The first loads kernels and allocates.
        if pace.calls > 1 && was_alone {
            pace.learn_usual(seconds / trial.work, trial.on_gpu / trial.work);
        }
    });
}

pub fn knows_gpu() -> bool {
    with_model(|model| model.knows_gpu)
}

/// Takes the calibration, which later runs get too if it `is_typical`.
pub fn measured(speeds: Speeds, is_typical: bool) {
    let start = f64::MAX;
    with_model(|model| (model.speeds, model.knows_gpu) = (Speeds { start, ..speeds }, is_typical));
}

pub fn started(seconds: f64) {
    let seconds = seconds.max(QUICKEST_START);
    with_model(|model| {
        if seconds * NEWS < model.speeds.start {
            model.speeds.start = seconds;
            model.store();
        }
    });
}

pub fn save() {
    if let Some(model) = MODEL.try_lock().ok().as_ref().and_then(|it| it.as_ref()) {
        model.peaks.values().for_each(Peaks::store);
    }
}
