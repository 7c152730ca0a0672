//! What kept a reader from doing its whole job, although the user did not choose it.

use crate::ending::{self, Endings};
use crate::labels;
use cuda_api::text::counted;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::{fmt, io};
use trace_format::CATALOG_FILE;
use trace_format::catalog::{DAMAGED_ORIGINAL, Module};
use trace_format::read::{Process, Trace};

/// A kind of shortfall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The recorder could not write some calls.
    LostCalls,
    /// The recorder dropped calls to stay within its default bound on disk space.
    DroppedCalls,
    /// A file of the trace is cut off, garbled or absent.
    Damage,
    /// A process's folder cannot be opened at all.
    UnreadableProcess,
    /// Calls refer to modules or kernels that the catalog lacks.
    ShortCatalog,
    /// A module's image is not in the trace, or not all of it.
    MissingImage,
    /// A module's image does not have the hash that it was saved under.
    ChangedImage,
    /// The program called a function whose effects this release does not know.
    UnknownCalls,
    /// `--checksums` did not scan all that it should have.
    Unscanned,
    /// More calls may follow.
    StillRunning,
    /// A run that was passed over has findings, or is itself incomplete.
    OlderRun,
    /// An input other than a trace cannot be read.
    UnreadableInput,
}

impl Reason {
    fn clause(self) -> &'static str {
        match self {
            Self::LostCalls => "calls were lost",
            Self::DroppedCalls => "calls were dropped to save disk space",
            Self::Damage => "the trace is damaged",
            Self::UnreadableProcess => "a process cannot be read",
            Self::ShortCatalog => "the catalog lacks entries",
            Self::MissingImage => "an image is missing",
            Self::ChangedImage => "an image has changed",
            Self::UnknownCalls => "some calls are of unknown functions",
            Self::Unscanned => "some tensors were not scanned",
            Self::StillRunning => "the program is still running",
            Self::OlderRun => "an older run in the folder is not clean",
            Self::UnreadableInput => "an input cannot be read",
        }
    }
}

/// One reason why an answer is incomplete. A reader that has any gives no all-clear.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename = "incomplete")]
pub struct Shortfall {
    /// Its kind.
    pub reason: Reason,
    /// The name of the folder of the process that it concerns.
    pub process: Option<String>,
    /// A sentence that names the process or the file. Not escaped.
    pub message: String,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Shortfall {
    /// One that concerns no single process.
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self {
            reason,
            process: None,
            message: message.to_string(),
        }
    }

    /// One that concerns a process, whose name is put before `what`.
    pub fn about(process: &Process, reason: Reason, what: impl fmt::Display) -> Self {
        let message = format!("{}: {what}", labels::process(process));
        Self::in_file(process, reason, message)
    }

    fn in_file(process: &Process, reason: Reason, message: String) -> Self {
        Self {
            reason,
            process: Some(process.name.clone()),
            message,
        }
    }

    /// The same, as seen from a newer run.
    pub fn in_older_run(self) -> Self {
        Self {
            reason: Reason::OlderRun,
            process: self.process,
            message: format!("in an older run: {}", self.message),
        }
    }

    /// For a call of which only the name is known, unless it cannot allocate, free or run anything.
    pub fn of_unknown_call(process: &Process, name: &str) -> Option<Self> {
        // A later release's function has only a number. Other names are of debuggers, of private
        // tables, or in text logs of libraries, whose own calls of the driver are there too.
        let is_drivers = name.starts_with("function#")
            || (name.strip_prefix("cu")).is_some_and(|rest| rest.starts_with(char::is_uppercase));
        let is_harmless = ["cuEGLApiInit", "cuMemGetAttribute"]
            .iter()
            .any(|start| name.starts_with(start));
        (is_drivers && !is_harmless && !name.ends_with(']')).then(|| {
            let what = format!(
                "{} is a function that this cutape does not know",
                labels::shown(name)
            );
            Self::about(process, Reason::UnknownCalls, what)
        })
    }

