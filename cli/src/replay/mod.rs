//! `cutape replay`: runs a captured launch or a whole recorded run again.

pub mod attempt;
pub mod contents;
mod launch;
mod reduce;
mod run;
mod run_report;
mod words;

use crate::Outcome;
use crate::run::Questions;
use crate::terminal::Terminal;
use anyhow::{Context, Result, bail};
use replay::{Options, Shape, Tolerance};
use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;
use trace_format::buffers::numbers::Type;
use trace_format::capsule::Capsule;
use trace_format::size;

const OF_CAPSULES: &str = "For a capsule";
const OF_RUNS: &str = "For a run";

/// Run a captured launch or a whole run again without its program, and compare the results with the recorded ones
///
/// This runs the recorded code. `cutape run --capture KERNEL` writes capsules, and `cutape capsule`
/// looks into one without running it. `cutape run --replayable` records a whole run.
#[derive(clap::Args)]
pub struct Args {
    /// A capsule; or a trace or bundle that was recorded with --replayable
    #[arg(value_name = "CAPSULE|TRACE", value_hint = clap::ValueHint::AnyPath)]
    input: PathBuf,

    /// Replay on this driver [default: ZLUDA_CUDA_LIB, else the system's]
    #[arg(long, value_name = "LIB", value_hint = clap::ValueHint::FilePath)]
    driver: Option<PathBuf>,

    /// Run the kernel of the same name from this PTX, cubin or fatbin; for a run, load it as module N
    #[arg(long, value_name = "[N=]FILE", value_hint = clap::ValueHint::FilePath)]
    module: Vec<PathBuf>,

    /// Launch this many blocks, such as 128 or 16x8 [default: as recorded]
    #[arg(long, value_name = "X[xY[xZ]]", value_parser = dimensions, help_heading = OF_CAPSULES)]
    grid: Option<[u32; 3]>,

    /// Give each block this many threads, such as 256 or 32x8 [default: as recorded]
    #[arg(long, value_name = "X[xY[xZ]]", value_parser = dimensions, help_heading = OF_CAPSULES)]
    block: Option<[u32; 3]>,

    /// Give each block this much dynamic shared memory, such as 4096 or 64K [default: as recorded]
    #[arg(long, value_name = "SIZE", value_parser = shared_bytes, help_heading = OF_CAPSULES)]
    shared: Option<u32>,

    /// Read what differs as numbers, and report the largest error: u8, i8, u16, i16, u32, i32, u64,
    /// i64, f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE", help_heading = OF_CAPSULES)]
    of: Option<Type>,

    /// Accept an error up to ATOL + RTOL * |recorded|
    #[arg(long, default_value = "0", value_parser = not_negative, requires = "of", help_heading = OF_CAPSULES)]
    rtol: f64,

    /// See --rtol
    #[arg(long, default_value = "0", value_parser = not_negative, requires = "of", help_heading = OF_CAPSULES)]
    atol: f64,

    /// Time this many more launches, each on restored inputs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = OF_CAPSULES)]
    repeat: Option<u32>,

    /// Replay what differs up to this often, to see whether it is non-deterministic [default: 10, and 4 for a run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tries: Option<u32>,

    /// End a launch that takes longer; 0 never does [default: 60, and 0 under a debugger]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, alias = "timeout")]
    time_limit: Option<Duration>,

    /// Where buffers go
    #[arg(long, value_name = "WHERE", default_value = "auto")]
    addresses: Addresses,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Stop after this call, whose id is as in `show --json`
    #[arg(long, value_name = "CALL", help_heading = OF_RUNS)]
    until: Option<String>,

    /// Write a smaller trace to --out, with only the work that this call depends on
    #[arg(long, value_name = "CALL", help_heading = OF_RUNS, requires = "out", conflicts_with = "until")]
    reduce: Option<String>,

    /// Go on past calls that the driver refuses or that cannot be replayed, and list them all
    #[arg(long, help_heading = OF_RUNS)]
    keep_going: bool,

    #[command(flatten)]
    questions: Questions,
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
            module: self.module.last().cloned(),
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
            tries: self.tries.unwrap_or(replay::TRIES),
            repeat: self.repeat.unwrap_or(0),
            time_limit: self
                .time_limit
                .or(usual.time_limit)
                .filter(|limit| !limit.is_zero()),
        }
    }
}

/// Ends the process without the driver's exit handlers, which could wait for the kernel.
fn end_beside_a_hang(terminal: &mut Terminal) -> ! {
    _ = terminal.flush();
    crate::packed::remove_all();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(1) }
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let path = &args.input;
    let capsule = match Capsule::open(path) {
        Ok(capsule) => capsule,
        Err(error) => {
            let is_packed = path.is_file() && exchange::archive::is_packed(path);
            return match is_packed || path.is_dir() {
                true => run::run(args, terminal),
                false => Err(error.into()),
            };
        }
    };
    let has_question = args.questions.0.variables().next().is_some();
    if args.until.is_some() || args.reduce.is_some() || args.keep_going || has_question {
        bail!(
            "{} is a capsule, and these flags are for a whole run: see --help",
            path.display()
        );
    } else if args.module.len() > 1 {
        bail!("a capsule has one module, so --module may be given once");
    }
    launch::run((path, capsule), &args.options(), args.json, terminal)
}
