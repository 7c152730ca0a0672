//! Replays a whole run: once, then again to see what varies, and with checksums to find a launch.

use super::run_report::Findings;
use super::{Args, attempt, reduce};
use crate::Outcome;
use crate::run::{self, Recording};
use crate::terminal::Terminal;
use crate::traces::TraceArgs;
use analysis::diff;
use anyhow::{Context, Result, bail};
use rerun::{CallId, Ending, Options};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use trace_format::read::{Runs, Trace};
use trace_format::scratch;
use trace_options::name;

/// How often a run that differs is replayed in all, unless another number is given.
const TRIES: u32 = 4;

fn modules(given: &[PathBuf]) -> Result<BTreeMap<u32, PathBuf>> {
    let parse = |text: &PathBuf| {
        let bytes = text.as_os_str().as_bytes();
        let at = bytes.iter().position(|&byte| byte == b'=')?;
        let number = str::from_utf8(&bytes[..at]).ok()?.parse().ok()?;
        Some((number, std::ffi::OsStr::from_bytes(&bytes[at + 1..]).into()))
    };
    let form = "for a run, --module takes N=FILE, with the module's number from `cutape summary`";
    given.iter().map(|text| parse(text).context(form)).collect()
}

/// Keeps the process that a call's id names, or else the only one that launched anything.
fn choose(trace: &mut Trace, named: Option<&str>) -> Result<()> {
    let processes = &mut trace.processes;
    if let Some(name) = named {
        processes.retain(|process| process.name == name);
    } else if processes
        .iter()
        .any(|process| !process.catalog.kernels.is_empty())
    {
        processes.retain(|process| !process.catalog.kernels.is_empty());
    }
    match &processes[..] {
        [_] => Ok(()),
        [] => bail!("it has no process {}", named.unwrap_or_default()),
        several => {
            let names: Vec<_> = several
                .iter()
                .take(8)
                .map(|process| &*process.name)
                .collect();
            bail!(
                "it holds {} processes; give the folder of one, such as {}",
                several.len(),
                names.join(", ")
            )
        }
    }
}

/// The first launch that gets equal inputs and writes something else, by a replay with checksums.
fn first_output(trace: &Trace, options: &Options) -> Result<Option<diff::Difference>> {
    let (process, mut recording) = (&trace.processes[0], Recording::default());
    recording.set_some(name::checksums, process.meta.options.checksums.as_ref());
    recording.set(name::out, scratch::make(&process.folder)?);
    let (_, recorded) = attempt::recorded(process, options, recording, true)?;
    let new = Trace::open(&recorded.out, Runs::Id(&recorded.run_id))?;
    Ok(diff::first_output([process, &new.processes[0]]))
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let input = args.input.clone();
    replay(args, &input, terminal).with_context(|| format!("cannot replay {}", input.display()))
}

fn replay(args: Args, input: &Path, terminal: &mut Terminal) -> Result<Outcome> {
    let of_capsules = args.options();
    if of_capsules.shape != replay::Shape::default() || args.of.is_some() || args.repeat.is_some() {
        bail!("--grid, --block, --shared, --type and --repeat are for a capsule");
    }
    let last = args.until.as_ref().or(args.reduce.as_ref());
    let form = |text| {
        format!("{text} is no call's id: those are like python3.1.408, as in `cutape show --json`")
    };
    let last = last
        .map(|text| CallId::parse(text).with_context(|| form(text)))
        .transpose()?;
    let mut trace = TraceArgs {
        trace: input.to_owned(),
        all_runs: false,
    }
    .open(terminal)?;
    choose(&mut trace, last.and_then(|last| last.0))?;
    let (process, tries) = (&trace.processes[0], args.tries.unwrap_or(TRIES));
    let options = Options {
        driver: of_capsules.driver,
        modules: modules(&args.module)?,
        until: last.map(|last| last.1),
        keeps_going: args.keep_going,
        relocate: of_capsules.relocate,
        has_tool_attached: of_capsules.has_tool_attached
            || trace_options::environment::is_under_sanitizer(),
        time_limit: of_capsules.time_limit,
        ..Options::default()
    };
    let (mut findings, recording) = (Findings::default(), args.questions.0);
    let out = recording
        .settings()
        .out
        .and_then(|out| out.0.canonicalize().ok());
    if out.is_some_and(|out| {
        process
            .folder
            .join("..")
            .canonicalize()
            .is_ok_and(|own| own == out)
    }) {
        bail!("--out needs another folder: there, the new trace would hide this one");
    }
    if args.reduce.is_some() {
        findings = reduce::run(process, &options, tries, recording)?;
    } else if recording.variables().next().is_some() {
        let (report, recorded) = attempt::recorded(process, &options, recording, false)?;
        // A core dump ends the process at the fault, so only the new trace can tell of it.
        if let (Err(_), Ok(status)) = (&report, &recorded.status)
            && run::closing::has_core_dump(&recorded)
        {
            run::closing::report(&recorded, &[], *status, terminal);
            return Ok(Outcome::Findings);
        }
        terminal.note(format_args!(
            "the replay's trace is in {}",
            recorded.out.display()
        ));
        (findings.report, findings.out) = (report?, Some(recorded.out));
    } else if options.has_tool_attached {
        findings.report = attempt::here(&process.folder, &options)?;
    } else {
        findings.report = attempt::plain(process, &options, false)?;
    }
    if args.reduce.is_none() && !options.has_tool_attached {
        attempt::try_again(process, &options, tries, &mut findings.report)?;
        let may_differ = options.driver.is_some()
            || !options.modules.is_empty()
            || findings.report.copies_differing > 0;
        if may_differ
            && findings.report.ending == Ending::Completed
            && analysis::checksums::are_recorded(process)
        {
            findings.output = first_output(&trace, &options)?;
        }
    }
    findings.print(process, args.json, terminal)?;
    if let (Ending::Hung { .. }, true) = (findings.report.ending, options.has_tool_attached) {
        super::end_beside_a_hang(terminal);
    }
    Ok(
        match findings.verdict().is_finding() && findings.reduced_from.is_none() {
            true => Outcome::Findings,
            false => Outcome::Clean,
        },
    )
}
