//! Ties a module to the trace that it came from.

use analysis::summary::{Summary, summarise};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use trace_format::read::Trace;

/// Where in a trace an input comes from.
pub struct TraceModule {
    /// The module's number in its process.
    pub number: u32,
    pub(crate) process: usize,
    pub(crate) trace: Arc<(Trace, OnceLock<Vec<Summary>>)>,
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
