//! `meta.json`: what the traced process was, and how it was recorded.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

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
