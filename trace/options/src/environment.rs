//! What both `cutape` and the recorder learn from the environment, beside the options.

use std::time::{SystemTime, UNIX_EPOCH};

/// The variable by which `cutape run` gives all its processes one run id.
pub const RUN_ID_VARIABLE: &str = "CUTAPE_RUN_ID";

/// An id that no other run has.
pub fn fresh_run_id() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let ns = now.unwrap_or_default().as_nanos();
    format!("{ns:x}-{:x}", std::process::id())
}

/// The id that this process inherited, or else a fresh one.
pub fn run_id() -> String {
    let inherited = std::env::var_os(RUN_ID_VARIABLE).filter(|id| !id.is_empty());
    inherited.map_or_else(fresh_run_id, |id| id.to_string_lossy().into_owned())
}

/// Whether NVIDIA's `compute-sanitizer` started this process.
pub fn is_under_sanitizer() -> bool {
    std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_"))
}

/// Whether a tool reports every failed driver call, so that the recorder's own calls must not fail.
pub fn errors_are_watched() -> bool {
    std::env::var_os("CUDA_LOG_FILE").is_some() || is_under_sanitizer()
}
