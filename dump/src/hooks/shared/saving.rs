//! Puts a buffer in the process's folder, for `--snapshot` and `--copy-data`, or says why not.

use crate::hooks::shared::span::ReadError;
use crate::os::pages;
use crate::record::hook::Visit;
use crate::store::folder::Folder;
use trace_format::buffers::{Buffer, CHUNKS_FILE, Contents, INDEX_FILE, SaveError, Store};
use trace_format::size;

/// What saving GPU memory may allocate: chunks in flight, and the table of those that were seen.
pub const WORKING_BYTES: usize = 64 << 20;

pub struct Saving {
    folder: &'static Folder,
    store: &'static Store,
}

fn over_budget(visit: &mut Visit, what: &str) {
    let budget = size::format(visit.thread.tracker.settings.options.snapshot_budget.0);
    visit.remark(&format!("{what}: the budget of {budget} is spent"));
    visit.thread.store.warn(format!(
        "saved buffers have spent their budget of {budget}, so no more are saved; --snapshot-budget raises it"
    ));
}

impl Saving {
    /// Gives nothing if there is no room for the `what`, which is then not worth a wait.
    pub fn begin(store: &'static Store, visit: &mut Visit, what: &str) -> Option<Self> {
        let Some(folder) = &visit.thread.store.folder else {
            visit.thread.store.warn(format!(
                "no {what} is saved without a folder; name one with CUTAPE_OUT"
            ));
            return None;
        };
        if store.is_spent() {
            over_budget(visit, &format!("no {what}"));
            return None;
        }
        if !pages::has_room(WORKING_BYTES) {
            let text = format!("no {what}: the process is short of memory");
            visit.remark(&text);
            visit.thread.store.warn(text);
            return None;
        }
        Some(Self { folder, store })
    }

    /// Saves the bytes that `fill` gives, completes `buffer` and lists it.
    pub fn save(
        &self,
        buffer: &mut Buffer,
        earlier: Option<&Contents>,
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<(), ReadError>,
    ) -> Result<Contents, SaveError> {
        let claim = self.folder.space.claim_bulk(buffer.bytes)?;
        let mut save = |path: &std::path::Path| {
            let read = |offset, chunk: &mut [u8]| Ok(fill(offset, chunk)?);
            let contents = self.store.save(path, buffer.bytes, read)?;
            buffer.chunks = contents.frames();
            buffer.changed = earlier.map(|earlier| contents.differs_from(earlier));
            self.store.list(path, buffer).map(|()| contents)
        };
        (self.folder).write_claimed(claim, &[CHUNKS_FILE, INDEX_FILE], |path| Ok(save(path)))?
    }

    pub fn explain(&self, visit: &mut Visit, what: &str, error: SaveError) {
        match &error {
            SaveError::Budget => return over_budget(visit, what),
            SaveError::Io(cause) => visit.thread.store.cannot_write(cause),
            SaveError::Source(_) => {}
        }
        visit.remark(&format!("{what}: {error}"));
    }
}
