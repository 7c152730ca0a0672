//! Reads the last values of a process's progress marks.

use super::process::{Process, open_plain};
use crate::marks::{ENTRIES, FILE, MarkValues};
use std::io::Read;

impl Process {
    /// The values as they are now. Those of a running process go on changing.
    pub fn marks(&self) -> Option<MarkValues> {
        let (file, mut bytes) = (open_plain(&self.folder.join(FILE)).ok()?, Vec::new());
        file.take(8 * ENTRIES as u64).read_to_end(&mut bytes).ok()?;
        // Each word of a running process is true, even in the middle of a copy.
        let is_copying = |values: &MarkValues| !values.are_after_fault() && self.is_running();
        MarkValues::decode(&bytes).filter(|values| values.is_whole() || is_copying(values))
    }
}
