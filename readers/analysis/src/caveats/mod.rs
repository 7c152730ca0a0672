//! Says what a trace lacks, which limits every answer that is read from it.
//!
//! What the user chose to leave out is only a note. Anything else is a [`Shortfall`].

mod shortfall;

pub use shortfall::{Reason, Shortfall, in_brief, shortfalls};

use crate::labels;
use trace_format::catalog::DAMAGED_ORIGINAL;
use trace_format::meta::Options;
use trace_format::read::{Process, Trace};

/// What the filters, `--lean`, the windows and `--keep` left out of a process's trace.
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
        lean(options),
        options.from_profiler.then(|| {
            "recorded in windows; launches, copies and waits outside them are left out".to_owned()
        }),
        (process.cut() && options.keep.is_some())
            .then(|| "cut by --keep; older calls were dropped".to_owned()),
    ];
    sentences.into_iter().flatten().collect()
}

/// What `--lean` left out, if it was on.
pub fn lean(options: &Options) -> Option<String> {
    let marks = match options.marks.as_deref() {
        Some("all") => "",
        _ => "progress marks, ",
    };
    let rest = "Python lines, ranges and pure queries";
    (options.lean).then(|| format!("recorded with --lean; {marks}{rest} are left out"))
}

/// All that a process's trace lacks by the user's choice.
pub fn chosen(process: &Process) -> Vec<String> {
    let mut caveats = Vec::new();
    if process.meta.from_log {
        let lacking = match process.meta.options.no_modules {
            true => "times, threads or module images",
            false => "times or threads",
        };
        caveats.push(format!("read from a text log, which has no {lacking}"));
    }
    if process.meta.redacted {
        let left_out = "code, data and kernel arguments are left out, and names replaced";
        caveats.push(format!("redacted; {left_out}"));
    }
    caveats.extend(left_out(process));
    caveats
}

/// What keeps a process's trace from being all of its calls, other than damage.
pub fn of(process: &Process) -> Vec<String> {
    let mut caveats = chosen(process);
    caveats.extend(shortfall::dropped_calls(process));
    caveats.extend(shortfall::lost_calls(process));
    caveats
}

/// Why a process has no module images, to follow its name.
pub fn why_no_code(process: &Process) -> &'static str {
    match (process.meta.redacted, process.meta.from_log) {
        (true, _) => "is redacted",
        (_, true) => "was read from a text log",
        _ => "was recorded with --no-modules",
    }
}

/// [`of`], and the recorder's warnings.
pub fn with_warnings(process: &Process) -> Vec<String> {
    // The first warning is part of the caveat on lost calls.
    let warnings = process
        .catalog
        .warnings
        .iter()
        .skip(usize::from(process.header.lost > 0))
        .filter(|warning| *warning != DAMAGED_ORIGINAL);
    of(process).into_iter().chain(warnings.cloned()).collect()
}

/// Where a trace is damaged. Some damage shows only once the calls have been read.
pub fn damage(trace: &Trace) -> Vec<String> {
    let is_damage = |one: &Shortfall| {
        use Reason::*;
        matches!(one.reason, UnreadableProcess | Damage | ShortCatalog)
    };
    let all = shortfalls(trace).into_iter();
    all.filter(is_damage).map(|one| one.message).collect()
}

/// The caveats, warnings and damage of all processes.
pub fn all(trace: &Trace) -> Vec<String> {
    let mut all = damage(trace);
    for process in &trace.processes {
        let own = with_warnings(process).into_iter();
        all.extend(own.map(|caveat| format!("{}: {caveat}", labels::process(process))));
    }
    all
}
