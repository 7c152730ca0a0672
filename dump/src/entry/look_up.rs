//! Turns the real driver's answer to `cuGetProcAddress` into the address of our stub.

use crate::entry::stand_ins::StandIns;
use crate::os::memory;
use crate::record::hook::{Hook, Interest, Visit};
use crate::track::driver;
use cuda_api::{Argument, FUNCTIONS, Function, Role};

const MAX_NAME_BYTES: usize = 256;

pub struct LookUp(pub &'static StandIns);

/// The arguments that hold the name and get the address.
fn operands(function: &Function) -> Option<(Argument, Argument)> {
    function.roles.iter().find_map(|role| match *role {
        Role::LookUp(name, address) => Some((name, address)),
        _ => None,
    })
}

impl Hook for LookUp {
    fn interest(&self, function: &Function) -> Option<Interest> {
        operands(function).map(|_| Interest::Returns)
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let open = &*visit.open;
        let (0, Some((name, function))) = (status, operands(open.function)) else {
            return;
        };
        // SAFETY: the call succeeded, and this is its output.
        let real = unsafe { open.output(function) } as usize;
        // A driver that finds its functions by their exported names can find ours.
        if real == 0 || self.0.is_stub(real) {
            return;
        }
        let name = memory::text(open.word(name), MAX_NAME_BYTES).unwrap_or_default();
        let name = String::from_utf8_lossy(&name);
        let ours = match exported_at(real, &name) {
            Some(known) => self.0.stub(known),
            None => self.0.thunk(visit.thread.tracker, &name, real),
        };
        // SAFETY: the driver has just written a pointer there.
        unsafe { memory::replace(open.word(function), ours) };
    }
}

/// The function that the driver exports at an address.
fn exported_at(address: usize, asked: &str) -> Option<&'static Function> {
    let there: Vec<_> = FUNCTIONS
        .iter()
        .filter(|function| driver::real(function.id) == address)
        .collect();
    if let [only] = there[..] {
        return Some(only);
    }
    // Some drivers give several names one body. The newest version has the widest arguments.
    let is_variant = |name: &str| {
        name.strip_prefix(asked)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    there
        .into_iter()
        .filter(|function| is_variant(function.name))
        .max_by_key(|function| (!function.name.contains("_pt"), function.name))
}
