//! Asks the cost model where a call should run, and makes the measurements that it lacks.

use crate::call::Call;
use crate::cost::{self, Circumstances, CpuRates, Decision, Estimate, Phase, with_model};
use crate::counters::tally;
use crate::gpu;
use crate::host_blas::Binding;
use crate::os::process::{self, SavedFlags, now, seconds_since};
use crate::os::untracked::Untracked;
use crate::settings::SETTINGS;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// From about 216³ on, the user hears of a GPU that is missing.
const NOTABLE_WORK: f64 = 2e7;

/// A shorter call on the CPU costs less than a probe that would predict it.
const PROBED_WORK: f64 = 2e10;

/// The nanoseconds that the calls in line for the GPU should take.
static BACKLOG: AtomicU64 = AtomicU64::new(0);

/// A call's place in that line.
pub struct Queued(Estimate, u64);

impl Queued {
    fn join(estimate: Estimate) -> Self {
        let nanoseconds = (estimate.on_gpu.min(1e3) * 1e9) as u64;
        BACKLOG.fetch_add(nanoseconds, Relaxed);
        Self(estimate, nanoseconds)
    }

    pub fn ran(self, seconds: f64) {
        let was_alone = BACKLOG.load(Relaxed) <= self.1;
        with_model(|model| model.ran_on_gpu(&self.0, seconds, was_alone));
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        BACKLOG.fetch_sub(self.1, Relaxed);
    }
}

pub enum Choice {
    Cpu(Option<Estimate>),
    Gpu(Queued),
}

pub fn choose(binding: &Binding, call: &Call, is_resident: [bool; 3]) -> Choice {
    let blas = (binding.library.span.start, binding.library.threads());
    let Some(mut estimate) = Estimate::new(call, is_resident, blas) else {
        return Choice::Cpu(None);
    };
    let work = estimate.work;
    let mut decide = |probed: Option<(f64, f64)>| {
        let decision = with_model(|model| {
            let load = || CpuRates::load(binding.library, blas.1);
            let rates = model.cpu_rates.entry(blas).or_insert_with(load);
            if let Some((work, seconds)) = probed {
                rates.learn(call.routine.precision(), work, seconds);
            }
            let now = Circumstances {
                phase: gpu::phase(),
                is_eager: SETTINGS.eager,
                budget: SETTINGS.memory,
                backlog: BACKLOG.load(Relaxed) as f64 * 1e-9,
            };
            model.decide(call, &mut estimate, now)
        });
        if decision == Some(Decision::TooEarly) {
            tally().too_early.fetch_add(1, Relaxed);
        }
        decision
    };
    let mut decision = decide(None).or_else(|| {
        let is_worth_it = SETTINGS.eager || work >= PROBED_WORK;
        decide(Some(is_worth_it.then(|| probe(binding, call))??))
    });
    if decision == Some(Decision::Gpu) && gpu::phase() != Phase::Ready {
        gpu::start();
        // The start may have measured the GPU.
        decision = decide(None);
    } else if work >= NOTABLE_WORK || tally().too_early.load(Relaxed) > 0 {
        // The closing table must not advise waiting for a GPU that is not there.
        gpu::check_presence();
    }
    match decision {
        Some(Decision::Gpu) => Choice::Gpu(Queued::join(estimate)),
        _ => Choice::Cpu(Some(estimate)),
    }
}

/// Times a small product in the program's BLAS. Gives its work and its seconds.
fn probe(binding: &Binding, call: &Call) -> Option<(f64, f64)> {
    let gemm = binding.fallback_gemm()?;
    let n = cost::probe_order(call, SETTINGS.eager);
    // These bytes are ordinary numbers in either precision.
    let input = vec![0x3f3f_3f3f_3f3f_3f3fu64; n * n * call.routine.element() / 8 + 1];
    let mut output = input.clone();
    let (input, output) = (input.as_ptr() as usize, output.as_mut_ptr() as usize);
    let product = Call::square(call.routine, n, [input, input, output]);
    let time = || {
        let start = now();
        // SAFETY: it is that library's `gemm`, and both arrays hold n × n elements.
        unsafe { product.run_on_host(gemm, binding.naming) };
        seconds_since(start)
    };
    Some((product.work(), time().min(time()).max(1e-7)))
}

pub fn ran_on_cpu(estimate: &Estimate, seconds: f64) {
    if !process::is_forked() {
        let (_flags, _untracked) = (SavedFlags::save(), Untracked::enter());
        with_model(|model| model.ran_on_cpu(estimate, seconds));
    }
}
