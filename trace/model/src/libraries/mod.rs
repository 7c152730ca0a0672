//! Follows the calls of the libraries above the driver: which is open, and what each does.

mod blas;
mod cudnn;
mod deferred;
mod object;
mod objects;
mod operations;
mod types;

use crate::{CallKey, Coverage, Event};
use cuda_api::library::{Function, Membership};
use foldhash::HashMap;
use objects::Objects;
use std::sync::Arc;

/// A call of a library, with what its descriptors said at the time.
#[derive(Debug)]
pub struct LibraryCall {
    /// Which call it is.
    pub key: CallKey,
    /// Its function.
    pub function: &'static Function,
    /// Whether it returned an error that programs that work do not get.
    pub has_failed: bool,
    /// What it computes, such as `bf16 [4096×1024] × [1024×512]ᵀ + bias`, if the trace shows that.
    pub operation: Option<Arc<str>>,
    /// What is wrong with its arguments, if it failed and they show that.
    pub flaw: Option<String>,
    /// The constants that name the types of its data, sorted.
    pub types: Vec<&'static str>,
    /// Its place in a communicator.
    pub membership: Option<Membership>,
    last_inner: u64,
}

impl LibraryCall {
    /// The function and what it computes, which is the same each time that the program does the same.
    pub fn title(&self) -> String {
        let name = self.function.signature.name;
        (self.operation.as_ref()).map_or(name.to_owned(), |text| format!("{name}: {text}"))
    }

    /// That, and its place in a communicator.
    pub fn line(&self) -> String {
        let mut line = self.title();
        if let Some(place) = self.membership {
            line += if self.operation.is_some() { ", " } else { ": " };
            if place.sequence > 0 {
                line += &format!("collective {} of ", place.sequence);
            }
            line += &place.name();
            if place.size > 0 {
                line += &format!(" (rank {} of {})", place.rank, place.size);
            }
        }
        line
    }
}

/// The libraries' part of a process's state.
#[derive(Default)]
pub struct Libraries {
    /// By thread: its last call of a library, after those that this was made in.
    open: HashMap<u32, Vec<Arc<LibraryCall>>>,
    objects: Objects,
    deferred: deferred::Deferred,
}

impl Libraries {
    fn of_thread(&self, event: &Event) -> impl Iterator<Item = &Arc<LibraryCall>> {
        let calls = (!self.open.is_empty()).then(|| self.open.get(&event.raw.thread));
        calls.flatten().into_iter().flatten().rev()
    }

    /// The call that is being read, if it is a library's.
    #[inline]
    pub fn own(&self, event: &Event) -> Option<&Arc<LibraryCall>> {
        event.library?;
        self.of_thread(event)
            .find(|one| one.key.2 == event.raw.number)
    }

    /// The library's call that it was made in.
    #[inline(always)]
    pub fn parent(&self, event: &Event) -> Option<&Arc<LibraryCall>> {
        let number = Some(event.raw.number).filter(|_| !self.open.is_empty())?;
        let holds = |one: &&Arc<LibraryCall>| one.key.2 < number && number <= one.last_inner;
        event.aside(|event| self.of_thread(event).find(holds))
    }

    /// Before a pause, in which descriptors change unseen.
    pub(crate) fn forget_objects(&mut self) {
        (self.objects, self.deferred) = Default::default();
    }

    #[inline(never)]
    pub(crate) fn enter(&mut self, event: &Event, coverage: &Coverage) {
        let (Some(function), Some(call)) = (event.library, event.library_call()) else {
            return;
        };
        let facts = self.objects.facts(event, function, &call);
        // A call that is missing may have changed a descriptor.
        let is_whole = coverage.handles.is_none()
            && !event.process.meta.options.filters_functions()
            && event.raw.at_ns >= coverage.calls_from_ns;
        if is_whole && !event.failed() {
            self.objects.apply(function, &call, &facts);
        }
        let is_torn = event.is_unfinished() && !event.process.problems().is_empty();
        let is_described = function.does_work() || event.failed();
        let mut entry = LibraryCall {
            key: event.key(),
            function,
            has_failed: event.failed_really(),
            operation: is_described
                .then(|| operations::of(function, &facts))
                .flatten(),
            flaw: event.failed().then(|| blas::flaw(&facts)).flatten(),
            types: facts.types(),
            membership: call.membership(),
            last_inner: if is_torn {
                event.raw.number
            } else {
                event.raw.last_inner
            },
        };
        if is_whole && let Some(line) = self.deferred.add(event.raw.thread, &entry) {
            entry.operation = Some(line);
        }
        let open = self.open.entry(event.raw.thread).or_default();
        open.retain(|one| one.key.2 < event.raw.number && event.raw.number <= one.last_inner);
        open.truncate(trace_format::limits::NESTING);
        open.push(Arc::new(entry));
    }
}
