//! Finds the work that a run's last call depends on.
//!
//! Work depends on all earlier work that may have written a tensor or an allocation that it uses.
//! A pointer in memory hides such a use, so a reduction counts only once a replay has confirmed it.

use crate::Reduce;
use crate::treatment;
use cuda_api::{Call, Role};
use foldhash::HashSet;
use trace_model::{MemoryKind, Model, Visit};

/// If more than one launch in so many remains, the reduced trace starts from saved memory.
const GOOD_SHARE: usize = 10;

/// A tensor or an allocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unit {
    Block(u64),
    Allocation(u64),
}

struct Work {
    position: u64,
    /// The position of the last wait before it that succeeded.
    last_wait: u64,
    is_launch: bool,
    /// Each with whether it may be written. Nothing if any memory may be used.
    units: Option<Vec<(Unit, bool)>>,
}

#[derive(Default)]
pub struct Works {
    all: Vec<Work>,
    last_wait: u64,
    /// Whether the last call read is the last of `all`, and succeeded.
    ends_in_work: bool,
}

pub struct Reduction {
    /// The positions of the work that is left out, in order.
    dropped: Vec<u64>,
    /// The position of the call before which recording begins.
    pub start: u64,
}

impl Reduction {
    pub fn drops(&self, position: u64) -> bool {
        self.dropped.binary_search(&position).is_ok()
    }
}

fn unit(model: &Model, address: u64) -> Option<Unit> {
    let block = model
        .sure_block(address)
        .map(|found| Unit::Block(found.0.id));
    block.or_else(|| Some(Unit::Allocation(model.find(address)?.0.id)))
}

fn units(model: &Model, call: &Call) -> Option<Vec<(Unit, bool)>> {
    (!call.function.does(Role::LaunchGraph)).then_some(())?;
    let mut units = Vec::new();
    for transfer in trace_model::transfers(call) {
        for (side, is_written) in transfer
            .source
            .map(|side| (side, false))
            .into_iter()
            .chain([(transfer.destination, true)])
        {
            // Kernels reach arrays and globals without a pointer.
            let address = side.address()?;
            if model
                .find(address)
                .is_some_and(|found| found.0.kind == MemoryKind::Global)
            {
                return None;
            }
            units.extend(unit(model, address).map(|unit| (unit, is_written)));
        }
    }
    for launch in call.kernels() {
        let words = trace_model::words(launch.bytes, 0);
        units.extend(words.filter_map(|(_, word)| Some((unit(model, word)?, true))));
    }
    Some(units)
}

impl Works {
    pub fn take(&mut self, position: u64, visit: Visit, call: &Call) {
        let is_work = treatment::is_work(visit.event, call, visit.state);
        self.ends_in_work = is_work && call.succeeded();
        if is_work {
            self.all.push(Work {
                position,
                last_wait: self.last_wait,
                is_launch: visit.event.concerns.launches,
                units: visit.state.model().and_then(|model| units(model, call)),
            });
        }
        let is_blocking = visit.event.concerns.transfers
            && !call.function.name.contains("Async")
            && call.function.name.contains("DtoH");
        if call.succeeded() && (treatment::drains(call.function) || is_blocking) {
            self.last_wait = position;
        }
    }

    /// A launch or a copy depends on its memory. Any other call depends on the work that no wait had
    /// seen end.
    pub fn reduce(self, how: Reduce) -> Reduction {
        let launches = || self.all.iter().filter(|work| work.is_launch);
        let first_root = match self.ends_in_work {
            true => self.all.last().map_or(0, |last| last.position),
            false => launches().next_back().map_or(0, |last| last.last_wait + 1),
        };
        let (mut needed, mut needs_all) = (HashSet::default(), matches!(how, Reduce::Early));
        let (mut dropped, mut kept_launches, mut start) = (Vec::new(), 0, None);
        for work in self.all.iter().rev() {
            let is_written = |units: &Vec<(Unit, bool)>| {
                units.iter().any(|one| one.1 && needed.contains(&one.0))
            };
            if needs_all
                || work.position >= first_root
                || work.units.as_ref().is_none_or(is_written)
            {
                needed.extend(work.units.iter().flatten().map(|one| one.0));
                needs_all |= work.units.is_none() && work.is_launch;
                kept_launches += usize::from(work.is_launch);
                start = start.or(work.is_launch.then_some(work.last_wait + 1));
            } else {
                dropped.push(work.position);
            }
        }
        dropped.reverse();
        let start = start.filter(|_| {
            kept_launches * GOOD_SHARE > launches().count()
                && (needs_all || kept_launches > GOOD_SHARE)
        });
        Reduction {
            dropped,
            start: start.unwrap_or(1),
        }
    }
}
