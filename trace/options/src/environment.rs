//! What both `cutape` and the recorder learn from the environment, beside the options.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::{SystemTime, UNIX_EPOCH};

/// The variable by which `cutape run` gives all its processes one run id.
pub const RUN_ID_VARIABLE: &str = "CUTAPE_RUN_ID";

/// Names the library that NVTX loads as its tool. If it is set, another tool has claimed NVTX.
pub const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";
/// Leads NVTX to a recorder that is loaded already.
pub const NVTX_ENTRY: &std::ffi::CStr = c"NVTX_INJECTION64_PATH=libcuda.so.1";

/// Set by the Python package, whose user may ask for capsules at any time.
pub const REQUESTS_VARIABLE: &str = "CUTAPE_EXPECT_REQUESTS";

/// Set by `cutape replay` when it records a replay.
pub const REPLAY_VARIABLE: &str = "CUTAPE_IS_REPLAY";

/// The name of the file in memory where `cutape run` keeps its variables, each as `NAME=VALUE` and a NUL.
pub const VARIABLES_FILE: &std::ffi::CStr = c"cutape-variables";

/// Looks up this process's variables, of which an empty one counts as not set.
///
/// If none says where to record, a parent may have emptied the environment. Then those of a
/// `cutape run` among the ancestors fill in.
pub fn variables() -> impl Fn(&str) -> Option<OsString> {
    let own = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let is_lost = own(RUN_ID_VARIABLE).is_none() && !names_folder(&own);
    let of_run = is_lost.then(variables_of_run).flatten().unwrap_or_default();
    move |name| own(name).or_else(|| of_run.get(name).cloned())
}

/// Whether one of the variables says where the trace goes.
fn names_folder(look_up: &dyn Fn(&str) -> Option<OsString>) -> bool {
    // Any text type can stand in for the rules.
    let mut rows = crate::table::Settings::<regex::Regex>::ROWS.iter();
    rows.any(|row| {
        row.name == crate::table::name::out && row.variables().any(|it| look_up(&it).is_some())
    })
}

fn variables_of_run() -> Option<BTreeMap<String, OsString>> {
    /// `cutape run` has few descriptors, and a server may have millions.
    const MOST_DESCRIPTORS: usize = 256;
    let parent = |pid: &u32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let line = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        line.trim().parse().ok()
    };
    let target = format!("/memfd:{} (deleted)", VARIABLES_FILE.to_string_lossy());
    let file = std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flat_map(|descriptors| descriptors.take(MOST_DESCRIPTORS).flatten())
        .map(|descriptor| descriptor.path())
        .find(|path| {
            path.read_link()
                .is_ok_and(|found| found.as_os_str() == &*target)
        })?;
    let split = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        let name = String::from_utf8_lossy(name).into_owned();
        Some((name, OsStr::from_bytes(&value[1..]).to_owned()))
    };
    let entries = fs::read(file).ok()?;
    Some(entries.split(|&byte| byte == 0).filter_map(split).collect())
}

/// An id that no other run has.
pub fn fresh_run_id() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let ns = now.unwrap_or_default().as_nanos();
    format!("{ns:x}-{:x}", std::process::id())
}

/// The id that this process inherited, or else a fresh one.
pub fn run_id() -> String {
    let inherited = variables()(RUN_ID_VARIABLE);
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
