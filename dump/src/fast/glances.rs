//! Shows a launch on the fast path to the hooks that need only a glance at it.
//!
//! Both functions take the program's arguments for the launch function `id`, which the driver must be
//! about to get.

use crate::record::hook::{Glance, Hook, Interest};
use crate::record::{process, thread::Thread};

/// Gives whether the step was taken, and held, for each hook.
#[inline(always)]
unsafe fn show(
    id: u16,
    words: &[u64],
    step: impl Fn(&dyn Hook, &mut Thread, &Glance) -> bool,
) -> Option<bool> {
    // SAFETY: the caller's obligation.
    let (launch, process) = (unsafe { Glance::new(words) }, process::started()?);
    let hooks = process.plans[usize::from(id)].hooks.iter();
    let mut acting = hooks.filter(|(_, interest)| *interest == Interest::Calls);
    process.with(|thread| acting.all(|(hook, _)| step(*hook, thread, &launch)))
}

#[inline(never)]
#[unsafe(link_section = "cutape_glances")]
pub unsafe fn let_pass(id: u16, words: &[u64]) -> bool {
    // SAFETY: the caller's obligation.
    unsafe {
        show(id, words, |hook, thread, launch| {
            hook.lets_pass(thread, launch)
        }) == Some(true)
    }
}

#[inline(never)]
#[unsafe(link_section = "cutape_glances")]
pub unsafe fn passing(id: u16, words: &[u64]) {
    let step = |hook: &dyn Hook, thread: &mut Thread, launch: &Glance| {
        hook.passing(thread, launch);
        true
    };
    // SAFETY: the caller's obligation.
    unsafe { show(id, words, step) };
}