    /// For a module whose image was saved, and is now absent or different. Reads the whole file.
    pub fn of_image(process: &Process, module: &Module) -> Option<Self> {
        let path = process.image_path(module)?;
        // Opening a pipe of that name would never return.
        let is_intact = path.metadata().and_then(|about| match about.is_file() {
            true => module.has_contents(File::open(&path)?),
            false => Err(io::Error::other("it is not a plain file")),
        });
        let (reason, what) = match is_intact {
            Ok(true) => return None,
            Ok(false) => (
                Reason::ChangedImage,
                "no longer matches its hash".to_owned(),
            ),
            Err(_) if process.catalog.is_left_out(module) => (
                Reason::MissingImage,
                "was left out of the bundle".to_owned(),
            ),
            Err(cause) => (Reason::MissingImage, format!("cannot be read: {cause}")),
        };
        let message = format!(
            "{}, the image of module {}, {what}",
            path.display(),
            module.number
        );
        Some(Self::in_file(process, reason, message))
    }
}

/// The shortfalls of a trace's calls and catalogs. Some show only once the calls have been read.
pub fn shortfalls(trace: &Trace) -> Vec<Shortfall> {
    let unreadable = |error| Shortfall::new(Reason::UnreadableProcess, error);
    let mut all: Vec<_> = trace.unreadable.iter().map(unreadable).collect();
    for (index, process) in trace.processes.iter().enumerate() {
        let is_running = trace.running.binary_search(&index).is_ok();
        let own = [
            (Reason::LostCalls, lost_calls(process)),
            (Reason::DroppedCalls, dropped_calls(process)),
            (Reason::DroppedCalls, no_checkpoint(process)),
            (
                Reason::Damage,
                process
                    .catalog
                    .has_damaged_original()
                    .then(|| DAMAGED_ORIGINAL.to_owned()),
            ),
            (
                Reason::StillRunning,
                is_running.then(|| "it is still running, so more calls may follow".to_owned()),
            ),
        ];
        all.extend(
            own.into_iter()
                .filter_map(|(reason, what)| Some(Shortfall::about(process, reason, what?))),
        );
        let damage = process.problems().into_iter();
        all.extend(damage.map(|message| Shortfall::in_file(process, Reason::Damage, message)));
        // An ending that says nothing is never written.
        let file = process.folder.join(ending::FILE);
        if file.exists() && Endings::read(&process.folder) == Endings::default() {
            let message = format!(
                "{} is damaged, so how the process ended is not known",
                file.display()
            );
            all.push(Shortfall::in_file(process, Reason::Damage, message));
        }
        // A running process adds to its catalog after that has been read.
        if let Some((entry, number)) = process.catalog.lacks.get().filter(|_| !is_running) {
            let file = process.folder.join(CATALOG_FILE);
            let message = format!(
                "{} lacks {entry} {number}, which the trace refers to",
                file.display()
            );
            all.push(Shortfall::in_file(process, Reason::ShortCatalog, message));
        }
    }
    all
}

/// Their reasons as one clause, each once, for a verdict.
pub fn in_brief(shortfalls: &[Shortfall]) -> String {
    let reasons: BTreeSet<_> = shortfalls.iter().map(|one| one.reason).collect();
    let clauses: Vec<_> = reasons.into_iter().map(Reason::clause).collect();
    match clauses.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => clauses.concat(),
    }
}

pub(super) fn lost_calls(process: &Process) -> Option<String> {
    let lost = Some(process.header.lost).filter(|lost| *lost > 0)?;
    let cause = process.catalog.warnings.first();
    let cause = cause.map_or(String::new(), |warning| format!(": {warning}"));
    Some(counted(lost, "call") + " could not be recorded" + &cause)
}

/// `--keep` promises the live allocations. Redaction leaves them out on purpose.
fn no_checkpoint(process: &Process) -> Option<String> {
    let is_promised =
        process.cut() && process.meta.options.keep.is_some() && !process.meta.redacted;
    let first = || trace_model::Checkpoint::first_from(&process.folder, process.header.horizon);
    (is_promised && first().is_none()).then(|| trace_model::Gap::Cut.to_string())
}

pub(super) fn dropped_calls(process: &Process) -> Option<String> {
    (process.cut() && process.meta.options.keep.is_none())
        .then(|| "the middle is missing: the run reached its bound on disk".to_owned())
}
