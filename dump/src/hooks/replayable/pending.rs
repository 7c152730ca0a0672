//! Knows which work on host memory may still be running, without ever waiting for it.
//!
//! The GPU raises a flag behind such work. When a call tells the program that work has ended, the
//! flag is up, and the program has not touched the results yet. That is when they are hashed.

use super::uses::{Memory, Use, Way};
use crate::hooks::shared::{span::read_rows, stream_handle::StreamHandle};
use crate::os::lock;
use crate::track::driver::{CurrentContext, Real, current_context};
use crate::track::marks::pinned::Pinned;
use cuda_driver::DriverApi;
use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use trace_format::replayable::{self, Digest, GRANULE_BYTES, Item, Rows};

/// How many flags a context has. Work that is older than as many tickets is forgotten.
const FLAGS: u64 = 4096;
/// A program can also learn from memory that a kernel has ended. Memory up to this size is
/// then saved again, although no call has waited.
const SMALL_BYTES: u64 = 1 << 20;

/// Pinned memory up to this size may be a signal, which the host gives to a running kernel.
const SIGNAL_BYTES: u64 = 64;

#[derive(Default)]
pub struct Flags {
    by_context: Mutex<HashMap<u64, Pinned>>,
    tickets: AtomicU64,
}

pub struct Flag {
    pub ticket: u64,
    word: &'static AtomicU32,
}

impl Flags {
    /// Has the GPU raise a flag behind the work on a stream.
    pub fn raise_behind(&self, stream: StreamHandle) -> Option<Flag> {
        let _context = stream.context().map(CurrentContext::enter);
        let context = current_context();
        let known = lock(&self.by_context).get(&context).copied();
        let pinned = known
            .filter(|pinned| Pinned::is_registered(pinned.device))
            .or_else(|| {
                Pinned::new(FLAGS as usize)
                    .inspect(|new| _ = lock(&self.by_context).insert(context, *new))
            })?;
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed) + 1;
        let (place, value) = (ticket % FLAGS, ticket as u32);
        // SAFETY: the program's call uses the stream, and the word is ours.
        unsafe { Real.cuStreamWriteValue32_v2(stream.raw(), pinned.device + 4 * place, value, 0) }
            .ok()?;
        let word = &pinned.host[place as usize];
        Some(Flag { ticket, word })
    }
}

struct Work {
    flag: Flag,
    /// Each with whether it is the last to write its memory.
    uses: Vec<(Use, bool)>,
    /// What may be signals, with their digests at the launch.
    signals: Vec<(Rows, Vec<Digest>)>,
}

impl Work {
    fn is_done(&self) -> bool {
        self.flag.word.load(Ordering::Acquire) == self.flag.ticket as u32
    }

    fn overlapping(&self, rows: Rows) -> impl Iterator<Item = &Use> {
        (self.uses.iter().map(|one| &one.0)).filter(move |one| one.rows.overlaps(&rows))
    }
}

#[derive(Default)]
pub struct Pending {
    works: VecDeque<Work>,
    /// The granules that a replay has in each allocation that kernels are given, by its id.
    known: HashMap<u64, Vec<Digest>>,
    /// The items that no call has taken yet.
    untold: Vec<u8>,
}

fn granules(rows: Rows) -> Option<Vec<Digest>> {
    replayable::granules(rows.bytes(), |offset, into| read_rows(rows, offset, into)).ok()
}

impl Pending {
    pub fn has_outputs(&self) -> bool {
        self.works
            .iter()
            .flat_map(|work| &work.uses)
            .any(|one| one.1)
    }

    /// Moves what has been found out into a call's items.
    pub fn tell(&mut self, items: &mut Vec<u8>) {
        items.append(&mut self.untold);
    }

    fn take_known(&mut self, one: &Use) -> Option<Vec<Digest>> {
        let (Memory::Pinned(id) | Memory::Managed(id)) = one.memory else {
            return None;
        };
        self.known.remove(&id)
    }

    /// The parts of some memory that must be saved before work reads it.
    pub fn news(&mut self, one: &Use) -> Vec<Rows> {
        let known = self.take_known(one);
        if matches!(one.way, Way::Written | Way::Filled) {
            return Vec::new();
        }
        let mut is_being_written = false;
        self.works.retain(|work| {
            let is_cheap = |other: &Use| !other.writes() || other.rows.bytes() <= SMALL_BYTES;
            let is_met = work.overlapping(one.rows).next().is_some();
            if is_met && work.overlapping(one.rows).all(is_cheap) && work.is_done() {
                Item::Done(work.flag.ticket).write(&mut self.untold);
                return false;
            }
            is_being_written |= work.overlapping(one.rows).any(Use::writes);
            true
        });
        match known
            .filter(|_| one.way == Way::Given)
            .and_then(|known| Some((known, granules(one.rows)?)))
        {
            _ if is_being_written => Vec::new(),
            Some((known, now)) => changed(one.rows, &known, &now),
            None => vec![one.rows],
        }
    }

