//! Explains what a run's trace lacks when the program ends: everything, or processes that go on.

use super::{Recorded, processes};
use cuda_api::text::counted;
use cuda_driver::{Driver, Error};
use std::time::Duration;
use trace_options::environment::RUN_ID_VARIABLE;

/// Helpers that end with the program, such as Python's resource tracker, get this many chances.
const LOOKS: usize = 10;
const PAUSE: Duration = Duration::from_millis(10);

/// The processes of a run that outlive its program.
pub fn survivors(run_id: &str) -> Vec<u32> {
    let look = || processes::started_with(&format!("{RUN_ID_VARIABLE}={run_id}"));
    let mut found = look();
    for _ in 0..LOOKS {
        if !found.is_empty() {
            std::thread::sleep(PAUSE);
            found = look();
        }
    }
    found
}

impl Recorded {
    /// A note on the processes that the program left behind, such as a daemon.
    pub fn left_running(&self) -> Option<String> {
        let (first, out) = (self.survivors.first()?, self.out.display());
        let which = match self.survivors.len() {
            1 => format!("process {first}"),
            count => format!("process {first} and {}", counted(count as u64 - 1, "other")),
        };
        Some(format!(
            "the program left {which} running; later calls are also recorded in {out}"
        ))
    }

    /// A note for a run that has no trace.
    pub fn why_empty(&self) -> String {
        if let Some(note) = self.left_running() {
            return format!("nothing was recorded yet: {note}");
        }
        let driver = (!self.driver_is_named).then(|| Driver::load(None));
        let cause = match driver {
            Some(Err(Error::NotFound)) => {
                "no process used a CUDA driver, and none is on the loader's path; --driver names one"
                    .to_owned()
            }
            Some(Err(error)) => error.to_string(),
            _ => format!(
                "no process used the recorder, or none could write to {}. A process cannot use it if \
                 it runs as another user or with an emptied environment{}",
                self.out.display(),
                match self.is_audited {
                    true => "",
                    false => ". If the program has its own way to libcuda.so.1, try --preload",
                }
            ),
        };
        format!("nothing was recorded: {cause}")
    }
}
