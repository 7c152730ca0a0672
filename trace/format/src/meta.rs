//! `meta.json`: what the traced process was, and how it was recorded.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use trace_options::Stored as Options;

/// The contents of `meta.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The format version of the folder.
    pub format_version: u32,
    /// The version of cutape that wrote it.
    pub cutape_version: String,
    /// The same for all processes under one `cutape run`, and for a process and its forks.
    pub run_id: String,
    /// The program and its arguments.
    pub command_line: Vec<String>,
    /// The process id.
    pub pid: u32,
    /// The parent's process id.
    pub parent_pid: u32,
    /// This process, its parent and so on, which ties the processes of a run together.
    pub lineage: Vec<ProcessId>,
    /// The host's name.
    pub host: String,
    /// The rank that a launcher gave the process.
    pub rank: Option<u32>,
    /// The launcher's name for the job.
    pub job: Option<String>,
    /// When recording began, in nanoseconds since 1970.
    pub started_ns: u64,
    /// The real driver.
    pub driver: Driver,
    /// The devices, once `cuInit` has succeeded.
    pub devices: Vec<Device>,
    /// Those of a short list of CUDA and rank variables that were set.
    pub environment: BTreeMap<String, String>,
    /// The options that change what the trace holds.
    pub options: Options,
    /// The calls were read from a text log, so they have no times and no threads.
    pub from_log: bool,
    /// What is the program's own was taken out, for a bug report.
    pub redacted: bool,
}

/// Names a process on its host, even once its id is used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    /// The process id.
    pub pid: u32,
    /// When it started, in the kernel's ticks since boot.
    pub since: u64,
}

impl ProcessId {
    /// The process that is running under `pid` on this host now, and its parent's id.
    pub fn running(pid: u32) -> Option<(Self, u32)> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The command's name comes before, in brackets, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        let since = fields.get(19)?.parse().ok()?;
        (fields[0] != "Z").then_some((Self { pid, since }, fields[1].parse().ok()?))
    }
}

/// This host's name.
pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().to_owned()
}

/// The driver that calls were forwarded to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Driver {
    /// Its file.
    pub path: Option<String>,
    /// The CUDA version that it supports, such as 13000.
    pub version: Option<i32>,
    /// Why there was none.
    pub problem: Option<String>,
}

/// A GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Its name.
    pub name: String,
    /// Its true compute capability, such as `9.0`.
    pub compute_capability: String,
}

/// The smallest size that `keep` may have.
pub const MIN_KEEP: u64 = 256 << 10;

/// Reads the value of a variable that turns an option on or off.
pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither 1 nor 0")),
    }
}

/// Reads the size for `keep`.
pub fn parse_keep(text: &str) -> Result<u64, String> {
    match crate::size::parse(text).map_err(|why| why.to_string())? {
        bytes if bytes < MIN_KEEP => Err(format!("{text:?} is too small: give at least 256K")),
        bytes => Ok(bytes),
    }
}

/// Reads a compute capability such as `8.6`.
pub fn parse_compute_capability(text: &str) -> Result<(u16, u16), String> {
    let (major, minor) = text.trim().split_once('.').unwrap_or_default();
    let parts = major.parse().ok().zip(minor.parse().ok());
    parts.ok_or_else(|| format!("{text:?} is not a compute capability such as 8.6"))
}

/// Splits `KERNEL_REGEX[@N[-M]]` into the regex and the launches. `@N-` has no last launch.
pub fn parse_launch_choice(text: &str) -> Result<(&str, Option<RangeInclusive<u64>>), String> {
    let (kernels, launches) = match text.rsplit_once('@') {
        None if text.is_empty() => {
            return Err("give a regex; \".\" matches every kernel".to_owned());
        }
        None => return Ok((text, None)),
        Some(parts) => parts,
    };
    let (first, last) = launches.split_once('-').unwrap_or((launches, launches));
    let last = if last.is_empty() {
        Ok(u64::MAX)
    } else {
        last.parse()
    };
    match (first.parse(), last) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok((kernels, Some(first..=last))),
        _ => Err(format!(
            "@{launches} names no launch: they count from 1, as in @3, @3-5 or @3-"
        )),
    }
}
