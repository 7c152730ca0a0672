//! Wraps slots of the driver's private export tables, in place.

use crate::entry::stand_ins::StandIns;
use crate::os::{self, lock, mapping::Protections, memory};
use crate::record::export_table::{self, operands};
use crate::record::hook::{Hook, Interest, Visit};
use crate::track::{Tracker, driver};
use cuda_api::{FUNCTIONS, Function};
use std::io;
use std::sync::Mutex;

/// The runtime checks the driver through this table. It is never touched.
const SELF_CHECK: &str = "d4082055";
/// A first word above this is no size. Such a table ends where its function pointers do.
const MAX_TABLE_BYTES: u64 = 16 << 10;

/// Wraps the slots that load modules, and with `--private-calls` all others.
pub struct PrivateTables {
    stand_ins: &'static StandIns,
    /// Held while the slots of a table are being changed.
    wrapping: Mutex<()>,
}

impl Hook for PrivateTables {
    fn interest(&self, function: &Function) -> Option<Interest> {
        operands(function).map(|_| Interest::Returns)
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let (open, tracker) = (&*visit.open, visit.thread.tracker);
        let (0, Some((table, _))) = (status, operands(open.function)) else {
            return;
        };
        let Some(id) = export_table::id(open) else {
            return;
        };
        // SAFETY: the call succeeded, and this is its output.
        let table = unsafe { open.output(table) };
        let id = format!("{id:08x}");
        let needed = tracker.settings.options.private_calls
            || FUNCTIONS.iter().any(|known| known.name.starts_with(&id));
        if id == SELF_CHECK || !needed || !table.is_multiple_of(8) {
            return;
        }
        let _alone = lock(&self.wrapping);
        // SAFETY: the driver gave out this table, and it is aligned.
        if let Err(cause) = os::uninterrupted(|| unsafe { self.wrap(tracker, &id, table) }) {
            tracker.store.warn(format!(
                "cannot record calls through the private table {id}: {cause}"
            ));
        }
    }
}

impl PrivateTables {
    pub fn new(stand_ins: &'static StandIns) -> Self {
        Self {
            stand_ins,
            wrapping: Mutex::default(),
        }
    }

    /// # Safety
    /// `table` must be the aligned address of one of the driver's tables of functions.
    unsafe fn wrap(&self, tracker: &Tracker, id: &str, table: u64) -> io::Result<()> {
        let (protections, stand_ins) = (Protections::read()?, self.stand_ins);
        let size = memory::checked_number(table, 8).filter(|&size| size <= MAX_TABLE_BYTES);
        for slot in u64::from(size.is_some())..size.unwrap_or(MAX_TABLE_BYTES) / 8 {
            let at = table + 8 * slot;
            let real = memory::checked_number(at, 8).unwrap_or(0);
            match (protections.is_code(real), size) {
                (true, _) => {}
                (false, Some(_)) => continue,
                (false, None) => break,
            }
            let (real, name) = (real as usize, format!("{id}[{slot}]"));
            if stand_ins.is_thunk(real) || stand_ins.is_stub(real) {
                continue;
            }
            let ours = match FUNCTIONS.iter().find(|known| known.name == name) {
                // A second table whose id only starts the same cannot share the stub.
                Some(known) if [0, real].contains(&driver::real(known.id)) => {
                    driver::set_real(known.id, real);
                    stand_ins.stub(known)
                }
                _ if tracker.settings.options.private_calls => {
                    stand_ins.thunk(tracker, &name, real)
                }
                _ => continue,
            };
            // SAFETY: the slot holds a function, for which ours stands in.
            unsafe { protections.overwrite(at, ours) }?;
        }
        Ok(())
    }
}
