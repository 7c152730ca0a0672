//! The buffers that the processes of a trace saved, as one numbered list.

use super::process::Process;
use crate::buffers::{self, Buffer, ReadError};
use serde_json::{Value, json};

/// A line of that list.
pub struct SavedBuffer<'a> {
    /// Counts the lines of all processes' indexes from 1.
    pub number: u64,
    /// The process that saved it.
    pub process: &'a Process,
    /// Its line in that process's index.
    pub buffer: Buffer,
}

impl<'a> SavedBuffer<'a> {
    /// The whole list. A line that cannot be read keeps its number.
    pub fn all(processes: &'a [Process]) -> impl Iterator<Item = Result<Self, ReadError>> {
        let lines = (processes.iter())
            .flat_map(|process| buffers::list(&process.folder).map(move |line| (process, line)));
        (1..).zip(lines).map(|(number, (process, line))| {
            line.map(|buffer| Self {
                number,
                process,
                buffer,
            })
        })
    }

    /// The kernel that it was saved for.
    pub fn kernel(&self) -> Option<&crate::catalog::Kernel> {
        let kernels = &self.process.catalog.kernels;
        kernels.get(&self.buffer.kernel?)
    }

    /// Its line of `cutape buffer --json`.
    pub fn json(&self) -> Value {
        let buffer = &self.buffer;
        json!({
            "number": self.number,
            "process": self.process.name,
            "function": buffer.function,
            "kernel": self.kernel().map(|kernel| &kernel.name),
            "launch": buffer.launch,
            "allocation": buffer.allocation,
            "address": format!("{:#x}", buffer.address),
            "bytes": buffer.bytes,
            "offsets": buffer.offsets,
            "when": buffer.when,
            "changed": buffer.changed,
        })
    }
}
