//! A single call that a summary keeps.

use crate::describe::Describer;
use cuda_api::Status;
use cuda_types::CUresult;
use serde::Serialize;
use trace_model::{CallKey, Event, PythonStack, State};

/// A single call that is worth showing.
#[derive(Debug, Serialize)]
pub struct Notable {
    /// Its name in `show --json`.
    pub id: String,
    /// Its thread.
    pub tid: u32,
    /// Its function.
    pub function: String,
    /// When it began, in nanoseconds since 1970.
    pub wall_ns: u64,
    /// Whether it is a failure that programs that work get too.
    pub routine: bool,
    /// The module that it loads.
    pub module: Option<u32>,
    /// The call and its remarks as text that is safe to print.
    pub lines: Vec<String>,
    /// Where in a Python program it was made.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// Which call it is.
    #[serde(skip)]
    pub key: CallKey,
    /// What the driver returned.
    #[serde(skip)]
    pub status: Option<Status>,
    /// The name of what it returned, which may be a library's status.
    #[serde(skip)]
    pub status_name: Option<String>,
    /// Whether that comes from `--inject`.
    #[serde(skip)]
    pub injected: bool,
    /// Whether it is of a kind that may wait for the GPU.
    #[serde(skip)]
    pub may_wait: bool,
    /// Whether it is a launch, which waits while the driver's queue is full.
    #[serde(skip)]
    pub launches: bool,
}

impl Notable {
    pub(crate) fn of(event: &Event, state: &State, describer: &mut Describer) -> Self {
        let concerns = event.concerns;
        Self {
            id: event.id(),
            tid: event.raw.tid,
            function: event.name().into_owned(),
            wall_ns: event.raw.at_ns,
            routine: event.failed_routinely(),
            python: event.python(),
            key: event.key(),
            status: event.status,
            status_name: event.status_name().map(String::from),
            injected: event.is_injected(),
            may_wait: concerns.waits
                || concerns.transfers
                || concerns.launches
                || event
                    .library
                    .is_some_and(|function| function.waits_for_others()),
            launches: concerns.launches,
            module: event.call().and_then(|call| call.module()),
            lines: describer.describe(event, state),
        }
    }

    pub(crate) fn returned(&self, result: CUresult) -> bool {
        self.status.is_some_and(|status| status.is(result))
    }
}
