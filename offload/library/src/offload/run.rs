//! Sees a call through on the GPU, and lets the program's BLAS finish it after an error.

use super::choice::{self, Choice};
use crate::call::Call;
use crate::cost::{Estimate, Phase};
use crate::counters::tally;
use crate::gpu::{self, Progress, Traffic};
use crate::host_blas::Binding;
use crate::objects::{managed, tracking};
use crate::os::process::{self, SavedFlags};
use crate::os::{c_call::Words, stack, untracked::Untracked};
use crate::settings::{Force, SETTINGS};
use blas_shared::routines::Operation;
use std::sync::atomic::Ordering::Relaxed;

pub enum Outcome {
    /// With the bits of what the routine returns.
    Done([u64; 2]),
    /// With what the cost model wants to learn from it.
    ForCpu(Option<Estimate>),
}

const UNTIMED: Outcome = Outcome::ForCpu(None);

/// # Safety
/// The arguments must be those of a call to the binding's routine: what they point to must be
/// readable, and writable where the routine writes.
#[inline(never)]
pub unsafe fn try_on_gpu(binding: &Binding, given: &Words) -> Outcome {
    let (routine, naming) = (binding.routine, binding.called_as);
    let is_forced = SETTINGS.force == Some(Force::Gpu);
    let is_allowed = SETTINGS.force != Some(Force::Cpu) && gpu::phase() != Phase::Disabled;
    let may_gain = is_forced || routine.level() == 3 || managed::any_managed();
    let is_wanted = (is_allowed && may_gain) || SETTINGS.track.is_some();
    if !is_wanted || !process::may_use_gpu() || routine.operation() == Operation::HostOnly {
        return UNTIMED;
    }
    let (mut flags, _untracked) = (SavedFlags::save(), Untracked::enter());
    // SAFETY: the arguments that are passed by reference are readable.
    let decoded = unsafe { Call::decode(given, routine, naming, binding.is_wide()) };
    let Some(call) = decoded.filter(|call| !call.is_idle()) else {
        return UNTIMED;
    };
    let call = call.without_unused_inputs();
    let mut is_resident = tracking::residents(&call);
    let is_possible = || stack::has_room() && call.fits_cublas() && !call.overlaps_itself();
    if !(is_allowed && may_gain && flags.are_default() && is_possible()) {
        return UNTIMED;
    }
    let queued = match (!is_forced).then(|| choice::choose(binding, &call, is_resident)) {
        None => None,
        Some(Choice::Cpu(estimate)) => return Outcome::ForCpu(estimate),
        Some(Choice::Gpu(queued)) => Some(queued),
    };
    let Some(gemm) = binding.fallback_gemm() else {
        return UNTIMED;
    };
    gpu::start();
    let start = process::now();
    // SAFETY: the arrays are those of the program's call.
    let (result, traffic) = match unsafe { gpu::run(&call, &mut is_resident) } {
        Progress::Untouched => return UNTIMED,
        Progress::Done(result, traffic) => (result, traffic),
        Progress::Partly(plan, first, traffic) => {
            for step in (first..plan.tiles()).flat_map(|tile| plan.steps(tile)) {
                let is_own = step.routine == routine;
                let function = if is_own { binding.function } else { gemm };
                // SAFETY: a step is the call's own routine or `gemm`, on parts of the caller's arrays.
                flags.raise_from(|| unsafe { step.run_on_host(function, binding.naming) });
            }
            ([0; 2], traffic)
        }
    };
    flags.raise(traffic.flags);
    let elapsed = process::now() - start;
    if let Some(queued) = queued {
        queued.ran(elapsed as f64 * 1e-9);
    }
    count(binding, &call, is_resident, traffic, elapsed);
    Outcome::Done(result)
}

fn count(binding: &Binding, call: &Call, is_resident: [bool; 3], traffic: Traffic, elapsed: u64) {
    let tally = tally();
    let row = &tally.on_gpu[usize::from(binding.routine.0)];
    row.calls.fetch_add(1, Relaxed);
    row.nanoseconds.fetch_add(elapsed, Relaxed);
    row.bytes_to_gpu.fetch_add(traffic.up as u64, Relaxed);
    row.bytes_from_gpu.fetch_add(traffic.down as u64, Relaxed);
    for operand in call.operands().filter(|it| it.is_read || it.is_written) {
        [&tally.misses, &tally.hits][usize::from(is_resident[operand.slot])].fetch_add(1, Relaxed);
    }
    if SETTINGS.options.debug_exec {
        let milliseconds = elapsed as f64 * 1e-6;
        process::print(&format!(
            "offload: {call} ran on the GPU in {milliseconds:.3} ms\n"
        ));
    }
}
