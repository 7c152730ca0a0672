//! `--lean`: leads pure queries past the recorder.

use crate::os::pause;
use crate::store::settings::Options;
use cuda_api::{FUNCTIONS, Function, id};
use trace_model::is_left_out_by_lean;

/// Most of the runtime's calls. They never report a GPU fault, so their failures can be spared too.
const MOST_FREQUENT: [u16; 4] = [
    id::cuCtxGetCurrent,
    id::cuCtxGetDevice,
    id::cuCtxGetDevice_v2,
    id::cuDevicePrimaryCtxGetState,
];

fn skips(options: &Options, function: &Function) -> bool {
    let mut injections = options.inject.iter().flat_map(|rules| &rules.list);
    options.lean && is_left_out_by_lean(function) && !injections.any(|rule| rule.covers(function))
}

/// It takes part in no call, and so has no hook.
pub fn apply(options: &Options) {
    let skipped = FUNCTIONS.iter().filter(|function| skips(options, function));
    skipped.for_each(|function| pause::skip_always(function.id));
}

/// Whether a look-up is to give the driver's own function. Even a stub that only passes a call on
/// takes room in the processor's caches.
pub fn needs_no_stub(options: &Options, function: &Function) -> bool {
    MOST_FREQUENT.contains(&function.id) && skips(options, function)
}
