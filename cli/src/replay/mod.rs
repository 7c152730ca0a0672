//! `cutape replay`: runs a captured launch again, and reports how it compares.

pub mod contents;
mod words;

use crate::Outcome;
use crate::table::Table;
use crate::terminal::Terminal;
use anyhow::{Context, Result};
use cuda_api::text::{counted, escape};
use replay::contents::describe_device;
use replay::{BufferReport, Ending, Options, Report, Shape, Tolerance, Verdict};
use serde_json::json;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use trace_format::buffers::numbers::Type;
use trace_format::capsule::Capsule;
use trace_format::{duration, size};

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

    /// Launch this many blocks, such as 128 or 16x8 [default: as recorded]
    #[arg(long, value_name = "X[xY[xZ]]", value_parser = dimensions)]
    grid: Option<[u32; 3]>,

    /// Give each block this many threads, such as 256 or 32x8 [default: as recorded]
    #[arg(long, value_name = "X[xY[xZ]]", value_parser = dimensions)]
    block: Option<[u32; 3]>,

    /// Give each block this much dynamic shared memory, such as 4096 or 64K [default: as recorded]
    #[arg(long, value_name = "SIZE", value_parser = shared_bytes)]
    shared: Option<u32>,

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

/// Takes commas too, as in CUDA's `dim3`.
fn dimensions(text: &str) -> Result<[u32; 3], &'static str> {
    const FORM: &str = "it must be one to three whole numbers above 0, such as 256 or 32x8";
    let mut all = [1; 3];
    for (axis, part) in text.split(['x', ',']).enumerate() {
        let size = part.trim().parse::<NonZeroU32>().map_err(|_| FORM)?;
        *all.get_mut(axis).ok_or(FORM)? = size.get();
    }
    Ok(all)
}

fn shared_bytes(text: &str) -> Result<u32> {
    let bytes = size::parse(text)?;
    // The driver takes the kernel's limit as an `int`.
    Ok(i32::try_from(bytes).context("it is too large")? as u32)
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(not_negative(text)?).map_err(|_| "it is too long")
}

impl Args {
    fn options(&self) -> Options {
        let usual = Options::for_attached_tools();
        Options {
            driver: crate::run::named_driver(self.driver.as_ref()),
            module: self.module.clone(),
            shape: Shape {
                grid: self.grid,
                block: self.block,
                shared_bytes: self.shared,
            },
            relocate: match self.addresses {
                Addresses::Auto => usual.relocate,
                Addresses::Recorded => false,
                Addresses::Fresh => true,
            },
            has_tool_attached: usual.has_tool_attached,
            tolerance: self.of.map(|of| Tolerance {
                of,
                relative: self.rtol,
                absolute: self.atol,
            }),
            tries: self.tries,
            repeat: self.repeat.unwrap_or(0),
            time_limit: self
                .time_limit
                .or(usual.time_limit)
                .filter(|limit| !limit.is_zero()),
        }
    }
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let capsule = Arc::new(Capsule::open(&args.capsule)?);
    let report = replay::replay(&capsule, &args.options())
        .with_context(|| format!("cannot replay {}", args.capsule.display()))?;
    let printed = match args.json {
        true => writeln!(
            terminal,
            "{}",
            json!(replay::json::report(&capsule, &report))
        ),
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

fn print(capsule: &Capsule, report: &Report, terminal: &mut Terminal) -> std::io::Result<()> {
    words::print_title(capsule, terminal)?;
    writeln!(
        terminal,
        "replayed on {}",
        escape(&describe_device(&report.device))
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
    words::print_remarks(&report.all_remarks(capsule.launch()), terminal)?;
    if let Some(spread) = report.spread() {
        let [least, median, most] = spread.map(duration::format);
        let count = counted(report.times.len() as u64, "timed run");
        writeln!(terminal, "{count}: median {median}, from {least} to {most}")?;
    }
    let style = match report.verdict() {
        Verdict::Identical | Verdict::WithinTolerance => terminal.styles.good,
        verdict if verdict.is_finding() => terminal.styles.bad,
        _ => terminal.styles.warning,
    };
    writeln!(terminal, "{style}{}{style:#}", report.conclusion())
}
