//! `cutape replay`: runs a captured launch again, and reports how it compares.

pub mod contents;
mod words;

use crate::Outcome;
use crate::table::Table;
use crate::terminal::Terminal;
use anyhow::{Context, Result};
use cuda_api::text::{counted, escape};
use replay::{BufferReport, Ending, Options, Report, Tolerance, Verdict};
use serde_json::{Value, json};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use trace_format::buffers::numbers::Type;
use trace_format::capsule::Capsule;

/// Run a captured launch again on the first GPU, and compare its results with the recorded ones
///
/// This runs the code in the capsule. `cutape run --capture KERNEL` writes capsules, and
/// `cutape capsule` looks into one without running it.
#[derive(clap::Args)]
pub struct Args {
    /// The capsule
    #[arg(value_hint = clap::ValueHint::FilePath)]
    capsule: PathBuf,

    /// Replay on this driver [default: ZLUDA_CUDA_LIB, else the system's]
    #[arg(long, value_name = "LIB", value_hint = clap::ValueHint::FilePath)]
    driver: Option<PathBuf>,

    /// Run the kernel of the same name from this PTX, cubin or fatbin
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    module: Option<PathBuf>,

    /// Read what differs as numbers, and report the largest error: u8, i8, u16, i16, u32, i32, u64,
    /// i64, f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE")]
    of: Option<Type>,

    /// Accept an error up to ATOL + RTOL * |recorded|
    #[arg(long, default_value = "0", value_parser = not_negative, requires = "of")]
    rtol: f64,

    /// See --rtol
    #[arg(long, default_value = "0", value_parser = not_negative, requires = "of")]
    atol: f64,

    /// Time this many more launches, each on restored inputs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,

    /// Run a launch that differs up to this often, to see whether it is non-deterministic
    #[arg(long, value_name = "N", default_value_t = replay::TRIES, value_parser = clap::value_parser!(u32).range(1..))]
    tries: u32,

    /// End a launch that takes longer; 0 never does [default: 60, and 0 under a debugger]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, alias = "timeout")]
    time_limit: Option<Duration>,

    /// Where buffers go
    #[arg(long, value_name = "WHERE", default_value = "auto")]
    addresses: Addresses,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Addresses {
    /// As `fresh` under compute-sanitizer, and as `recorded` otherwise
    Auto,
    /// Where they were, if the driver allows
    Recorded,
    /// Each in an allocation of its own size, with known pointers relocated
    Fresh,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("it must be a number, 0 or more")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(not_negative(text)?).map_err(|_| "it is too long")
}

/// The sanitizer finds an overrun only if it knows where each buffer ends.
fn is_under_sanitizer() -> bool {
    std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_"))
}

/// `ncu` and the sanitizer pass their settings to the program in such variables.
fn is_under_nvidia_tool() -> bool {
    let prefixes = [
        "NVIDIA_PROCESS_INJECTION_",
        "NV_COMPUTE_PROFILER_",
        "NV_NSIGHT_",
    ];
    std::env::vars_os().any(|(name, _)| {
        prefixes
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
    })
}

/// A kernel that waits at a breakpoint has not hung.
fn is_under_debugger() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let tracer = status
        .lines()
        .find_map(|line| line.strip_prefix("TracerPid:"));
    tracer.is_some_and(|pid| pid.trim() != "0")
}

impl Args {
    fn options(&self) -> Options {
        let named = |name| std::env::var_os(name).filter(|path| !path.is_empty());
        let inherited = || named("CUTAPE_DRIVER").or_else(|| named("ZLUDA_CUDA_LIB"));
        let usual_limit = || (!is_under_debugger()).then_some(replay::TIME_LIMIT);
        Options {
            driver: self
                .driver
                .clone()
                .or_else(|| inherited().map(PathBuf::from)),
            module: self.module.clone(),
            relocate: match self.addresses {
                Addresses::Auto => is_under_sanitizer(),
                Addresses::Recorded => false,
                Addresses::Fresh => true,
            },
            is_watched: is_under_debugger() || is_under_nvidia_tool(),
            tolerance: self.of.map(|of| Tolerance {
                of,
                relative: self.rtol,
                absolute: self.atol,
            }),
            tries: self.tries,
            repeat: self.repeat.unwrap_or(0),
            time_limit: self
                .time_limit
                .or_else(usual_limit)
                .filter(|limit| !limit.is_zero()),
        }
    }
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let capsule = Arc::new(Capsule::open(&args.capsule)?);
    let report = replay::replay(&capsule, &args.options())
        .with_context(|| format!("cannot replay {}", args.capsule.display()))?;
    let printed = match args.json {
        true => writeln!(terminal, "{}", as_json(&capsule, &report)),
        false => print(&capsule, &report, terminal),
    };
    if let Ending::Hung(_) = report.ending {
        _ = terminal.flush();
        // SAFETY: it only ends the process. The driver's exit handlers could wait for the kernel.
        unsafe { libc::_exit(1) }
    }
    printed?;
    Ok(match report.verdict().is_finding() {
        true => Outcome::Findings,
        false => Outcome::Clean,
    })
}

