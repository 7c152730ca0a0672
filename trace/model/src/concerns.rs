//! Sorts functions by what their calls matter for, so that a reader decodes only those that it needs.

use crate::Model;
use cuda_api::{FUNCTION_COUNT, FUNCTIONS, Function, Role};
use std::sync::LazyLock;

/// What a function's calls matter for, worked out once from its roles.
///
/// It is not `Copy`, because the compiler can turn a copy into hundreds of instructions.
#[derive(Debug)]
pub struct Concerns {
    /// They change allocations, contexts or the streams in those.
    pub allocations: bool,
    /// They change graphs, or start or end captures.
    pub graphs: bool,
    /// They change a capture that is under way.
    pub captures: bool,
    /// They load or link code.
    pub loads: bool,
    /// They launch kernels or a graph.
    pub launches: bool,
    /// They launch a graph.
    pub launches_graph: bool,
    /// They copy or set memory.
    pub transfers: bool,
    /// They wait for work, or mark it with an event.
    pub waits: bool,
}

impl Concerns {
    /// Those of a call that is known only by name, or is a library's.
    pub(crate) const NONE: &Self = &Self {
        allocations: false,
        graphs: false,
        captures: false,
        loads: false,
        launches: false,
        launches_graph: false,
        transfers: false,
        waits: false,
    };

    /// Those of a function.
    #[inline]
    pub fn of(function: &Function) -> &'static Self {
        static ALL: LazyLock<[Concerns; FUNCTION_COUNT]> =
            LazyLock::new(|| FUNCTIONS.each_ref().map(Concerns::from_roles));
        &ALL[usize::from(function.id)]
    }

    /// Whether they give the GPU work: a launch, a copy or a memset.
    #[inline]
    pub fn works(&self) -> bool {
        self.launches || self.transfers
    }

    fn from_roles(function: &Function) -> Self {
        use Role::*;
        let any = |wanted: fn(&Role) -> bool| function.roles.iter().any(wanted);
        let launches = any(|role| matches!(role, Launch | LaunchGraph));
        let transfers = any(|role| {
            matches!(
                role,
                Copy(..)
                    | CopyShaped(_)
                    | CopyBatch(..)
                    | CopyOperations(_)
                    | Fill(..)
                    | FillRows(..)
            )
        });
        Self {
            allocations: Model::affects(function),
            graphs: any(|role| {
                matches!(
                    role,
                    BeginCapture
                        | EndCapture
                        | CreateGraph(_)
                        | CloneGraph(..)
                        | FindInClone(..)
                        | ListNodes(..)
                        | GraphOfNode(..)
                        | AddNode(..)
                        | SetNode(_)
                        | SetExecutableNode(..)
                        | EnableNode(..)
                        | RemoveNode(_)
                        | Instantiate(..)
                        | UpdateExecutable(..)
                        | DestroyGraph(_)
                        | DestroyExecutable(_)
                )
            }),
            captures: launches
                || transfers
                || any(|role| {
                    matches!(
                        role,
                        Enqueue | RecordEvent(_) | FollowEvent(_) | DescribeCapture(..)
                    )
                }),
            loads: any(|role| {
                matches!(
                    role,
                    LoadImage(..) | LoadFile(..) | LinkImage(..) | LinkFile(..) | LinkComplete(..)
                )
            }),
            launches,
            launches_graph: function.does(LaunchGraph),
            transfers,
            waits: any(|role| {
                matches!(
                    role,
                    WaitForContext
                        | WaitForStream
                        | WaitForEvent(_)
                        | RecordEvent(_)
                        | ForgetEvent(_)
                )
            }),
        }
    }
}
