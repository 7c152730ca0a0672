//! The flag of the commands whose output is made to be sent to someone else.

use trace_format::read::Trace;

#[derive(clap::Args)]
pub struct SharingArgs {
    /// Include the program's whole command line and its job's name, which may hold secrets
    #[arg(long)]
    with_arguments: bool,
}

impl SharingArgs {
    /// Takes out what is not to be shared, before any reader sees it.
    pub fn applied_to(&self, mut trace: Trace) -> Trace {
        if !self.with_arguments {
            let metas = trace.processes.iter_mut().map(|process| &mut process.meta);
            metas.for_each(exchange::sharing::withhold_arguments);
        }
        trace
    }
}
