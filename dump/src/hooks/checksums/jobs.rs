//! Starts jobs, collects their results, and keeps their memory mapped for as long as they run.

use super::books::{Begun, Books, Context, Lane, Need};
use super::plan::Request;
use super::reach;
use super::scanner::{self, Scanner};
use crate::hooks::shared::exit::request_at_exit;
use crate::hooks::shared::graph_captures::GraphCaptures;
use crate::hooks::shared::stream_handle::{StreamHandle, StreamId};
use crate::os::helpers::{self, Background};
use crate::os::{Locked, clock, lock, pause};
use crate::record::{process, thread::Thread};
use crate::track::Tracker;
use crate::track::driver::{CurrentContext, Real};
use cuda_driver::DriverApi;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use trace_format::checksums::{Lack, Work};
use trace_model::Model;

/// The most lanes of a context, and so the most streams with scans under way.
const LANES: usize = 16;
/// How often our thread looks for results, and how long it stays without any.
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);
const LINGER: Duration = Duration::from_secs(1);
/// After so long without a result from the oldest job, those of other streams go first.
const OVERTAKING: Duration = Duration::from_millis(100);
/// How long a thread waits for the next result, when it must wait at all.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same when the ring is full, where giving up loses results.
const PATIENCE_FOR_ROOM: Duration = Duration::from_secs(10);

pub struct Jobs {
    pub tracker: &'static Tracker,
    pub captures: &'static GraphCaptures,
    books: Mutex<Books>,
}

impl Jobs {
    pub fn new(tracker: &'static Tracker, captures: &'static GraphCaptures) -> Self {
        Self {
            tracker,
            captures,
            books: Mutex::default(),
        }
    }

