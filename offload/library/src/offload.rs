//! Takes a call that is large enough for a look: chooses its place, and sees it through on the GPU.

use crate::call::Call;
use crate::choice::{self, Choice, Trial};
use crate::entry::{Binding, Frame, Library};
use crate::gpu::{self, Phase, Progress, Traffic};
use crate::process::{self, Kept};
use crate::settings::{Force, SETTINGS};
use crate::{objects, stack, tally};
use blas_shared::routines::Operation;
use std::sync::atomic::Ordering::Relaxed;

pub enum Outcome {
    Done,
    /// With what the cost model wants to learn from it.
    ForCpu(Option<Trial>),
}

const UNTIMED: Outcome = Outcome::ForCpu(None);

#[inline(never)]
pub fn consider(binding: &'static Binding, frame: Frame) -> Outcome {
    let (routine, naming) = (binding.entry.routine, binding.entry.naming());
    let is_forced = SETTINGS.force == Some(Force::Gpu);
    let is_open = SETTINGS.force != Some(Force::Cpu) && gpu::phase() != Phase::Lost;
    let may_gain = is_forced || routine.level() == 3 || objects::any_managed();
    let is_wanted = (is_open && may_gain) || SETTINGS.track.is_some();
    if !is_wanted || !process::may_use_gpu() || routine.operation() == Operation::HostOnly {
        return UNTIMED;
    }
    let (_kept, _ours) = (Kept::now(), objects::Ours::enter());
    let decoded = Call::decode(frame, routine, naming, binding.is_wide());
    let Some(call) = decoded.filter(|call| !call.is_idle()) else {
        return UNTIMED;
    };
    let call = call.without_unused_inputs();
    let mut is_resident = objects::residents(&call);
    if !is_open || !may_gain || !stack::has_room() || !call.fits_cublas() || call.overlaps_itself()
    {
        return UNTIMED;
    }
    let trial = match is_forced {
        true => None,
        false => match choice::choose(binding, &call, is_resident) {
            Choice::Cpu(trial) => return Outcome::ForCpu(trial),
            Choice::Gpu(trial) => Some(trial),
        },
    };
    let _queued = trial.as_ref().map(choice::Queued::join);
    let Some(own) = Own::find(binding) else {
        return UNTIMED;
    };
    gpu::start();
    let start = process::now();
    let traffic = match gpu::run(&call, &mut is_resident) {
        Progress::Untouched => return UNTIMED,
        Progress::Done(result, traffic) => {
            give_result(binding, frame, result);
            traffic
        }
        Progress::Partly(plan, first, traffic) => {
            for step in (first..plan.tiles()).flat_map(|tile| plan.steps(tile)) {
                let function = if step.routine == routine {
                    binding.function
                } else {
                    own.gemm
                };
                // SAFETY: a step is the call's own routine or `gemm`, on parts of the caller's arrays.
                unsafe { step.run_own(function, binding.naming) };
            }
            traffic
        }
    };
    let elapsed = process::now() - start;
    if let Some(trial) = &trial {
        choice::ran_on_gpu(trial, elapsed as f64 * 1e-9);
    }
    count(binding, &call, is_resident, traffic, elapsed);
    Outcome::Done
}

/// What the GPU's path needs of the program's BLAS.
#[derive(Clone, Copy)]
pub struct Own {
    /// For level 3: it finishes the tiles off the diagonal after an error.
    pub gemm: usize,
}

impl Own {
    /// Gives nothing if the call could not be finished or answered as that BLAS would.
    pub fn find(binding: &'static Binding) -> Option<Self> {
        *binding.own.get_or_init(|| {
            let (routine, naming) = (binding.entry.routine, binding.naming);
            let gemm = match routine.level() {
                3 if routine == routine.gemm() => binding.function,
                3 => binding.library.function(naming, routine.gemm())?,
                _ => 0,
            };
            (naming.is_cblas || Library::returns_plainly(binding.function, routine))
                .then_some(Self { gemm })
        })
    }
}

fn give_result(binding: &Binding, frame: Frame, result: [u64; 2]) {
    let (routine, naming) = (binding.entry.routine, binding.entry.naming());
    frame.set_floats(result);
    // Only the searches return an integer, which CBLAS counts from 0.
    frame.set_result((result[0] as usize).saturating_sub(naming.is_cblas.into()));
    if naming.is_cblas && routine.returns_complex() {
        let place = frame.word(routine.arguments().len()) as *mut u8;
        // SAFETY: the last argument has room for one element.
        unsafe { place.copy_from(result.as_ptr().cast(), routine.element()) };
    }
}

fn count(binding: &Binding, call: &Call, is_resident: [bool; 3], traffic: Traffic, elapsed: u64) {
    let tally = tally::whole();
    let row = &tally.on_gpu[usize::from(binding.entry.routine.0)];
    row.calls.fetch_add(1, Relaxed);
    row.nanoseconds.fetch_add(elapsed, Relaxed);
    row.bytes_up.fetch_add(traffic.up as u64, Relaxed);
    row.bytes_down.fetch_add(traffic.down as u64, Relaxed);
    for operand in call.operands().filter(|it| it.is_read || it.is_written) {
        let counter = if is_resident[operand.slot] {
            &tally.hits
        } else {
            &tally.misses
        };
        counter.fetch_add(1, Relaxed);
    }
    if SETTINGS.options.debug_exec {
        let milliseconds = elapsed as f64 * 1e-6;
        process::print(&format!(
            "offload: {call} ran on the GPU in {milliseconds:.3} ms\n"
        ));
    }
}
