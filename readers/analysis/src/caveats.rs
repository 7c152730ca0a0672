//! Says what a trace lacks, which limits every answer that is read from it.

use crate::labels;
use cuda_api::text::counted;
use trace_format::read::{Process, Trace};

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
pub fn of(process: &Process) -> Vec<String> {
    let mut caveats = Vec::new();
    if process.meta.from_log {
        caveats.push("read from a text log, which has no times, threads or module images".into());
    }
    if process.meta.redacted {
        let left_out = "code, data and kernel arguments are left out, and names replaced";
        caveats.push(format!("redacted; {left_out}"));
    }
    caveats.extend(left_out(process));
    if let lost @ 1.. = process.header.lost {
        let cause = process.catalog.warnings.first();
        let cause = cause.map_or(String::new(), |warning| format!(": {warning}"));
        caveats.push(counted(lost, "call") + " could not be recorded" + &cause);
    }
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
        .skip(usize::from(process.header.lost > 0));
    of(process).into_iter().chain(warnings.cloned()).collect()
}

/// Where a trace is damaged. Some damage shows only once the calls have been read.
pub fn damage(trace: &Trace) -> Vec<String> {
    let unreadable = trace.unreadable.iter().map(ToString::to_string);
    unreadable
        .chain(trace.processes.iter().flat_map(Process::problems))
        .collect()
}

/// The caveats, warnings and damage of all processes.
pub fn all(trace: &Trace) -> Vec<String> {
    let mut all: Vec<_> = trace.unreadable.iter().map(ToString::to_string).collect();
    for process in &trace.processes {
        let own = with_warnings(process).into_iter();
        all.extend(own.map(|caveat| format!("{}: {caveat}", labels::process(process))));
        all.extend(process.problems());
    }
    all
}