    /// Takes word that some memory is being written again, so that earlier results in it are gone.
    pub fn overwrite(&mut self, new: &Use) {
        self.take_known(new);
        let earlier = self.works.iter_mut().flat_map(|work| &mut work.uses);
        earlier.for_each(|(one, is_last)| *is_last &= !one.rows.overlaps(&new.rows));
    }

    pub fn add(&mut self, flag: Flag, uses: Vec<Use>) {
        uses.iter()
            .filter(|one| one.writes())
            .for_each(|one| self.overwrite(one));
        while self
            .works
            .front()
            .is_some_and(|old| old.flag.ticket + FLAGS <= flag.ticket)
        {
            self.works.pop_front();
        }
        let is_result = |one: &Use| matches!(one.way, Way::Written | Way::Given);
        let may_be_signal = |one: &&Use| {
            one.way == Way::Given
                && matches!(one.memory, Memory::Pinned(_))
                && one.rows.bytes() <= SIGNAL_BYTES
        };
        let signals = uses.iter().filter(may_be_signal);
        let signals = signals
            .filter_map(|one| Some((one.rows, granules(one.rows)?)))
            .collect();
        let uses = uses.into_iter().map(|one| (one, is_result(&one))).collect();
        self.works.push_back(Work {
            flag,
            uses,
            signals,
        });
    }

    /// The signals that have changed since their launch, before the program waits. Either side may
    /// have written one, so it is saved and not compared.
    pub fn signals(&mut self) -> Vec<Rows> {
        let mut changed = Vec::new();
        for work in &mut self.works {
            let has_changed = |(rows, then): &mut (Rows, _)| granules(*rows).as_ref() != Some(then);
            changed.extend(work.signals.extract_if(.., has_changed).map(|one| one.0));
        }
        // Other work may need what a kernel wrote.
        changed.retain(|rows| {
            self.works
                .iter()
                .filter(|work| work.overlapping(*rows).next().is_some())
                .count()
                == 1
        });
        let results = self.works.iter_mut().flat_map(|work| &mut work.uses);
        results.for_each(|(one, is_last)| *is_last &= !changed.contains(&one.rows));
        changed
    }

    /// Takes the digests of the work that has ended.
    pub fn settle(&mut self) {
        // The newest is looked at first, so whatever it waited for is found done too.
        let (done, running): (Vec<_>, Vec<_>) = self.works.drain(..).rev().partition(Work::is_done);
        self.works.extend(running.into_iter().rev());
        (done.iter().rev()).for_each(|work| Item::Done(work.flag.ticket).write(&mut self.untold));
        for work in done.iter().rev() {
            for (one, _) in work.uses.iter().filter(|one| one.1) {
                let is_busy =
                    (self.works.iter()).any(|other| other.overlapping(one.rows).any(Use::writes));
                let Some(granules) = (!is_busy).then(|| granules(one.rows)).flatten() else {
                    continue;
                };
                Item::Output(work.flag.ticket, one.rows, replayable::digest_of(&granules))
                    .write(&mut self.untold);
                if let (Way::Given, Memory::Pinned(id) | Memory::Managed(id)) =
                    (one.way, one.memory)
                {
                    self.known.insert(id, granules);
                }
            }
        }
    }

    /// Forgets an allocation that is about to be freed.
    pub fn forget(&mut self, whole: &Use) {
        self.take_known(whole);
        (self.works.iter_mut())
            .for_each(|work| work.uses.retain(|one| one.0.memory != whole.memory));
    }

    pub fn forget_all(&mut self) {
        *self = Self::default();
    }
}

/// The runs of granules that differ.
fn changed(whole: Rows, known: &[Digest], now: &[Digest]) -> Vec<Rows> {
    let mut parts: Vec<Rows> = Vec::new();
    let starts = whole.range().step_by(GRANULE_BYTES);
    for (start, _) in starts
        .zip(known.iter().zip(now))
        .filter(|(_, (known, now))| known != now)
    {
        let part = Rows::linear(start..whole.range().end.min(start + GRANULE_BYTES as u64));
        match parts.last_mut().filter(|last| last.range().end == start) {
            Some(last) => last.width += part.width,
            None => parts.push(part),
        }
    }
    parts
}
