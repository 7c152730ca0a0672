//! Numbers large allocations, applies the heuristic to them, and writes the object list.

use super::registry::{self, Object};
use crate::call::Call;
use crate::os::process;
use crate::settings::{Force, SETTINGS};
use blas_shared::objects::{self, Event, EventKind};
use blas_shared::options::Heuristic;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static ORACLE: OnceLock<BTreeSet<u64>> = OnceLock::new();
static MADE: AtomicU64 = AtomicU64::new(0);

pub fn is_on() -> bool {
    SETTINGS.track.is_some() || SETTINGS.heuristic != Heuristic::Never
}

/// Only the first process of a run `reports` what is wrong with the file.
pub fn load_oracle(reports: bool) {
    let Heuristic::Oracle(file) = &SETTINGS.heuristic else {
        return;
    };
    match objects::read_oracle(file) {
        Ok((on_device, bad_lines)) => {
            bad_lines.iter().filter(|_| reports).for_each(process::say);
            ORACLE.get_or_init(|| on_device);
        }
        Err(_) if !reports => {}
        Err(error) => process::say(format_args!(
            "cannot read the oracle {}: {error}",
            file.display()
        )),
    }
}

/// Numbers a large allocation, and tells whether it belongs in managed memory.
pub fn number() -> (u64, bool) {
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
pub fn note(kind: EventKind, function: &str, address: usize, object: &Object) {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let Some(path) = SETTINGS.track.as_ref().filter(|_| !process::is_forked()) else {
        return;
    };
    let event = Event {
        kind,
        nth: object.nth,
        address,
        function,
        size: object.size as u64,
        // SAFETY: it takes nothing and cannot fail.
        thread: unsafe { libc::syscall(libc::SYS_gettid) } as u64,
        nanoseconds: process::now(),
    };
    let file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path);
    let write = |mut file: std::fs::File| file.write_all(format!("{event}\n").as_bytes());
    if let Err(error) = process::writing(|| file.and_then(write))
        && !HAS_FAILED.swap(true, Relaxed)
    {
        process::say(format_args!("cannot write {}: {error}", path.display()));
    }
}

/// Which of a call's arrays the GPU can use where they are. Also notes that their objects were used.
pub fn residents(call: &Call) -> [bool; 3] {
    let mut is_resident = [false; 3];
    if !is_on() {
        return is_resident;
    }
    for operand in call.operands().filter(|it| it.is_read || it.is_written) {
        let span = operand.region.span();
        let found = registry::with(|all| {
            let (address, object) = all.range_mut(..=span.start).next_back()?;
            let room = object.block.map_or(object.size, |block| block.capacity);
            (span.end <= address + room)
                .then(|| (*address, object.first_use(call.routine), *object))
        });
        let Some((address, is_first, object)) = found else {
            continue;
        };
        if is_first {
            note(EventKind::Used, call.routine.name(), address, &object);
        }
        // A CPU's BLAS takes complex numbers at half of the alignment that a GPU needs.
        is_resident[operand.slot] = object.block.is_some()
            && span.start % operand.region.element == 0
            && !(call.conjugates_vectors && operand.is_vector);
    }
    // Two results must not change one without the other, as they would if a copy failed.
    let results = || call.operands().filter(|it| it.is_written);
    if results().any(|it| !is_resident[it.slot]) {
        results().for_each(|it| is_resident[it.slot] = false);
    }
    is_resident
}
