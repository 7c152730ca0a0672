//! Opens the trace that a command was given, and says what a reader of it must know.

use crate::packed;
use crate::terminal::Terminal;
use analysis::labels;
use analysis::summary::{self, Summary};
use anyhow::Result;
use cuda_api::text::counted;
use std::path::{Path, PathBuf};
use trace_format::read::{Process, Runs, Trace};

/// The arguments of every command that reads a trace.
#[derive(clap::Args)]
pub struct TraceArgs {
    /// A process's folder, or the folder above; or a bundle, or a log.txt
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    pub trace: PathBuf,

    /// Read every run in the folder, not only the newest
    #[arg(long)]
    pub all_runs: bool,
}

impl TraceArgs {
    pub fn open_quietly(&self) -> Result<Trace> {
        self.open_folder(&self.trace)
    }

    fn open_folder(&self, folder: &Path) -> Result<Trace> {
        Ok(Trace::open(
            folder,
            if self.all_runs {
                Runs::All
            } else {
                Runs::Newest
            },
        )?)
    }

    pub fn open(&self, terminal: &mut Terminal) -> Result<Trace> {
        let mut notes = Vec::new();
        let folder = packed::as_folder(&self.trace, &mut notes)?;
        notes.iter().for_each(|note| terminal.note(note));
        let trace = self.open_folder(&folder)?;
        if trace.other_runs > 0 {
            let runs = counted(trace.other_runs as u64 + 1, "run");
            terminal.note(format_args!(
                "{} holds {runs}; reading the newest (--all-runs reads all)",
                self.trace.display()
            ));
        }
        Ok(trace)
    }
}

/// What the filters and `--keep` left out of a process's trace.
pub fn left_out(process: &Process) -> Vec<String> {
    let options = &process.meta.options;
    let filters = [
        ("--functions", &options.functions),
        ("--skip-functions", &options.skip_functions),
        ("--kernels", &options.kernels),
        ("--skip-kernels", &options.skip_kernels),
    ];
    let filters: Vec<_> = filters
        .iter()
        .filter_map(|(flag, regex)| Some(format!("{flag} {}", regex.as_ref()?)))
        .collect();
    let sentences = [
        (!filters.is_empty()).then(|| {
            format!(
                "filtered by {}; other calls are not in the trace",
                filters.join(" ")
            )
        }),
        process
            .cut()
            .then(|| "cut by --keep; older calls were dropped".to_owned()),
    ];
    sentences.into_iter().flatten().collect()
}

/// What keeps a process's trace from being all of its calls, other than damage.
pub fn caveats(process: &Process) -> Vec<String> {
    let cause = process
        .catalog
        .warnings
        .first()
        .map(|warning| format!(": {warning}"))
        .unwrap_or_default();
    let caveats = [
        (process.meta.from_log).then(|| {
            "read from a text log, which has no times, threads or module images".to_owned()
        }),
        (process.meta.redacted).then(|| {
            "redacted; code, data and kernel arguments are left out, and names replaced".to_owned()
        }),
    ];
    let lost = (process.header.lost > 0).then(|| {
        format!(
            "{} could not be recorded{cause}",
            counted(process.header.lost, "call")
        )
    });
    let caveats = caveats.into_iter().flatten();
    caveats.chain(left_out(process)).chain(lost).collect()
}

/// Why a process has no module images, to follow its name.
pub fn why_no_code(process: &Process) -> &'static str {
    match (process.meta.redacted, process.meta.from_log) {
        (true, _) => "is redacted",
        (_, true) => "was read from a text log",
        _ => "was recorded with --no-modules",
    }
}

pub fn report_caveats(trace: &Trace, terminal: &mut Terminal) {
    for process in &trace.processes {
        for caveat in caveats(process) {
            terminal.note(format_args!("{}: {caveat}", labels::process(process)));
        }
    }
}

/// Says where the trace is damaged. Some damage shows only once the calls have been read.
pub fn report_damage(trace: &Trace, terminal: &mut Terminal) {
    trace
        .unreadable
        .iter()
        .for_each(|error| terminal.warning(packed::with_sources(error)));
    trace
        .processes
        .iter()
        .flat_map(Process::problems)
        .for_each(|problem| terminal.warning(packed::with_sources(problem)));
}

/// Reads all calls, with a progress bar if that takes long.
pub fn summarise(trace: &Trace, terminal: &Terminal) -> Vec<Summary> {
    summary::summarise(&trace.processes, progress(terminal))
}

/// Takes the share of the calls that has been read, and shows it as a bar.
pub fn progress(terminal: &Terminal) -> impl FnMut(f64) {
    const STEPS: f64 = 1000.0;
    let mut bar = None;
    move |done| {
        bar.get_or_insert_with(|| terminal.progress("Reading", STEPS as u64))
            .set_position((done * STEPS) as u64);
    }
}
