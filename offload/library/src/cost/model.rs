//! Picks the CPU or the GPU for a call. It reads no clock: all times are given to it.
//!
//! Calibrated speeds predict a call's time until calls like it have been timed. A cost that is paid
//! once, such as starting the GPU or loading a kernel, is paid only after gains have been forgone.

use super::speeds::{CpuRates, GpuSpeeds};
use crate::call::Call;
use crate::os::process::lock;
use Decision::{Cpu, Gpu, TooEarly};
use blas_shared::routines::Routine;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

/// The GPU must promise to be this much faster, and more while the CPU's time is still in doubt.
const MARGIN: f64 = 1.25;
const MARGIN_IN_DOUBT: f64 = 3.0;
const SURE_AFTER: u32 = 3;

/// Calls that would each gain this many seconds show a program that has much more of it to do, so
/// they count several times over towards the start.
const LONG_GAIN: f64 = 0.01;
const LONG_WEIGHT: f64 = 5.0;

/// About what the first call of a routine, and of a class, costs beyond the later ones, in seconds.
const FIRST_OF_ROUTINE: f64 = 0.05;
const FIRST_OF_CLASS: f64 = 0.01;

/// A figure that is this much better than the cached one shows that the machine was busy then.
const CLEARLY_BETTER: f64 = 1.25;

/// A quicker start found the driver running already, which the next program may not.
const QUICKEST_START: f64 = 0.4;

/// The slower side is tried again once that would cost less than one part in so many.
const RETRY_SHARE: f64 = 100.0;

/// What one core moves through its caches at best, in bytes a second.
const CPU_MEMORY: f64 = 40e9;

/// Calls that should take about the same time for their work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CallClass {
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
    since_retry: f64,
}

#[derive(Default)]
pub struct Model {
    speeds: GpuSpeeds,
    /// Whether the speeds were measured, and are fit to be cached.
    pub knows_gpu: bool,
    pub cpu_rates: BTreeMap<Blas, CpuRates>,
    /// The routines whose kernels are loaded.
    has_run: BTreeSet<u8>,
    classes: BTreeMap<CallClass, History>,
    forgone: f64,
}

static MODEL: Mutex<Option<Model>> = Mutex::new(None);

/// The process's model, which starts from the cache.
pub fn with_model<T>(work: impl FnOnce(&mut Model) -> T) -> T {
    work(lock(&MODEL).get_or_insert_with(|| {
        let cached = GpuSpeeds::load();
        Model {
            speeds: cached.unwrap_or_default(),
            knows_gpu: cached.is_some(),
            ..Model::default()
        }
    }))
}

pub fn save() {
    if let Some(model) = MODEL.try_lock().ok().as_ref().and_then(|it| it.as_ref()) {
        model.cpu_rates.values().for_each(CpuRates::store);
    }
}

/// How far the GPU's start has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Cold,
    Starting,
    Ready,
    Disabled,
}

/// What bears on a choice, beside the call and the measurements.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub phase: Phase,
    pub is_eager: bool,
    pub budget: Option<usize>,
    /// The seconds that the calls waiting for the GPU should take.
    pub backlog: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Cpu,
    /// The GPU would be faster, but its start has not yet paid off.
    TooEarly,
    Gpu,
}

/// What the model makes of one call. It comes back with the time that the call took.
#[derive(Clone, Copy)]
pub struct Estimate {
    class: CallClass,
    pub work: f64,
    copied: f64,
    has_residents: bool,
    /// Seconds.
    pub on_gpu: f64,
}

impl Estimate {
    /// Gives nothing for a call that cannot gain from the GPU.
    pub fn new(call: &Call, is_resident: [bool; 3], blas: Blas) -> Option<Self> {
        let foreign = call.operands().filter(|it| !is_resident[it.slot]);
        let copied: usize = foreign
            .map(|it| it.region.bytes() * (usize::from(it.is_read) + usize::from(it.is_written)))
            .sum();
        let (work, copied, is_matrix) = (call.work(), copied as f64, call.routine.level() == 3);
        // A matrix in managed memory may bring its short vectors along.
        let may_gain = work > 0.0 && call.alpha != [0.0; 2] && (is_matrix || copied * 8.0 <= work);
        may_gain.then(|| Self {
            class: CallClass {
                blas,
                routine: call.routine.0,
                work: (work.log2() * 2.0) as i16,
                copied: (copied + 1.0).log2() as i16,
            },
            work,
            copied,
            has_residents: is_resident.contains(&true),
            on_gpu: 0.0,
        })
    }
}

impl Model {
    fn store(&self) {
        if self.knows_gpu {
            self.speeds.store();
        }
    }

