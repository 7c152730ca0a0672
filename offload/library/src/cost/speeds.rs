//! What the GPU and the program's BLAS can do, and the times that follow for a call not yet seen.

use super::cache;
use crate::call::{Call, Plan};
use crate::host_blas::Library;

/// Seconds, and bytes or operations a second.
#[derive(Clone, Copy)]
pub struct GpuSpeeds {
    pub start: f64,
    pub latency: f64,
    pub copy: f64,
    pub memory: f64,
    /// By precision.
    pub products: [f64; 4],
}

/// So much is copied before the threads and the bus reach their stride, at about a third of it.
const RAMP_BYTES: f64 = 4e6;

impl Default for GpuSpeeds {
    /// For a GPU that has not been measured. If it were too modest, the GPU might never be.
    fn default() -> Self {
        Self {
            start: 1.0,
            latency: 30e-6,
            copy: 25e9,
            memory: 1e12,
            products: [20e12; 4],
        }
    }
}

impl GpuSpeeds {
    pub fn load() -> Option<Self> {
        let [start, latency, copy, memory, products @ ..] =
            cache::load::<8>(&cache::gpu_subject())?;
        Some(Self {
            start,
            latency,
            copy,
            memory,
            products,
        })
    }

    pub fn store(&self) {
        let first = [self.start, self.latency, self.copy, self.memory];
        cache::store(&cache::gpu_subject(), &[first, self.products].concat());
    }

    /// Takes the bytes that are copied if all of them fit in the `budget`.
    pub fn predict(&self, call: &Call, mut copied: f64, budget: Option<usize>) -> f64 {
        let computing = match call.routine.level() {
            3 => call.work() / self.products[call.routine.precision()],
            _ => call.work() / self.memory,
        };
        if let Some(budget) = budget.filter(|_| call.routine.level() == 3) {
            let Some(plan) = Plan::new(call, budget) else {
                return f64::INFINITY;
            };
            copied *= plan.passes();
        }
        let copying = (copied + 2.0 * copied.min(RAMP_BYTES)) / self.copy;
        // They overlap, except at the start and the end.
        self.latency + computing.max(copying) + computing.min(copying) / 4.0
    }
}

/// The best that one BLAS has done with some number of threads, by precision.
#[derive(Default)]
pub struct CpuRates {
    subject: String,
    rates: [f64; 4],
    /// The most work that a measured call had.
    largest: [f64; 4],
    has_changed: bool,
}

/// A probe does this much less than the call that it is for, which is also how far a rate is trusted.
const PROBE_SHARE: f64 = 256.0;
const THREADED_PROBE: usize = 320;
const LARGEST_PROBE: usize = 1024;

/// The order of the square product that is timed to predict a call.
pub fn probe_order(call: &Call, is_eager: bool) -> usize {
    let per_product = Call::square(call.routine, 1, [0; 3]).work();
    let order = |work: f64| (work / per_product).cbrt() as usize;
    // Beside an eager start, a probe that is large enough to use threads costs little.
    let least = order(call.work()).min(if is_eager { THREADED_PROBE } else { 0 });
    (order(call.work() / PROBE_SHARE).max(least)).clamp(32, LARGEST_PROBE)
}

impl CpuRates {
    pub fn load(library: &Library, threads: u32) -> Self {
        let file = (library.path.metadata().ok()).map(|it| (it.len(), it.modified().ok()));
        // A library that does not tell its threads most likely follows this.
        let asked = std::env::var_os("OMP_NUM_THREADS");
        let subject = format!("BLAS {:?} {file:?} {threads} {asked:?}", library.path);
        let [a, b, c, d, largest @ ..] = cache::load::<8>(&subject).unwrap_or_default();
        Self {
            subject,
            rates: [a, b, c, d],
            largest,
            has_changed: false,
        }
    }

    pub fn store(&self) {
        if self.has_changed {
            cache::store(&self.subject, &[self.rates, self.largest].concat());
        }
    }

    pub fn learn(&mut self, precision: usize, work: f64, seconds: f64) {
        let (rate, largest) = (&mut self.rates[precision], &mut self.largest[precision]);
        self.has_changed |= work / seconds > *rate * 1.1 || work > *largest;
        (*rate, *largest) = (rate.max(work / seconds), largest.max(work));
    }

    /// The least that the call will take, if a large enough one has been measured.
    pub fn predict(&self, call: &Call, is_eager: bool) -> Option<f64> {
        let precision = call.routine.precision();
        let probe = Call::square(call.routine, probe_order(call, is_eager), [0; 3]);
        (self.largest[precision] >= probe.work()).then(|| call.work() / self.rates[precision])
    }
}
