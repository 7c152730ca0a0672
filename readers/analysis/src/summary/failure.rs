//! A failed call, with the facts around it that may explain it.

use super::code_handles::{Code, Raised};
use super::holders::Held;
use crate::notable::Notable;
use cuda_api::{Function, Geometry, MemoryKind, Role, id};
use trace_model::Concerns;

/// What a call is for, as far as that tells whether a program got over a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Start,
    Load,
    /// Looks for a kernel or a variable by name.
    Find,
    Allocate,
    Transfer,
    Launch,
    /// Has a library compute or communicate.
    Compute,
    Wait,
    /// Gives something back, names an error or only asks. Programs do that while they give up, too.
    Passive,
    Other,
}

impl Purpose {
    pub fn of(function: &Function) -> Self {
        use Role::*;
        let concerns = Concerns::of(function);
        let by_role = function.roles.iter().find_map(|role| match role {
            Init => Some(Self::Start),
            FindKernel(..) | FindGlobal(..) => Some(Self::Find),
            Allocate(..) | AllocateRows(..) | CreateArray(..) => Some(Self::Allocate),
            Query | Free(_) | Unmap(..) | EndHandle(_) | EndContext | ReleasePrimary(_) => {
                Some(Self::Passive)
            }
            SetContext(_) | PushContext(_) | PopContext => Some(Self::Passive),
            _ => None,
        });
        match function.id {
            _ if concerns.launches => Self::Launch,
            _ if concerns.transfers => Self::Transfer,
            _ if concerns.loads => Self::Load,
            _ if concerns.waits => Self::Wait,
            id::cuMemCreate => Self::Allocate,
            id::cuGetErrorName | id::cuGetErrorString => Self::Passive,
            _ => by_role.unwrap_or(Self::Other),
        }
    }
}

/// Whether a function allocates the host's memory.
pub fn allocates_on_host(function: &Function) -> bool {
    function.roles.iter().any(|role| {
        matches!(
            role,
            Role::Allocate(MemoryKind::Pinned | MemoryKind::Registered, ..)
        )
    })
}

#[derive(Debug)]
pub struct Failure {
    pub call: Notable,
    pub purpose: Purpose,
    /// The first argument, which for a copy or a memset is its destination.
    pub target: u64,
    pub code: Code,
    /// If it launches a kernel or puts one in a graph: the kernel's id, if known, and how.
    pub launch: Option<(Option<u32>, Geometry)>,
    pub raised: Raised,
    /// The limit on a kernel's dynamic shared memory that it sets.
    pub shared_limit: Option<u64>,
    pub asked_bytes: Option<u64>,
    /// What the process held, if it ran out of memory.
    pub held: Option<Held>,
    /// The free and the total bytes of the device, if the program asked right afterwards.
    pub free_and_total: Option<(u64, u64)>,
    /// It as a library's call, if it is one.
    pub library: Option<std::sync::Arc<trace_model::LibraryCall>>,
    /// What the driver logged for it.
    pub driver_log: Vec<String>,
    /// Whether a load, an allocation or a copy succeeded after it.
    pub work_followed: bool,
    /// Whether a wait did.
    pub wait_followed: bool,
    /// Whether a pause in recording did, which may hide a retry.
    pub pause_followed: bool,
    /// A call that failed because of it. A launch or copy is preferred, and else the last.
    pub sequel: Option<Box<Failure>>,
    /// A call that failed right before it, and that it does not follow from.
    pub prelude: Option<Notable>,
}

impl Failure {
    /// The launch, copy, memset or computation that was not done: this call, or its sequel.
    pub fn lost_work(&self) -> Option<&Self> {
        match self.purpose {
            Purpose::Launch | Purpose::Transfer | Purpose::Compute => Some(self),
            _ => self.sequel.as_ref()?.lost_work(),
        }
    }

    /// Whether it accounts for a kernel that is then not found, or matters more than that.
    pub fn outweighs_a_search(&self) -> bool {
        matches!(self.purpose, Purpose::Start | Purpose::Load) || self.lost_work().is_some()
    }
}