    /// Fills in the time on the GPU. Gives nothing until the CPU has been timed on a large enough call.
    pub fn decide(
        &mut self,
        call: &Call,
        estimate: &mut Estimate,
        now: Circumstances,
    ) -> Option<Decision> {
        let Estimate { class, work, .. } = *estimate;
        let history = self.classes.entry(class).or_default();
        let on_cpu = match history.cpu.seconds {
            Some(pace) => pace * work,
            None if call.routine.level() < 3 => work / CPU_MEMORY,
            None => (self.cpu_rates.get(&class.blas)?).predict(call, now.is_eager)?,
        };
        let predicted = || self.speeds.predict(call, estimate.copied, now.budget);
        estimate.on_gpu = (history.gpu.seconds).map_or_else(predicted, |pace| pace * work);
        let on_gpu = estimate.on_gpu + now.backlog;
        let is_sure = history.cpu.calls >= SURE_AFTER;
        let is_trusted = is_sure || now.is_eager;
        let margin = if is_trusted { MARGIN } else { MARGIN_IN_DOUBT };
        let gain = on_cpu - on_gpu;
        let gains = on_cpu > margin * on_gpu;
        let side = |is_gpu| Some(if is_gpu { Gpu } else { Cpu });
        if now.phase != Phase::Ready && !now.is_eager {
            if !gains {
                return Some(Cpu);
            }
            history.forgone += gain;
            let is_due = now.phase == Phase::Cold && gain.max(self.forgone) >= self.speeds.start;
            self.forgone += gain * if gain > LONG_GAIN { LONG_WEIGHT } else { 1.0 };
            return Some(if is_due { Gpu } else { TooEarly });
        }
        let first_call = match (history.gpu.calls, self.has_run.contains(&class.routine)) {
            (0, false) => FIRST_OF_ROUTINE,
            (0, true) => FIRST_OF_CLASS,
            _ => 0.0,
        };
        if gains && history.gpu.calls == 0 {
            history.forgone += gain;
            return side(now.is_eager || history.forgone >= first_call);
        }
        // Trying the CPU would drag managed memory off the card.
        let may_retry = match gains {
            true => !estimate.has_residents && (!is_sure || on_cpu < 4.0 * on_gpu),
            false => now.phase == Phase::Ready && is_sure && on_gpu < 2.0 * on_cpu,
        };
        let retry_cost = gain.abs().max(on_cpu.min(on_gpu) / 4.0) + first_call;
        history.since_retry += on_cpu.min(on_gpu);
        let is_retry = may_retry && history.since_retry > RETRY_SHARE * retry_cost;
        if is_retry {
            history.since_retry = 0.0;
        }
        side(gains != is_retry)
    }

    pub fn ran_on_cpu(&mut self, estimate: &Estimate, seconds: f64) {
        let pace = &mut self.classes.entry(estimate.class).or_default().cpu;
        pace.calls = pace.calls.saturating_add(1);
        pace.learn_best(seconds / estimate.work);
        let routine = Routine(estimate.class.routine);
        let rates = self.cpu_rates.get_mut(&estimate.class.blas);
        if let Some(rates) = rates.filter(|_| routine.level() == 3) {
            rates.learn(routine.precision(), estimate.work, seconds.max(1e-7));
        }
    }

    /// Unless the call `was_alone`, its time includes a wait that says nothing about its class.
    pub fn ran_on_gpu(&mut self, estimate: &Estimate, seconds: f64, was_alone: bool) {
        self.has_run.insert(estimate.class.routine);
        if estimate.copied / seconds > CLEARLY_BETTER * self.speeds.copy {
            self.speeds.copy = estimate.copied / seconds;
            self.store();
        }
        let pace = &mut self.classes.entry(estimate.class).or_default().gpu;
        pace.calls = pace.calls.saturating_add(1);
        // The first loads kernels and allocates.
        if pace.calls > 1 && was_alone {
            pace.learn_usual(seconds / estimate.work, estimate.on_gpu / estimate.work);
        }
    }

    /// Takes the calibration, which later runs get too if it `is_typical`.
    pub fn calibrated(&mut self, speeds: GpuSpeeds, is_typical: bool) {
        let start = f64::MAX;
        (self.speeds, self.knows_gpu) = (GpuSpeeds { start, ..speeds }, is_typical);
    }

    pub fn started(&mut self, seconds: f64) {
        let seconds = seconds.max(QUICKEST_START);
        if seconds * CLEARLY_BETTER < self.speeds.start {
            self.speeds.start = seconds;
            self.store();
        }
    }
}

#[cfg(test)]
mod tests;
