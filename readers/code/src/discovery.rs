//! Finds the images under some paths, and runs a job on all their PTX.

use crate::error::Error;
use crate::input::Input;
use crate::traced::{Host, Images, TraceModule};
use analysis::caveats::{self, Reason, Shortfall, why_no_code};
use analysis::{cores, summary::summarise};
use exchange::packed;
use rayon::prelude::*;
use std::io;
use std::path::{Path, PathBuf};
use trace_format::read::{Runs, Trace, is_trace};
use walkdir::WalkDir;

/// How many inputs are in work at once. Their results wait in memory for the slowest.
const BATCH: usize = 256;

/// One PTX text, and the input that it came from.
pub struct Text<'a> {
    /// What to call it. Not escaped.
    pub name: &'a str,
    pub(crate) bytes: &'a [u8],
    pub(crate) machine: ptx_parser::Machine,
    pub(crate) traced: Option<&'a TraceModule>,
}

/// What [`Inputs::find`] found.
#[derive(Default)]
pub struct Inputs {
    /// In the order of the command line, and by name within a folder.
    pub inputs: Vec<Input>,
    /// One error for each path that could not be read. Each names its path.
    pub problems: Vec<Error>,
    /// What the user should know of the traces among them.
    pub notes: Vec<String>,
    /// How many of the paths are traces, which may rightly hold no module.
    pub traces: usize,
    /// Why the traces may hold code that is not among the inputs.
    pub shortfalls: Vec<Shortfall>,
    /// The traces whose folders hold older runs too.
    newest_runs: Vec<Trace>,
}

impl Inputs {
    /// Lists the images at `paths`, which may be packed. A trace gives its modules. A file that is named is always
    /// taken. From a folder, at any depth, come the files named `*.ptx` and those that open like a
    /// fatbin, an ELF file or an archive. Links to folders are followed only if they are named.
    pub fn find(paths: &[PathBuf]) -> Self {
        let mut found = Self::default();
        for path in paths {
            let path = &match packed::unpacked(path) {
                Ok(inner) => inner,
                Err(problem) => {
                    found.problems.push(problem.into());
                    continue;
                }
            };
            if is_trace(path) {
                found.traces += 1;
                let problem = found.add_trace(path).err();
                found.problems.extend(problem);
            } else if path.is_dir() {
                found.add_folder(path);
            } else {
                found.add(Input::named(path).map(Some));
            }
        }
        found
    }

    fn add(&mut self, input: Result<Option<Input>, Error>) {
        match input {
            Ok(input) => self.inputs.extend(input),
            Err(problem) => self.problems.push(problem),
        }
    }

    fn add_folder(&mut self, folder: &Path) {
        let unreadable = |error: walkdir::Error| {
            let (path, message) = (error.path().unwrap_or(folder).into(), error.to_string());
            Error::Read(
                path,
                error.into_io_error().unwrap_or(io::Error::other(message)),
            )
        };
        for entry in WalkDir::new(folder).sort_by_file_name() {
            self.add(
                entry
                    .map_err(unreadable)
                    .and_then(|entry| Input::found(entry.path())),
            );
        }
    }

    fn add_trace(&mut self, path: &Path) -> Result<(), Error> {
        let trace = Trace::open(path, Runs::Newest)?;
        if trace.other_runs > 0 {
            let (path, runs) = (packed::with_sources(path.display()), trace.other_runs + 1);
            self.notes
                .push(format!("{path} holds {runs} runs; reading the newest"));
        }
        self.add_run(&trace);
        if trace.other_runs > 0 {
            self.newest_runs.push(trace);
        }
        Ok(())
    }

    /// The images of the runs that were passed over as older.
    pub fn of_older_runs(&self) -> Self {
        let mut older = Self::default();
        for trace in &self.newest_runs {
            older.add_run(&trace.open_other_runs());
        }
        older
    }

    fn add_run(&mut self, trace: &Trace) {
        // Only the calls can show that the catalog lacks a module.
        let summaries = summarise(&trace.processes, |_| {});
        // Modules outlive the calls that are dropped.
        let hides_code = |shortfall: &Shortfall| shortfall.reason != Reason::DroppedCalls;
        self.shortfalls
            .extend(caveats::shortfalls(trace).into_iter().filter(hides_code));
        let mut images = Images::default();
        for (process, summary) in trace.processes.iter().zip(summaries) {
            let name = packed::with_sources(process.folder.display());
            if process.meta.options.no_modules {
                self.problems
                    .push(Error::NoModules(name, why_no_code(process)));
                continue;
            }
            let host = Host::of(&summary);
            let mut launched = TraceModule::all(summary.kernels);
            for module in process.catalog.modules.values() {
                if module.bytes == 0 && module.image.is_none() {
                    self.notes.push(format!("{name}: left out {module}"));
                } else if module.problem.is_some() {
                    images.lacks(process, module);
                } else if let Some(image) = images.intact(process, module) {
                    let traced = TraceModule {
                        number: module.number,
                        host,
                        ..launched.remove(&module.number).unwrap_or_default()
                    };
                    self.inputs
                        .push(Input::file(name.clone(), image, module.bytes, Some(traced)));
                }
            }
        }
        self.shortfalls.append(&mut images.shortfalls);
    }

    /// Runs `job` on every PTX text, in parallel, and gives the results in order, a batch at a
    /// time. `advance` is told of the inputs' bytes as they are done.
    pub fn scan<T: Send>(
        &self,
        job: impl Fn(Text<'_>) -> T + Sync,
        advance: impl Fn(u64) + Sync,
    ) -> impl Iterator<Item = Vec<Result<T, Error>>> {
        let run_on = move |input: &Input| {
            let image = match input.load() {
                Ok(image) => image,
                Err(problem) => return vec![Err(problem)],
            };
            let (ptx, traced) = (image.ptx(), input.module.as_ref());
            let share = input.size / (ptx.texts.len() as u64 + 1);
            let results = ptx.texts.par_iter().map(|text| {
                let name = &text.name;
                let result = text.text().map(|ref bytes| {
                    job(Text {
                        name,
                        bytes,
                        machine: text.machine,
                        traced,
                    })
                });
                advance(share);
                result
            });
            let mut results: Vec<_> = results.collect();
            advance(share);
            results.extend(ptx.problems.into_iter().map(Err));
            results
        };
        (self.inputs.chunks(BATCH)).map(move |batch| {
            cores::share(usize::MAX, || {
                batch.par_iter().flat_map_iter(&run_on).collect()
            })
        })
    }
}

#[cfg(test)]
mod tests;
