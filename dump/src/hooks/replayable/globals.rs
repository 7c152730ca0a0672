//! Knows the variables that the program has looked up: how large each is, and which are managed.

use super::uses::{Memory, Use, Way};
use crate::os::lock;
use crate::record::open_call::OpenCall;
use crate::track::driver::Real;
use cuda_api::{Function, Role, id};
use cuda_driver::DriverApi;
use std::collections::BTreeMap;
use std::sync::Mutex;
use trace_format::replayable::Rows;

struct Global {
    bytes: u64,
    /// The handle of its module or library.
    owner: u64,
}

/// Each by its address.
#[derive(Default)]
pub struct Globals {
    plain: Mutex<BTreeMap<u64, Global>>,
    managed: Mutex<BTreeMap<u64, Global>>,
}

pub fn matters(function: &Function) -> bool {
    (function.roles.iter()).any(|role| matches!(role, Role::FindGlobal(..) | Role::Unload(_)))
}

impl Globals {
    /// Takes a call that has just succeeded. The program need not have asked for the size.
    pub fn apply(&self, open: &OpenCall) {
        if let [Role::Unload(owner), ..] = *open.function.roles {
            for all in [&self.plain, &self.managed] {
                lock(all).retain(|_, global| global.owner != open.word(owner));
            }
        }
        let [Role::FindGlobal(_, _, owner, name)] = *open.function.roles else {
            return;
        };
        let (owner, name, mut address, mut bytes) = (open.word(owner), open.word(name) as _, 0, 0);
        // SAFETY: the program's call has just used the owner and the name, and the others are locals.
        let (all, asked) = unsafe {
            match open.function.id {
                id::cuLibraryGetManaged => (
                    &self.managed,
                    Real.cuLibraryGetManaged(&mut address, &mut bytes, owner as _, name),
                ),
                id::cuLibraryGetGlobal => (
                    &self.plain,
                    Real.cuLibraryGetGlobal(&mut address, &mut bytes, owner as _, name),
                ),
                _ => (
                    &self.plain,
                    Real.cuModuleGetGlobal_v2(&mut address, &mut bytes, owner as _, name),
                ),
            }
        };
        let bytes = bytes as u64;
        lock(all).extend(asked.ok().map(|()| (address, Global { bytes, owner })));
    }

    pub fn size(&self, address: u64) -> Option<u64> {
        Some(lock(&self.plain).get(&address)?.bytes)
    }

    pub fn has_managed(&self) -> bool {
        !lock(&self.managed).is_empty()
    }

    /// Any kernel may use a managed variable, without a pointer to it.
    pub fn managed(&self) -> Vec<Use> {
        let given = |(&address, global): (&u64, &Global)| Use {
            rows: Rows::linear(address..address + global.bytes),
            memory: Memory::Managed(address),
            way: Way::Given,
        };
        lock(&self.managed).iter().map(given).collect()
    }
}
