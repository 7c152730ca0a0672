//! Writes a trace's calls as a Parquet table, one row a call.
//!
//! One thread decodes the calls into a batch of columns, while others encode the batch before it.
//! At most two batches exist at a time, so memory does not grow with the trace.

#![forbid(unsafe_code)]

mod batch;
mod columns;
mod file;
mod rows;

use std::io::{self, Write};
use std::sync::mpsc;
use trace_format::read::Process;

/// Gives the number of rows. `progress` is told now and then what share is done.
pub fn write(
    processes: &[Process],
    out: impl Write + Send,
    progress: impl FnMut(f64),
) -> io::Result<u64> {
    let (sender, batches) = mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        let write = || analysis::cores::share(usize::MAX, || file::write(batches, out));
        let writer = std::thread::Builder::new()
            .spawn_scoped(scope, write)
            .map_err(|cause| io::Error::other(format!("cannot start a thread: {cause}")))?;
        let mut rows = rows::Rows::new(processes, sender);
        trace_model::read(processes, &mut rows, progress);
        rows.finish();
        let written = writer.join();
        written.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
