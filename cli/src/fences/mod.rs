//! `cutape fences`: says which of a kernel's fences are stronger than its launches need.

mod capture;
mod text;

use crate::terminal::Terminal;
use crate::{Outcome, output_file};
use anyhow::{Result, ensure};
use cuda_api::text::counted;
use fences::worker::{self, Worker};
use fences::{Analysis, Request, capsules};
use serde_json::json;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

/// Find the fences in a kernel that are stronger than they need to be
///
/// This replays captured launches on the first GPU, with their PTX instrumented, so it runs the code
/// in the capsules. Advice holds for the inputs seen. Exits with 1 if there is advice, and else with
/// 2 if a launch could not be analysed.
#[derive(clap::Args)]
#[command(
    override_usage = "cutape fences [OPTIONS] <CAPSULE>...\n       cutape fences [OPTIONS] -- <PROGRAM>..."
)]
pub struct Args {
    /// Capsules, or folders that hold some. Those of one kernel combine
    #[arg(value_name = "CAPSULE", required_unless_present_any = ["program", "job"], value_hint = clap::ValueHint::AnyPath)]
    capsules: Vec<PathBuf>,

    /// Run this program and capture its launches first
    #[arg(last = true, value_name = "PROGRAM", conflicts_with = "capsules", value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,

    /// The program's launches to analyse [default: the first of every kernel]
    #[arg(long, value_name = "KERNEL_REGEX[@N[-M]]", value_parser = crate::run::choice, conflicts_with = "capsules")]
    kernel: Option<String>,

    /// Keep the program's trace and capsules here [default: they are removed]
    #[arg(long, value_name = "DIR", conflicts_with = "capsules", value_hint = clap::ValueHint::DirPath)]
    out: Option<PathBuf>,

    /// Apply the advice to the PTX, replay both versions, and compare their results and times
    #[arg(long)]
    verify: bool,

    /// How often --verify runs each version
    #[arg(long, value_name = "N", default_value_t = 50, requires = "verify", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: u32,

    /// Write each kernel's module, with the advice applied, to DIR/KERNEL.ptx
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    save_ptx: Option<PathBuf>,

    /// Let --verify and --save-ptx apply variant 1 too, which the PTX memory model does not guarantee
    #[arg(long)]
    apply_variant_1: bool,

    /// End a launch that takes longer; 0 never does
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = crate::replay::seconds, alias = "time-limit")]
    timeout: Duration,

    /// Use this driver [default: ZLUDA_CUDA_LIB, else the system's]
    #[arg(long, value_name = "LIB", value_hint = clap::ValueHint::FilePath)]
    driver: Option<PathBuf>,

    /// Print one JSON object for each kernel
    #[arg(long)]
    json: bool,

    /// Do the GPU's part of the work, as the child of another `cutape fences`
    #[arg(long, hide = true)]
    job: Option<PathBuf>,
}

impl Args {
    fn time_limit(&self) -> Option<Duration> {
        Some(self.timeout).filter(|limit| !limit.is_zero())
    }

    fn driver(&self) -> Option<PathBuf> {
        crate::run::named_driver(self.driver.as_ref())
    }
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    if let Some(job) = &args.job {
        match worker::serve(job)? {}
    }
    ensure!(
        !args.apply_variant_1 || args.verify || args.save_ptx.is_some(),
        "--apply-variant-1 does nothing without --verify or --save-ptx"
    );
    // The first temporary folder starts the thread that removes them after a signal.
    let scratch = fences::watchdog::without_signals(|| {
        crate::packed::scratch("the temporary folder".as_ref())
    })?;
    let paths = match args.program.is_empty() {
        true => capsules::named(&args.capsules)?,
        false => {
            let capture = capture::Capture {
                command: &args.program,
                kernel: args.kernel.as_ref(),
                out: args.out.clone().unwrap_or_else(|| scratch.join("trace")),
                driver: args.driver(),
                time_limit: args.time_limit(),
                keeps_stdout_clean: args.json,
            };
            capture::capsules(capture, terminal)?
        }
    };
    let groups = capsules::group(paths, |symbols| match args.json {
        true => symbols.iter().copied().map(cuda_api::demangle).collect(),
        false => terminal.names_of(symbols.iter().copied()),
    })?;
    let worker = Worker {
        arguments: &["fences", "--job"],
        scratch: &scratch,
        driver: args.driver(),
        time_limit: args.time_limit(),
    };
    let request = Request {
        verify_runs: args.verify.then_some(args.runs),
        apply_variant_1: args.apply_variant_1,
    };
    // Nobody asked for these kernels by name, and most programs run some from libraries.
    let is_survey = !args.program.is_empty() && args.kernel.is_none();
    let (mut has_advice, mut has_failed) = (false, false);
    let (mut without_fences, mut without_ptx) = (0, 0);
    let mut analyses = Vec::new();
    for group in &groups {
        let (mut bar, screen) = (None, &*terminal);
        let progress = move |done, steps| {
            let bar = bar.get_or_insert_with(|| screen.progress("replaying", steps as u64));
            bar.set_position(done as u64);
            bar.tick();
        };
        let analysis = match Analysis::new(group, request, &worker, progress) {
            Ok(analysis) => analysis,
            Err(error) => {
                let lacks_ptx = matches!(error, fences::Error::NoPtx { .. });
                let message = format!(
                    "cannot analyse {}: {:#}",
                    group.title(),
                    anyhow::Error::from(error)
                );
                if lacks_ptx && is_survey {
                    without_ptx += 1;
                    terminal.warning(message);
                } else {
                    has_failed = true;
                    terminal.error(message);
                }
                continue;
            }
        };
        if analysis.fences.is_empty() && is_survey {
            without_fences += 1;
            continue;
        }
        has_advice |= analysis.advice() > 0;
        has_failed |= analysis.has_failures();
        analyses.push(analysis);
    }
    fences::compare_kernels(&mut analyses);
    let mut saved = Vec::new();
    for analysis in &analyses {
        let mut path = None;
        if let (Some(folder), Some(ptx)) = (&args.save_ptx, &analysis.advised) {
            let path = path.insert(analysis.group.ptx_path(folder, &saved));
            output_file::write(path, |file| file.write_all(ptx.as_bytes()))?;
            saved.push(path.clone());
        }
        let path = path.as_deref();
        match args.json {
            true => writeln!(terminal, "{}", json!(fences::json::kernel(analysis, path)))?,
            false => text::print(analysis, path, terminal)?,
        }
    }
    if args.verify && analyses.iter().all(|analysis| analysis.applied == 0) {
        terminal.note("no advice was applied, so there was nothing to verify");
    }
    if without_fences > 0 {
        let kernels = counted(without_fences, "kernel");
        terminal.note(format_args!(
            "no fence at device or system scope in {kernels}"
        ));
    }
    Ok(
        match (has_advice, has_failed || without_ptx == groups.len()) {
            (true, _) => Outcome::Findings,
            (false, true) => Outcome::FAILED,
            (false, false) => Outcome::Clean,
        },
    )
}
