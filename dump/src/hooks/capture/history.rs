//! Remembers what earlier calls set up for a launch, where the driver cannot be asked later.

use crate::os::{Locked, lock};
use crate::record::hook::Visit;
use cuda_api::{Argument, Call, Function, Role, id};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use trace_format::capsule::limits;

/// The `CUjit_option`s that change the code, and whose values are numbers.
const JIT_OPTIONS: [u64; 13] = [0, 1, 7, 11, 13, 14, 21, 22, 23, 24, 31, 32, 33];

#[derive(Default)]
pub struct History(Mutex<Known>);

#[derive(Default)]
pub struct Known {
    /// The block and the shared bytes that `cuLaunchGrid` will use, by function.
    pub shapes: BTreeMap<u64, ([u32; 3], u32)>,
    /// By module number.
    pub jit_options: BTreeMap<u32, Vec<(u32, u64)>>,
    /// The numbers of the modules whose texture or surface references the program asked for.
    pub with_references: BTreeSet<u32>,
}

fn jit_options(call: &Call) -> Option<Vec<(u32, u64)>> {
    let names = call.named("options").or(call.named("jitOptions"))?;
    let values = (call.named("optionValues")).or(call.named("jitOptionsValues"))?;
    let pairs = (names.items().zip(values.items())).filter_map(|(name, value)| {
        let name = name.number().filter(|name| JIT_OPTIONS.contains(name))?;
        Some((name as u32, u64::from(value.number()? as u32)))
    });
    Some(pairs.take(limits::SETTINGS).collect())
}

impl History {
    pub fn follows(function: &Function) -> bool {
        let loads = |role: &Role| matches!(role, Role::LoadImage(..) | Role::LoadFile(..));
        let others = [
            id::cuFuncSetBlockShape,
            id::cuFuncSetSharedSize,
            id::cuModuleGetTexRef,
            id::cuModuleGetSurfRef,
        ];
        function.roles.iter().any(loads) || others.contains(&function.id)
    }

    /// Not to be held across a driver call.
    pub fn known(&self) -> Locked<'_, Known> {
        lock(&self.0)
    }

    pub fn after(&self, visit: &Visit) -> Option<()> {
        let call = Some(visit.call).filter(|call| call.succeeded())?;
        let word = |index| call.word(Argument(index));
        match call.function.id {
            id::cuFuncSetBlockShape => {
                self.known().shapes.entry(word(0)).or_default().0 =
                    [1, 2, 3].map(|at| word(at) as u32)
            }
            id::cuFuncSetSharedSize => {
                self.known().shapes.entry(word(0)).or_default().1 = word(1) as u32
            }
            id::cuModuleGetTexRef | id::cuModuleGetSurfRef => {
                let module = visit.thread.tracker.kernels.module_number(word(1))?;
                self.known().with_references.insert(module);
            }

            _ => {
                let options = jit_options(call).filter(|options| !options.is_empty())?;
                self.known().jit_options.insert(call.module()?, options);
            }
        }
        Some(())
    }
}
