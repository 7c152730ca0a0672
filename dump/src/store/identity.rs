//! Finds out what `meta.json` says about this process.

use crate::os;
use crate::store::settings::Settings;
use trace_format::meta::{self, Meta, ProcessId};

/// The first of these that is set gives the rank. Inner launchers come before outer ones.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

/// Those that are set are the same in all ranks of a job.
const JOB_VARIABLES: [&str; 6] = [
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
    "PMI_KVSNAME",
    "TORCHELASTIC_RUN_ID",
    "MASTER_PORT",
];

/// No variable beyond these three lists is stored: others may hold secrets.
const OTHER_VARIABLES: [&str; 9] = [
    "LOCAL_RANK",
    "WORLD_SIZE",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_CACHE_DISABLE",
];

const MAX_ANCESTORS: usize = 32;

/// On how many hosts the job runs, as its launcher says.
pub fn hosts() -> u64 {
    let number = |name| {
        std::env::var(name)
            .ok()?
            .parse()
            .ok()
            .filter(|&count: &u64| count > 0)
    };
    let ranks = |all, local| Some(number(all)?.div_ceil(number(local)?));
    ranks("WORLD_SIZE", "LOCAL_WORLD_SIZE")
        .or_else(|| ranks("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"))
        .or_else(|| ranks("PMI_SIZE", "MPI_LOCALNRANKS"))
        .or_else(|| number("SLURM_STEP_NUM_NODES"))
        .unwrap_or(1)
}

pub fn describe_process(settings: &Settings, driver: meta::Driver, started_ns: u64) -> Meta {
    let variable = |name: &&str| std::env::var(name).ok();
    let ancestors = std::iter::successors(ProcessId::running(std::process::id()), |(_, parent)| {
        ProcessId::running(*parent)
    });
    let job: Vec<_> = JOB_VARIABLES.iter().filter_map(variable).collect();
    let stored = [&RANK_VARIABLES[..], &JOB_VARIABLES, &OTHER_VARIABLES].concat();
    let mut ranks = RANK_VARIABLES.iter().filter_map(variable);

    Meta {
        format_version: trace_format::VERSION,
        cutape_version: env!("CARGO_PKG_VERSION").to_owned(),
        run_id: settings.run_id.clone(),
        command_line: os::process::command_line(),
        pid: std::process::id(),
        parent_pid: std::os::unix::process::parent_id(),
        lineage: ancestors.take(MAX_ANCESTORS).map(|(id, _)| id).collect(),
        host: meta::host_name(),
        rank: ranks.find_map(|rank| rank.parse().ok()),
        job: (!job.is_empty()).then(|| job.join(" ")),
        started_ns,
        from_log: false,
        redacted: false,
        driver,
        devices: Vec::new(),
        environment: (stored.iter())
            .filter_map(|name| Some(((*name).to_owned(), variable(name)?)))
            .collect(),
        options: settings.options.stored(),
    }
}
