//! Works out why a call failed, from what the trace holds.

mod code;
mod explanation;
mod launch;
mod library;
pub mod memory;
mod names;
mod ptx;
mod start;

pub use explanation::Explanation;
pub use start::driver_too_old;

use super::next::Next;
use super::trouble::Witness;
use crate::summary::failure::Failure;

/// What an error means in general, for a failure whose own cause the trace does not show.
fn meaning(status: &str) -> Option<&'static str> {
    Some(match status.strip_prefix("CUDA_ERROR_")? {
        "INVALID_VALUE" => "The driver refused one of the call's arguments.",
        "INVALID_HANDLE" => {
            "A handle that the call was given is not valid, or is of another context."
        }
        "INVALID_CONTEXT" => {
            "No valid context was current on the thread, or the call was given a bad one."
        }
        "CONTEXT_IS_DESTROYED" => "The context had been destroyed.",
        "NOT_INITIALIZED" => {
            "cuInit had not succeeded in this process. A child that is forked after cuInit cannot use CUDA either."
        }
        "NOT_SUPPORTED" => "This driver or device does not support what the call asks for.",
        "NOT_FOUND" => "What the call looks for does not exist.",
        "STREAM_CAPTURE_UNSUPPORTED" => {
            "The call is not allowed while a stream is being captured into a graph."
        }
        "STREAM_CAPTURE_INVALIDATED" => "An earlier error had spoilt the capture of the graph.",
        "STREAM_CAPTURE_IMPLICIT" => {
            "The call would have made the default stream depend on a stream that is being captured."
        }
        _ => return None,
    })
}

/// Whether it is a launch that passes a limit of the device or of its kernel.
pub fn passes_a_limit(witness: Witness, failure: &Failure) -> bool {
    launch::explain(witness, failure).is_some()
}

pub fn explain(witness: Witness, failure: &Failure) -> Explanation {
    let call = &failure.call;
    if call.injected {
        let callee = failure.library.as_ref().map_or("driver", |_| "library");
        return Explanation::new(format!(
            "The error was injected by --inject, and the call never reached the {callee}."
        ));
    }
    let found = library::explain(failure)
        .or_else(|| start::explain(witness, failure))
        .or_else(|| memory::explain(witness, failure))
        .or_else(|| code::explain(witness, failure))
        .or_else(|| launch::explain(witness, failure))
        .or_else(|| launch::lacks_code(witness, failure));
    let general = call.status_name.as_deref().and_then(meaning);
    let mut explanation = found.unwrap_or_else(|| match (general, &failure.driver_log[..]) {
        (Some(general), []) => Explanation::new(general),
        (None, []) => Explanation::new("The trace does not show why."),
        _ => Explanation::new(""),
    });
    if !failure.driver_log.is_empty() {
        let cause = format!(
            "{} The driver says: \"{}\"",
            explanation.cause,
            failure.driver_log.join("; ")
        );
        explanation.cause = cause.trim_start().to_owned();
    }
    let is_misuse = |status| {
        ["INVALID_VALUE", "INVALID_HANDLE"]
            .map(Some)
            .contains(&status)
    };
    let status = call
        .status_name
        .as_deref()
        .and_then(|name| name.strip_prefix("CUDA_ERROR_"));
    let is_about_limits = failure.launch.is_some() || failure.shared_limit.is_some();
    explanation
        .next
        .get_or_insert_with(|| match is_misuse(status) && !is_about_limits {
            true => Next::read("look for freed memory and stale handles", "check", &[]),
            false
                if failure.library.is_some()
                    || witness.process.meta.from_log
                    || witness.summary.options.backtrace.is_some() =>
            {
                Next::read("see the calls that led up to it", "show", &[])
            }
            false => Next::record("see who made the call", &["--backtrace", "failed"]),
        });
    explanation
}
