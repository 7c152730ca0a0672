//! Runs C programs under the built `cutape`, over the simulated driver, and reads their traces.
//!
//! The programs are in `programs/`, and drivers that misbehave on purpose in `drivers/`.
//! Set `CUTAPE_BIN` to test an installed `cutape` in place of this checkout's.

#[macro_use]
mod harness;

mod allocations;
mod arguments;
mod attachments;
mod backtrace;
mod bundles;
mod calls;
mod capture;
mod check;
mod checkpoints;
mod checksums;
mod commands;
mod core_dumps;
#[cfg(target_arch = "x86_64")]
mod counter_jumps;
mod damaged_traces;
mod diff;
mod diff_evidence;
mod disk_bound;
mod driver_rules;
mod drivers;
mod drop_in;
mod endings;
mod every_function;
mod extract;
mod fences;
mod gpu_time;
mod graphs;
mod hangs;
mod hardship;
mod incomplete_traces;
mod inject;
mod kernel_arguments;
mod kernel_names;
mod kills;
mod lean;
mod libraries;
mod live_log;
mod loading;
mod long_jobs;
mod lookups;
mod marks;
mod modules;
mod nvtx;
#[cfg(target_arch = "x86_64")]
mod offload;
mod polling;
mod privileges;
mod processes;
mod processors;
mod ptx_in_traces;
mod python_stacks;
mod ranks;
mod repeats;
mod replay;
mod report;
mod report_page;
mod run;
mod sharing;
mod shortcuts;
mod side_by_side;
mod signals;
mod simulated_driver;
mod snapshots;
mod stored_formats;
mod survive;
mod tensors;
mod text_logs;
mod timeline;
mod tutorial;
mod untrusted_names;
mod waits;
mod whole_runs;
mod why;
mod windows;
mod zeroed_tails;
