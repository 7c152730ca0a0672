//! `--lean`: leads pure queries past the recorder.

use crate::os::pause;
use crate::store::settings::Options;
use cuda_api::FUNCTIONS;
use trace_model::is_left_out_by_lean;

/// It takes part in no call, and so has no hook.
pub fn apply(options: &Options) {
    let injections = || options.inject.iter().flat_map(|rules| &rules.list);
    let skipped = FUNCTIONS.iter().filter(|function| {
        options.lean
            && is_left_out_by_lean(function)
            && !injections().any(|rule| rule.covers(function))
    });
    skipped.for_each(|function| pause::skip_always(function.id));
}
