//! Follows which module and kernel each handle stands for, to say what a failed call was about.

use crate::limits::HANDLES;
use cuda_api::schema::Shape;
use cuda_api::{Argument, Call, Function, Role, id};
use cuda_types::CUfunction_attribute as Attribute;
use foldhash::HashMap;
use std::sync::Arc;
use trace_format::read::Process;

/// A module, or a kernel or variable in one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Code {
    pub module: Option<u32>,
    pub symbol: Option<Arc<str>>,
}

/// The limits of a kernel that a program can raise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Raised {
    pub dynamic_shared_bytes: Option<u64>,
    pub large_clusters: bool,
}

#[derive(Default)]
pub struct CodeHandles {
    handles: HashMap<u64, Code>,
    raised: HashMap<Code, Raised>,
}

fn sets_attribute(function: &Function) -> bool {
    [id::cuFuncSetAttribute, id::cuKernelSetAttribute].contains(&function.id)
}

/// The attribute of a kernel that a call sets, and its value.
fn attribute_set(call: &Call) -> Option<(Attribute, u64)> {
    sets_attribute(call.function).then_some(())?;
    let value = call.named("value").or_else(|| call.named("val"))?;
    let attribute = call.named("attrib")?.number()?;
    Some((Attribute(attribute as u32), value.number()?))
}

/// The limit on a kernel's dynamic shared memory that a call sets.
pub fn shared_limit_set(call: &Call) -> Option<u64> {
    let (attribute, bytes) = attribute_set(call)?;
    (attribute == Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES).then_some(bytes)
}

/// The name of the kernel or variable that a call looks for.
fn symbol_sought(call: &Call) -> Option<Arc<str>> {
    let name = call.function.roles.iter().find_map(|role| match *role {
        Role::FindKernel(.., name) | Role::FindGlobal(.., name) => call.value(name),
        _ => None,
    })?;
    Some(String::from_utf8_lossy(name.bytes()).into())
}

impl CodeHandles {
    pub fn follows(function: &Function) -> bool {
        use Role::*;
        let gives_a_handle = |role: &Role| {
            matches!(role, LoadImage(..) | LoadFile(..) | ModuleOfLibrary(..))
                || matches!(role, LinkImage(..) | LinkFile(..))
                || matches!(role, FindKernel(..) | FunctionOfKernel(..))
        };
        sets_attribute(function) || function.roles.iter().any(gives_a_handle)
    }

    /// Takes a call that succeeded.
    pub fn add(&mut self, process: &Process, call: &Call) {
        if self.handles.len().max(self.raised.len()) >= HANDLES {
            *self = Self::default();
        }
        let code = self.concerned(process, call);
        if let Some((attribute, value)) = attribute_set(call) {
            let raised = self.raised.entry(code).or_default();
            match attribute {
                Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                    raised.dynamic_shared_bytes = Some(value);
                }
                Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                    raised.large_clusters = value != 0;
                }
                _ => {}
            }
            return;
        }
        let number = |argument: Argument| call.value(argument)?.number();
        let handle = call.function.roles.iter().find_map(|role| match *role {
            Role::LoadImage(_, made) | Role::LoadFile(_, made) => number(made),
            Role::ModuleOfLibrary(made, _) | Role::FunctionOfKernel(made, _) => number(made),
            Role::FindKernel(_, made, ..) => number(made),
            Role::LinkImage(state, ..) | Role::LinkFile(state, _) => number(state),
            _ => None,
        });
        self.handles.extend(handle.map(|handle| (handle, code)));
    }

    /// The code that a call loads, launches, looks for or names by a handle.
    pub fn concerned(&self, process: &Process, call: &Call) -> Code {
        let launched = call.kernels().next();
        if let Some(kernel) = launched.and_then(|one| process.catalog.kernels.get(&one.kernel)) {
            return Code {
                module: kernel.module,
                symbol: Some(kernel.name.as_str().into()),
            };
        }
        let named = call.arguments().find_map(|(_, value)| match value.shape {
            Shape::Handle("CUmodule" | "CUlibrary" | "CUfunction" | "CUkernel" | "CUlinkState")
            | Shape::Kernel(_) => self.handles.get(&value.number()?),
            _ => None,
        });
        let named = named.cloned().unwrap_or_default();
        Code {
            module: call.module().or(named.module),
            symbol: symbol_sought(call).or(named.symbol),
        }
    }

    pub fn raised(&self, kernel: &Code) -> Raised {
        self.raised.get(kernel).copied().unwrap_or_default()
    }
}
