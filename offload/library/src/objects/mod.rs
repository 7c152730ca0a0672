//! Tracks large allocations, and places those that the heuristic picks in managed memory.

mod allocator;
pub mod fork;
mod managed;
mod registry;

pub use registry::Ours;

use crate::call::Call;
use crate::process;
use crate::settings::{Force, SETTINGS};
use blas_shared::objects::{self, Event, Happening};
use blas_shared::options::Heuristic;
use registry::Object;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use managed::{any_managed, finish};

static ORACLE: OnceLock<BTreeSet<u64>> = OnceLock::new();
static MADE: AtomicU64 = AtomicU64::new(0);

pub fn is_wanted() -> bool {
    SETTINGS.track.is_some() || SETTINGS.heuristic != Heuristic::Never
}

/// Only the first process of a run `complains`.
pub fn start(complains: bool) {
    if let Heuristic::Oracle(file) = &SETTINGS.heuristic {
        let (on_device, complaints) = objects::read_oracle(file).unwrap_or_else(|error| {
            let why = format!("cannot read the oracle {}: {error}", file.display());
            (BTreeSet::new(), vec![why])
        });
        complaints
            .iter()
            .filter(|_| complains)
            .for_each(process::say);
        ORACLE.get_or_init(|| on_device);
    }
    allocator::start((is_wanted() && registry::start()).then_some(SETTINGS.large));
}

/// Numbers a large allocation, and tells whether it belongs in managed memory.
fn number() -> (u64, bool) {
    let nth = MADE.fetch_add(1, Relaxed);
    let is_picked = match SETTINGS.heuristic {
        Heuristic::Always => true,
        Heuristic::Never => false,
        // The program's own random numbers must not move on.
        Heuristic::Random => (process::now() ^ nth).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63 == 1,
        Heuristic::Oracle(_) => ORACLE.get().is_some_and(|oracle| oracle.contains(&nth)),
    };
    (nth, is_picked && SETTINGS.force != Some(Force::Cpu))
}

/// Adds a line to the object list.
fn note(happening: Happening, function: &str, address: usize, object: &Object) {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let Some(path) = SETTINGS.track.as_ref().filter(|_| !process::is_forked()) else {
        return;
    };
    let event = Event {
        happening,
        nth: object.nth,
        address,
        function,
        size: object.size as u64,
        // SAFETY: it takes nothing and cannot fail.
        thread: unsafe { libc::gettid() } as u64,
        nanoseconds: process::now(),
    };
    let file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(format!("{event}\n").as_bytes()))
        && !HAS_FAILED.swap(true, Relaxed)
    {
        process::say(format_args!("cannot write {}: {error}", path.display()));
    }
}

/// Which of a call's arrays the GPU can use where they are. Also notes that their objects were used.
pub fn residents(call: &Call) -> [bool; 3] {
    let mut is_resident = [false; 3];
    if !is_wanted() {
        return is_resident;
    }
    for operand in call.operands().filter(|it| it.is_read || it.is_written) {
        let span = operand.region.span();
        let found = registry::with(|all| {
            let (address, object) = all.range_mut(..=span.start).next_back()?;
            let room = object.block.map_or(object.size, |block| block.capacity());
            (span.end <= address + room)
                .then(|| (*address, object.first_use(call.routine), *object))
        });
        let Some((address, is_first, object)) = found else {
            continue;
        };
        if is_first {
            note(Happening::Used, call.routine.name(), address, &object);
        }
        // A CPU's BLAS takes complex numbers at half of the alignment that a GPU needs.
        is_resident[operand.slot] = object.block.is_some()
            && span.start % operand.region.element == 0
            && !(call.conjugates_vectors && operand.is_vector);
    }
    // Two results must not change one without the other, as they would if a copy failed.
    if call
        .operands()
        .any(|it| it.is_written && !is_resident[it.slot])
    {
        call.operands()
            .filter(|it| it.is_written)
            .for_each(|it| is_resident[it.slot] = false);
    }
    is_resident
}
