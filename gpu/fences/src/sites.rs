//! The fences and accesses that reading a kernel finds.

use crate::effect::Effect;
use crate::place::Place;
use ptx_parser::ast::Span;

/// A fence at device or system scope. The copies that unrolling makes of one are one.
#[derive(Clone, Debug)]
pub struct Fence {
    /// Such as `membar.gl`.
    pub instruction: String,
    /// Where its first copy stands.
    pub place: Place,
    /// Whether its scope is the system.
    pub is_system: bool,
    /// Whether a barrier of the whole block stands next to each copy, with no access between.
    pub is_beside_barrier: bool,
    pub(crate) copies: Vec<Instance>,
}

/// One copy of a fence in the PTX.
#[derive(Clone, Copy, Debug)]
pub struct Instance {
    pub span: Span,
    /// The part of the statement before its opcode.
    pub guard: Span,
}

/// An instruction that may access global memory.
#[derive(Clone, Debug)]
pub struct Access {
    /// Such as `ld.global.u32`.
    pub instruction: String,
    /// Where it stands.
    pub place: Place,
    /// Whether it may write.
    pub writes: bool,
    /// Whether it is neither volatile nor atomic between blocks.
    pub is_plain: bool,
    /// Whether it is an `atom` that the GPU may run as a `red`, since its result is not used.
    pub may_be_reduction: bool,
}

/// A decision on a flag's value, by which a thread may pass over an access.
pub struct Poll {
    /// The number of that access.
    pub access: u32,
    /// The fences that depend on the same decision. If one ran, the flag was seen.
    pub fences: Vec<usize>,
}

/// What the reachable code does anywhere.
#[derive(Default)]
pub struct Uses {
    pub warp_barriers: bool,
    pub parameter_addresses: bool,
    /// It synchronises with something outside the GPU.
    pub system_scope: bool,
    /// It reads atomics, flags or clocks, so its results may depend on timing.
    pub timing: bool,
    /// The number of an instruction that reaches other blocks' shared memory.
    pub cluster_memory: Option<u32>,
    pub polls: Vec<Poll>,
}

/// What to do about one instruction.
pub struct Hook {
    pub effect: Effect,
    /// The index of its fence, or the number of its access.
    pub number: u32,
}
