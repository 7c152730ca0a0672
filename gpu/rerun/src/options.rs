//! How to replay a run.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use trace_model::Event;

/// Names a call of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallId {
    /// The number of its thread.
    pub thread: u32,
    /// Its number in that thread.
    pub number: u64,
}

impl CallId {
    /// Reads an id as `show --json` gives it, with the name of its process if it has that.
    pub fn parse(text: &str) -> Option<(Option<&str>, Self)> {
        let mut parts = text.trim().rsplitn(3, '.');
        let (number, thread) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some((parts.next(), Self { thread, number }))
    }

    pub(crate) fn of(event: &Event) -> Self {
        let (thread, number) = (event.raw.thread, event.raw.number);
        Self { thread, number }
    }
}

/// Which work a replay leaves out, so that its own trace is smaller.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reduce {
    /// All that the last call does not seem to depend on. If much remains, also as `Early` does.
    Unrelated,
    /// That before the last wait, which runs and is not recorded.
    Early,
}

/// How to replay a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// The driver, if not the system's.
    pub driver: Option<PathBuf>,
    /// Code to load in place of the modules with these numbers.
    pub modules: BTreeMap<u32, PathBuf>,
    /// The last call to make.
    pub until: Option<CallId>,
    /// Go on past calls that cannot be made, or that fail.
    pub keeps_going: bool,
    /// Let the driver place each allocation, and relocate known pointers.
    pub relocate: bool,
    /// A debugger or profiler is attached.
    pub has_tool_attached: bool,
    /// For each call.
    pub time_limit: Option<Duration>,
    /// This process runs under the recorder. With a reduction, that must be paused.
    pub is_recorded: bool,
    /// What to leave out.
    pub reduce: Option<Reduce>,
}
