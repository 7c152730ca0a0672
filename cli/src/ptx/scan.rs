//! Scans the PTX under some paths with a progress bar, and says what could not be read.

use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::{Result, anyhow};
use gpu_code::{Inputs, Text};
use std::path::PathBuf;

/// How a scan went.
pub struct Scanned {
    pub texts: u64,
    unreadable: bool,
}

impl Scanned {
    /// Input that could not be read outranks findings in the rest.
    pub fn outcome(&self, found: bool) -> Outcome {
        match (self.unreadable, found) {
            (true, _) => Outcome::FAILED,
            (false, true) => Outcome::Findings,
            (false, false) => Outcome::Clean,
        }
    }
}

/// Reports what cannot be read, and goes on with the rest.
pub fn scan<T: Send>(
    paths: &[PathBuf],
    terminal: &mut Terminal,
    job: impl Fn(Text<'_>) -> T + Sync,
    mut take: impl FnMut(T, &mut Terminal) -> Result<()>,
) -> Result<Scanned> {
    let mut found = Inputs::find(paths);
    let mut scanned = Scanned {
        texts: 0,
        unreadable: !found.problems.is_empty(),
    };
    for problem in found.problems.drain(..) {
        terminal.error(format_args!("{:#}", anyhow!(problem)));
    }
    found.notes.iter().for_each(|note| terminal.note(note));
    let progress = terminal.progress(
        "Reading PTX",
        found.inputs.iter().map(|input| input.size).sum(),
    );
    for results in found.scan(job, |bytes| progress.inc(bytes)) {
        progress.suspend(|| {
            results.into_iter().try_for_each(|result| match result {
                Ok(result) => {
                    scanned.texts += 1;
                    take(result, terminal)
                }
                Err(problem) => {
                    scanned.unreadable = true;
                    terminal.error(problem);
                    Ok(())
                }
            })
        })?;
    }
    drop(progress);
    if scanned.texts == 0 && !scanned.unreadable {
        if found.inputs.is_empty() && found.traces > 0 {
            terminal.note("found no PTX; the trace holds no module");
        } else if found.inputs.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            terminal.error(format_args!(
                "found nothing in {}: no *.ptx file and no binary",
                paths.join(", ")
            ));
            scanned.unreadable = true;
        } else {
            terminal.note("found no PTX; machine code alone cannot be read as PTX");
        }
    }
    Ok(scanned)
}
