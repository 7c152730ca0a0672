//! Tells streams apart, although their handles are reused and default streams share theirs.

use crate::{Event, State, Stream};
use cuda_api::StreamOperand;

/// A stream in one of its lives. The lanes of a context sort together.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    /// The context that work runs in, or the primary one if that is green. 0 if it is unknown.
    pub context: u64,
    /// The green context, or 0.
    pub green: u64,
    /// Tells streams apart that had the same handle.
    pub number: u64,
    pub stream: Option<Stream>,
}

impl Lane {
    /// The first lane of a context.
    #[inline(always)]
    pub fn in_context(context: u64, state: &State) -> Self {
        let contexts = state.contexts();
        Self {
            context: contexts.owner(context),
            green: contexts.green(context).map_or(0, |(green, _)| green),
            ..Self::default()
        }
    }

    /// Work runs in its stream's context. Only a default stream belongs to the current one.
    #[inline(always)]
    pub fn of(event: &Event, handle: u64, state: &State) -> Self {
        let operand = event.function.map(|function| function.stream_operand());
        if let Some(StreamOperand::InEachItem(..)) = operand {
            // It runs on several devices, and no wait covers them all.
            return Self::default();
        }
        let stream = state.named_stream(event, handle);
        let created = state.contexts().stream(stream.handle);
        let created = created.filter(|_| state.coverage.allocations.is_none());
        let (context, number) = created.unwrap_or((stream.context, 0));
        Self {
            number,
            stream: Some(stream),
            ..Self::in_context(context, state)
        }
    }
}
