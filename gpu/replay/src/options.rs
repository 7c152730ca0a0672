//! How to replay, and the signs of an attached tool that decide the defaults.

use crate::compare::Tolerance;
use crate::shape::Shape;
use std::path::PathBuf;
use std::time::Duration;

/// How long one launch may take, unless another limit is given.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How often a launch that differs is run in all, unless another number is given.
pub const TRIES: u32 = 10;

/// How to replay.
#[derive(Clone, Debug)]
pub struct Options {
    /// The driver, if not the system's.
    pub driver: Option<PathBuf>,
    /// PTX, a cubin or a fatbin to run in place of the recorded module.
    pub module: Option<PathBuf>,
    /// How the launch departs from the recorded one.
    pub shape: Shape,
    /// Give each buffer an allocation of its own size, anywhere, and relocate known pointers.
    pub relocate: bool,
    /// A debugger or profiler is attached. Neither survives a fresh process once the driver is loaded.
    pub has_tool_attached: bool,
    /// How to read and judge bytes that differ.
    pub tolerance: Option<Tolerance>,
    /// How often a launch that differs is run in all, to see whether its results vary.
    pub tries: u32,
    /// How many more launches to time.
    pub repeat: u32,
    /// For each launch.
    pub time_limit: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            driver: None,
            module: None,
            shape: Shape::default(),
            relocate: false,
            has_tool_attached: false,
            tolerance: None,
            tries: TRIES,
            repeat: 0,
            time_limit: Some(TIME_LIMIT),
        }
    }
}

fn has_variable_starting_with(prefixes: &[&str]) -> bool {
    std::env::vars_os().any(|(name, _)| {
        (prefixes.iter()).any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    })
}

fn is_under_debugger() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let tracer = status
        .lines()
        .find_map(|line| line.strip_prefix("TracerPid:"));
    tracer.is_some_and(|pid| pid.trim() != "0")
}

impl Options {
    /// The defaults that suit any debugger, profiler or sanitizer that is attached to this process.
    pub fn for_attached_tools() -> Self {
        // `ncu` and the sanitizer pass their settings to the program in such variables.
        let tools = [
            "NVIDIA_PROCESS_INJECTION_",
            "NV_COMPUTE_PROFILER_",
            "NV_NSIGHT_",
        ];
        let is_debugged = is_under_debugger();
        Self {
            // The sanitizer finds an overrun only if it knows where each buffer ends.
            relocate: trace_options::environment::is_under_sanitizer(),
            has_tool_attached: is_debugged || has_variable_starting_with(&tools),
            // A kernel that waits at a breakpoint has not hung.
            time_limit: (!is_debugged).then_some(TIME_LIMIT),
            ..Self::default()
        }
    }
}
