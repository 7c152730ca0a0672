//! Puts a buffer in the process's folder, for `--snapshot` and `--copy-data`, or says why not.

use super::Visit;
use crate::folder::Folder;
use trace_format::buffers::{Buffer, Contents, SaveError, Store};
use trace_format::size;

pub struct Saving {
    folder: &'static Folder,
    store: &'static Store,
}

fn over_budget(visit: &mut Visit, what: &str) {
    let process = visit.thread.process;
    let budget = size::format(process.settings.inspect.snapshot_budget);
    visit.remark(&format!("{what}: the budget of {budget} is spent"));
    process.warn(format!(
        "saved buffers have spent their budget of {budget}, so no more are saved; --snapshot-budget raises it"
    ));
}

impl Saving {
    /// Gives nothing if there is no room for the `what`, which is then not worth a wait.
    pub fn begin(visit: &mut Visit, what: &str) -> Option<Self> {
        let (process, store) = (visit.thread.process, &visit.inspector.store);
        let Some(folder) = &process.folder else {
            process.warn(format!(
                "no {what} is saved without a folder; name one with CUTAPE_OUT"
            ));
            return None;
        };
        if store.is_spent() {
            over_budget(visit, &format!("no {what}"));
            return None;
        }
        Some(Self { folder, store })
    }

    /// Saves the bytes that `fill` gives, completes `buffer` and lists it.
    pub fn save(
        &self,
        buffer: &mut Buffer,
        earlier: Option<&Contents>,
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<(), String>,
    ) -> Result<Contents, SaveError> {
        let mut save = |path: &std::path::Path| {
            let mut blocked = Some(NoSignals::begin());
            let contents = self.store.save(path, buffer.bytes, |offset, chunk| {
                // The threads have started. Ctrl+C need not wait for the whole buffer.
                blocked.take();
                fill(offset, chunk)
            })?;
            buffer.chunks = contents.frames();
            buffer.changed = earlier.map(|earlier| contents.differs_from(earlier));
            self.store.list(path, buffer).map(|()| contents)
        };
        self.folder.write(|path| Ok(save(path)))?
    }

    pub fn explain(&self, visit: &mut Visit, what: &str, error: SaveError) {
        match &error {
            SaveError::Budget => return over_budget(visit, what),
            SaveError::Io(cause) => visit.thread.process.cannot_write(cause),
            SaveError::Source(_) => {}
        }
        visit.remark(&format!("{what}: {error}"));
    }
}

/// Blocks all signals while it lasts. Threads that start meanwhile inherit that, so none of the
/// program's handlers runs on one of the store's.
struct NoSignals(libc::sigset_t);

impl NoSignals {
    fn begin() -> Self {
        // SAFETY: all pointers are to locals, for which zeros are valid.
        unsafe {
            let (mut all, mut old) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut old);
            Self(old)
        }
    }
}

impl Drop for NoSignals {
    fn drop(&mut self) {
        // SAFETY: the mask is one that the system gave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