    pub fn books(&self) -> Locked<'_, Books> {
        lock(&self.books)
    }

    /// Works on the books while the allocations stand still.
    pub fn with_model<R>(&self, work: impl FnOnce(&mut Books, &Model) -> R) -> R {
        let books = &mut *self.books();
        self.tracker.allocations.read(|model| {
            let resumptions = pause::resumptions();
            if std::mem::replace(&mut books.resumptions, resumptions) != resumptions {
                books.histories.forget(model);
            }
            work(books, model)
        })
    }

    /// The scanner of the current context, which has this handle.
    pub fn scanner(&self, context: u64) -> Option<Arc<Scanner>> {
        if let Some(known) = self.books().contexts.get(&context) {
            return Some(known.as_ref()?.scanner.clone());
        }
        let _permit = self.captures.permit().filter(|_| context != 0)?;
        let warn = |error| {
            self.tracker
                .store
                .warn(format!("--checksums cannot scan: {error}"))
        };
        let scanner = Scanner::new(context).map(Arc::new).map_err(warn).ok();
        request_at_exit();
        let mut books = self.books();
        if let Entry::Vacant(place) = books.contexts.entry(context) {
            let new = |scanner| Context {
                scanner,
                lanes: Vec::new(),
                next: 0,
            };
            place.insert(scanner.map(new));
        } else {
            // Another thread was faster. The driver still knows of this one's pages.
            std::mem::forget(scanner);
        }
        Some(books.context(context)?.scanner.clone())
    }

    /// Puts a job in the queue, or else records that its work is not scanned. The stream's context
    /// must be current, and the caller must [end](Self::end) the job.
    pub fn begin(
        &'static self,
        thread: &mut Thread,
        context: u64,
        stream: StreamHandle,
        requests: &[Request],
    ) -> Option<Begun> {
        let begun = self.try_to_begin(thread, context, stream, requests);
        if begun.is_none() {
            self.with_model(|books, model| {
                for request in requests {
                    (request.regions.iter()).for_each(|region| books.histories.skip(model, region));
                }
            });
            for request in requests.iter().filter(|one| !one.is_skipped) {
                self.record_lack(thread, request.work.clone());
            }
        }
        begun
    }

    pub fn record_lack(&self, thread: &mut Thread, work: Work) {
        let lack = Some(Lack::Results);
        (self.books().queue).record(&Work { lack, ..work }, &mut thread.writer);
    }

    fn try_to_begin(
        &'static self,
        thread: &mut Thread,
        context: u64,
        stream: StreamHandle,
        requests: &[Request],
    ) -> Option<Begun> {
        let device = self.scanner(context)?.device;
        loop {
            match self.with_model(|books, model| books.begin(model, context, stream.id(), requests))
            {
                Ok(begun) => {
                    let mut books = self.books();
                    books.is_watched = books.is_watched || helpers::spawn(self);
                    return Some(begun);
                }
                Err(Need::Answers(allocations)) => {
                    let answers = allocations
                        .iter()
                        .map(|one| (one.id, reach::ask(one, device)));
                    let answers: Vec<_> = answers.collect();
                    self.books().reach.learn(context, answers.into_iter());
                }
                Err(Need::Lane(count)) => {
                    if !self.drain(thread) {
                        self.add_lane(context, stream, count)?;
                    }
                }
                Err(Need::Room) => {
                    let start = self.books().queue.progress;
                    if !self.wait(thread, PATIENCE_FOR_ROOM, |books| {
                        books.queue.progress != start
                    }) {
                        self.books()
                            .queue
                            .give_up_oldest(context, &mut thread.writer);
                    }
                }
                Err(Need::Nothing) => return None,
            }
        }
    }

    fn add_lane(&self, context: u64, stream: StreamHandle, count: usize) -> Option<()> {
        let _permit = self.captures.permit().filter(|_| count < LANES)?;
        let address = scanner::new_lane(stream).ok()?;
        self.books().context(context)?.lanes.push(Lane {
            address,
            stream: Some(stream.id()),
            // It is being cleared on that stream, so no other may take it yet.
            last_job: u64::MAX,
            is_open: false,
        });
        Some(())
    }

    pub fn end(&self, job: &Begun, is_queued: bool) {
        self.with_model(|books, model| books.end(model, job, is_queued));
    }

    /// Records the results that have come, and says whether there were any.
    pub fn drain(&self, thread: &mut Thread) -> bool {
        let queue = &mut self.books().queue;
        let before = queue.progress;
        queue.drain(&mut thread.writer);
        queue.progress != before
    }

    /// Records results until something holds, or until none has come for a while.
    fn wait(
        &self,
        thread: &mut Thread,
        patience: Duration,
        holds: impl Fn(&Books) -> bool,
    ) -> bool {
        let (mut since, mut progress) = (Instant::now(), 0);
        loop {
            let mut books = self.books();
            books.queue.drain(&mut thread.writer);
            if std::mem::replace(&mut progress, books.queue.progress) != progress {
                since = Instant::now();
            }
            match since.elapsed() {
                _ if holds(&books) => return true,
                waited if waited > patience => return false,
                waited => {
                    drop(books);
                    match waited < BETWEEN_LOOKS {
                        true => std::thread::yield_now(),
                        false => clock::sleep(BETWEEN_LOOKS),
                    }
                }
            }
        }
    }

    pub fn wait_for(&self, thread: &mut Thread, job: u64) {
        self.wait(thread, PATIENCE, |books| books.queue.has_results(job));
    }

    pub fn wait_for_all(&self, thread: &mut Thread) {
        self.wait(thread, PATIENCE, |books| books.queue.is_empty());
        self.books().queue.drain_all(&mut thread.writer);
    }

    /// Returns once no scan reads the allocations under a range, and none will. Those that are
    /// `ordered_on` a stream do not count. Gives the allocations' addresses.
    pub fn release(
        &self,
        thread: &mut Thread,
        range: Range<u64>,
        ordered_on: Option<StreamId>,
    ) -> Range<u64> {
        let range = self.with_model(|books, model| books.reach.close(model, range));
        let reader = |books: &Books| books.queue.reader_of(&range, ordered_on);
        while !self.wait(thread, PATIENCE, |books| reader(books).is_none()) {
            // Such a free must not block. The program has ordered it after every launch that uses the
            // memory, and so after their scans. Only one that held an old pointer is left.
            if ordered_on.is_some() {
                break;
            }
            // After a fault no result comes, and only the driver can tell that from a long kernel.
            let (context, last) = {
                let books = self.books();
                (reader(&books), books.last_queued_job())
            };
            if let Some((context, _permit)) = context.zip(self.captures.permit()) {
                let _context = CurrentContext::enter(context);
                // SAFETY: it takes nothing.
                let _ = unsafe { Real.cuCtxSynchronize() };
                self.books().queue.forget(context, last, &mut thread.writer);
            }
        }
        range
    }
}

/// Records results while the program makes no calls, so that a crash finds them in the trace.
impl Background for Jobs {
    fn run(&self) {
        let Some(process) = process::started() else {
            return;
        };
        crate::fast::attach(|| process);
        let (mut moved, mut progress) = (Instant::now(), 0);
        loop {
            clock::sleep(BETWEEN_LOOKS);
            let goes_on = process.with(|thread| {
                let books = &mut *self.books();
                books.queue.drain(&mut thread.writer);
                if std::mem::replace(&mut progress, books.queue.progress) != progress {
                    moved = Instant::now();
                } else if moved.elapsed() > OVERTAKING && !books.queue.is_empty() {
                    books.queue.drain_all(&mut thread.writer);
                    moved = Instant::now();
                }
                books.is_watched = !books.queue.is_empty() || moved.elapsed() < LINGER;
                books.is_watched
            });
            match goes_on {
                Some(true) => {}
                Some(false) => return,
                None => return self.books().is_watched = false,
            }
        }
    }
}
