//! A single call that a summary keeps.

use crate::describe::Describer;
use cuda_api::Status;
use serde::Serialize;
use trace_model::{CallKey, Event, State};

/// A single call that is worth showing.
#[derive(Debug, Serialize)]
pub struct Notable {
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
    /// Which call it is.
    #[serde(skip)]
    pub key: CallKey,
    /// What it returned.
    #[serde(skip)]
    pub status: Option<Status>,
    /// Whether that comes from `--inject`.
    #[serde(skip)]
    pub injected: bool,
}

impl Notable {
    pub(crate) fn of(event: &Event, state: &State, describer: &mut Describer) -> Self {
        Self {
            tid: event.raw.tid,
            function: event.name().into_owned(),
            wall_ns: event.raw.at_ns,
            routine: false,
            key: event.key(),
            status: event.status,
            injected: event.is_injected(),
            module: event.call().and_then(|call| call.module()),
            lines: describer.describe(event, state),
        }
    }
}
