//! Has a capsule repeated on the second driver, and notes the answer on the launch.

use crate::os::{descriptors::to_high_number, lock};
use crate::record::hook::Visit;
use replay::side_by_side::SecondDriver;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use trace_format::catalog::Outcome;

pub struct SideBySide {
    library: &'static Path,
    /// The program that loads it, which lies beside the recorder.
    helper: PathBuf,
    /// The lock is held while the helper works, which calls nothing in this process.
    driver: Mutex<Option<SecondDriver>>,
}

impl SideBySide {
    pub fn new(library: &'static Path, recorder: &Path) -> Self {
        Self {
            library,
            helper: recorder.with_file_name(trace_format::capsule::HELPER),
            driver: Mutex::default(),
        }
    }

    pub fn has_given_up(&self) -> bool {
        lock(&self.driver)
            .as_ref()
            .is_some_and(SecondDriver::has_given_up)
    }

    pub fn compare(&self, visit: &mut Visit, capsule: &Path) -> Outcome {
        let answer = lock(&self.driver)
            .get_or_insert_with(|| SecondDriver::new(&self.helper, self.library, to_high_number))
            .ask(capsule);
        for remark in &answer.remarks {
            visit.remark(remark);
        }
        match (answer.differs, answer.compared) {
            (true, _) => Outcome::Differed,
            (false, true) => Outcome::Agreed,
            (false, false) => Outcome::NotCompared,
        }
    }
}
