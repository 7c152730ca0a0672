//! The modules of a trace, as inputs.

use super::{Input, Inputs, Source};
use crate::{packed, traces};
use analysis::summary::{Summary, summarise};
use anyhow::anyhow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use trace_format::read::{Process, Runs, Trace};

/// Where in a trace an input comes from.
#[derive(Clone)]
pub struct TraceModule {
    /// The module's number in its process.
    pub number: u32,
    process: usize,
    trace: Arc<(Trace, OnceLock<Vec<Summary>>)>,
}

impl TraceModule {
    /// How often each of the module's kernels was launched, by symbol. Reads the calls, once a trace.
    pub fn launches(&self) -> HashMap<&str, u64> {
        let (trace, summaries) = &*self.trace;
        let kernels =
            &summaries.get_or_init(|| summarise(&trace.processes, |_| {}))[self.process].kernels;
        let mut launches = HashMap::new();
        for kernel in kernels
            .iter()
            .filter(|kernel| kernel.module == Some(self.number))
        {
            *launches.entry(kernel.name.as_str()).or_default() += kernel.launches;
        }
        launches
    }
}

impl Inputs {
    pub(super) fn add_trace(&mut self, path: &Path) {
        let folder = packed::as_folder(path, &mut self.notes);
        let trace = match folder.and_then(|folder| Ok(Trace::open(&folder, Runs::Newest)?)) {
            Ok(trace) => Arc::new((trace, OnceLock::new())),
            Err(error) => return self.problems.push(error.into()),
        };
        if trace.0.other_runs > 0 {
            self.notes.push(format!(
                "{} holds {} runs; reading the newest",
                path.display(),
                trace.0.other_runs + 1
            ));
        }
        self.problems
            .extend(trace.0.unreadable.iter().map(|error| anyhow!("{error}")));
        self.notes
            .extend(trace.0.processes.iter().flat_map(Process::problems));
        for (index, process) in trace.0.processes.iter().enumerate() {
            let name = packed::with_sources(process.folder.display());
            if process.meta.options.no_modules {
                self.problems.push(anyhow!(
                    "{name} {}, so it holds no code",
                    traces::why_no_code(process)
                ));
                continue;
            }
            for module in process.catalog.modules.values() {
                match process
                    .image_path(module)
                    .filter(|_| module.problem.is_none())
                {
                    Some(image) => self.inputs.push(Input {
                        name: name.clone(),
                        size: module.bytes,
                        source: Source::File(image),
                        module: Some(TraceModule {
                            number: module.number,
                            process: index,
                            trace: trace.clone(),
                        }),
                    }),
                    None => self.notes.push(format!("{name}: left out {module}")),
                }
            }
        }
    }
}
