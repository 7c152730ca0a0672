//! Scans the PTX under some paths with a progress bar, and says what could not be read.

use crate::Outcome;
use crate::terminal::Terminal;
use crate::traces;
use analysis::caveats::{Reason, Shortfall};
use anyhow::{Result, anyhow};
use cuda_api::text::counted;
use gpu_code::{Inputs, Text};
use std::path::PathBuf;

/// How a scan went.
#[derive(Default)]
pub struct Scanned {
    pub texts: u64,
    pub shortfalls: Vec<Shortfall>,
    found: bool,
}

impl Scanned {
    /// Says so if the scan is incomplete: in JSON, or in a line of text after `prefix`.
    pub fn finish(self, json: bool, prefix: &str, terminal: &mut Terminal) -> Result<Outcome> {
        if json {
            traces::print_shortfalls_json(&self.shortfalls, terminal)?;
        } else {
            let rest = format!("read {}", counted(self.texts, "module"));
            traces::print_incomplete(prefix, &self.shortfalls, &rest, terminal)?;
        }
        // A path that cannot be read is wrong use, which outranks findings in the rest.
        let is_misused = self
            .shortfalls
            .iter()
            .any(|one| one.reason == Reason::UnreadableInput);
        Ok(traces::outcome(self.found && !is_misused, &self.shortfalls))
    }

    fn cannot_read(&mut self, problem: impl std::fmt::Display, terminal: &mut Terminal) {
        terminal.error(&problem);
        self.shortfalls
            .push(Shortfall::new(Reason::UnreadableInput, problem));
    }
}

/// Reports what cannot be read, and goes on with the rest.
pub fn scan<T: Send>(
    paths: &[PathBuf],
    terminal: &mut Terminal,
    job: impl Fn(Text<'_>) -> T + Sync,
    has_findings: impl Fn(&T) -> bool + Sync,
    mut take: impl FnMut(T, &mut Terminal) -> Result<()>,
) -> Result<Scanned> {
    let mut found = Inputs::find(paths);
    traces::report_shortfalls(&found.shortfalls, terminal);
    let mut scanned = Scanned {
        shortfalls: std::mem::take(&mut found.shortfalls),
        ..Scanned::default()
    };
    for problem in found.problems.drain(..) {
        scanned.cannot_read(format_args!("{:#}", anyhow!(problem)), terminal);
    }
    found.notes.iter().for_each(|note| terminal.note(note));
    let progress = terminal.progress(
        "Reading PTX",
        found.inputs.iter().map(|input| input.size).sum(),
    );
    for results in found.scan(&job, |bytes| progress.inc(bytes)) {
        progress.suspend(|| {
            results.into_iter().try_for_each(|result| match result {
                Ok(result) => {
                    scanned.texts += 1;
                    scanned.found |= has_findings(&result);
                    take(result, terminal)
                }
                Err(problem) => {
                    scanned.cannot_read(problem, terminal);
                    Ok(())
                }
            })
        })?;
    }
    drop(progress);
    if scanned.texts == 0 && scanned.shortfalls.is_empty() {
        if found.inputs.is_empty() && found.traces > 0 {
            terminal.note("found no PTX; the trace holds no module");
        } else if found.inputs.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            let paths = paths.join(", ");
            let problem = format!("found nothing in {paths}: no *.ptx file and no binary");
            scanned.cannot_read(problem, terminal);
        } else {
            terminal.note("found no PTX; machine code alone cannot be read as PTX");
        }
    }
    if !scanned.found {
        let older = in_older_runs(&found, |text| has_findings(&job(text)));
        traces::report_shortfalls(&older, terminal);
        scanned.shortfalls.extend(older);
    }
    Ok(scanned)
}

/// What is not clean in the runs that were passed over.
fn in_older_runs(
    newest: &Inputs,
    has_findings: impl Fn(Text<'_>) -> bool + Sync,
) -> Vec<Shortfall> {
    let older = newest.of_older_runs();
    let job = |text: Text<'_>| {
        let name = text.name;
        has_findings(text)
            .then(|| format!("{name} has findings; give its process's folder to see them"))
    };
    let results = older.scan(job, |_| {}).flatten();
    let messages =
        results.filter_map(|result| result.unwrap_or_else(|problem| Some(problem.to_string())));
    let found = messages.map(|message| Shortfall::new(Reason::OlderRun, message));
    let all = found.chain(older.shortfalls.iter().cloned());
    all.map(Shortfall::in_older_run).collect()
}