/// The shortest, the median and the longest.
fn spread(times: &[Duration]) -> Option<[Duration; 3]> {
    Some([*times.first()?, times[times.len() / 2], *times.last()?])
}

fn remarks(capsule: &Capsule, report: &Report) -> Vec<String> {
    let (then, now) = (&capsule.launch().device, &report.device);
    let elsewhere = (then != now).then(|| format!("it was recorded on {}", words::device(then)));
    let captured = capsule.launch().remarks.iter();
    let captured = captured.map(|remark| format!("at capture: {remark}"));
    captured
        .chain(elsewhere)
        .chain(report.remarks.iter().cloned())
        .collect()
}

fn print(capsule: &Capsule, report: &Report, terminal: &mut Terminal) -> std::io::Result<()> {
    words::print_title(capsule, terminal)?;
    writeln!(
        terminal,
        "replayed on {}",
        escape(&words::device(&report.device))
    )?;
    let row = |found: &BufferReport| {
        let [number, label, address, size] = words::buffer_cells(capsule, found.index);
        let written = if found.changed { "yes" } else { "no" };
        [
            number,
            label,
            address,
            size,
            written.into(),
            found.to_string(),
        ]
    };
    let table = Table {
        headings: [">number", "buffer", "address", ">size", "changed", "result"],
        rows: report.buffers.iter().map(row).collect(),
    };
    table.print(usize::MAX, terminal)?;
    writeln!(terminal)?;
    words::print_remarks(&remarks(capsule, report), terminal)?;
    if let Some([least, median, most]) = spread(&report.times) {
        let count = counted(report.times.len() as u64, "timed run");
        writeln!(
            terminal,
            "{count}: median {median:.1?}, from {least:.1?} to {most:.1?}"
        )?;
    }
    let style = match report.verdict() {
        Verdict::Identical | Verdict::WithinTolerance => terminal.styles.good,
        verdict if verdict.is_finding() => terminal.styles.bad,
        _ => terminal.styles.warning,
    };
    writeln!(terminal, "{style}{}{style:#}", words::conclusion(report))
}

fn as_json(capsule: &Capsule, report: &Report) -> Value {
    // JSON has no infinity.
    let error = |error: f64| {
        if error.is_finite() {
            json!(error)
        } else {
            json!("inf")
        }
    };
    let buffer = |found: &BufferReport| {
        let errors = found.difference.and_then(|difference| difference.errors);
        let mut line = words::buffer_json(capsule, found.index);
        line["changed"] = json!(found.changed);
        line["result"] = json!(found.verdict.name());
        line["varies"] = json!(found.varies);
        line["first_offset"] = json!(found.difference.map(|d| d.first_offset));
        line["differing_bytes"] = json!(found.difference.map_or(0, |d| d.bytes));
        line["largest_error"] = json!(errors.map(|errors| error(errors.absolute)));
        line["largest_relative_error"] = json!(errors.map(|errors| error(errors.relative)));
        line["outside_tolerance"] = json!(errors.map(|errors| errors.outside));
        line
    };
    let timing = spread(&report.times).map(|spread| {
        let [least, median, most] = spread.map(|time| time.as_nanos() as u64);
        json!({"runs": report.times.len(), "min_ns": least, "median_ns": median, "max_ns": most})
    });
    json!({
        "kernel": capsule.launch().kernel,
        "launch": capsule.launch().number,
        "device": report.device.name,
        "result": report.verdict().name(),
        "message": words::conclusion(report),
        "status": match report.ending {
            Ending::Completed => Some(replay::status_name(0)),
            Ending::Failed(status) => Some(replay::status_name(status)),
            Ending::Hung(_) => None,
        },
        "recorded_status": words::status(capsule),
        "tries": report.tries,
        "relocated": report.relocated,
        "buffers": report.buffers.iter().map(buffer).collect::<Vec<_>>(),
        "timing": timing,
        "remarks": remarks(capsule, report),
    })
}
