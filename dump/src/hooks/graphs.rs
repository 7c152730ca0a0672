//! Follows executable graphs, for their progress marks and for the options that look at kernels.
//!
//! Our nodes are in the program's graph only while the driver instantiates it or updates from it.
//! That call is made from here, so that they are out again before anything else can happen.

use crate::hooks::shared::Shared;
use crate::hooks::shared::graphs::escort::{Escort, EscortedGraph, escorted_nodes};
use crate::hooks::shared::graphs::executable::{Executable, Update};
use crate::hooks::shared::graphs::graft::Graft;
use crate::hooks::shared::graphs::marks::{self, Marker};
use crate::hooks::shared::graphs::node_kernel::NodeKernel;
use crate::hooks::shared::graphs::outline::Outline;
use crate::hooks::shared::graphs::part::Obstacle;
use crate::hooks::shared::graphs::stepping::{KernelWatcher, Stepping};
use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::stream_handle::{StreamHandle, StreamId};
use crate::os::{lock, memory};
use crate::record::hook::{Hook, Interest, Visit};
use crate::track::driver::{self, CurrentContext, Real};
use cuda_api::{Argument, Call, FUNCTIONS, Function, Role, id};
use cuda_driver::DriverApi;
use cuda_types::{CUgraphExecUpdateResultInfo, CUgraphInstantiate_flags, CUresult};
use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use trace_model::NodeWork;

struct Graphs {
    shared: &'static Shared,
    marker: Option<Marker>,
    watchers: Vec<&'static dyn KernelWatcher>,
    escort: Option<&'static dyn Escort>,
    /// By handle. What they hold calls the driver when it is dropped, so not under the lock.
    known: Mutex<HashMap<u64, Known>>,
    count: AtomicU64,
    /// A graph was instantiated for launch by kernels, which must then run in their own graphs.
    has_device_launches: AtomicBool,
}

#[derive(Clone)]
struct Known {
    graph: Arc<Executable>,
    is_escorted: bool,
    /// Since its last launch.
    is_changed: bool,
    /// The stream of that launch, and whether that ran node by node.
    last_launch: Option<(StreamId, bool)>,
}

/// Made after all hooks that watch or escort kernels.
pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let can_read_edges = driver::real(id::cuGraphNodeGetDependencies_v2) != 0;
    let graphs = Graphs {
        shared,
        marker: (shared.tracker.marks.is_on() && can_read_edges).then(Marker::new),
        watchers: shared.graphs().watchers(),
        escort: shared.graphs().escort(),
        known: Mutex::default(),
        count: AtomicU64::new(0),
        has_device_launches: AtomicBool::new(false),
    };
    (graphs.marker.is_some() || graphs.follows_nodes()).then_some(graphs)
}

/// Calls a function of the driver's that takes up to five integers or pointers.
///
/// # Safety
/// The words must be what the function asks for.
unsafe fn call_with(function: u16, words: &[u64]) -> u32 {
    let Some(address) = Real.address(function) else {
        return driver::missing();
    };
    type Five = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> CUresult;
    let word = |index| words.get(index).copied().unwrap_or(0);
    // SAFETY: five such arguments go in registers, where a function ignores those it does not take.
    let call = || unsafe {
        std::mem::transmute::<usize, Five>(address)(word(0), word(1), word(2), word(3), word(4))
    };
    Real.invoke(call).0
}

/// Makes the program's call while a graft is in place.
fn call_grafted(visit: &Visit, _graft: &Graft) -> u32 {
    // SAFETY: these are the program's own arguments, of an instantiation or an update.
    unsafe { call_with(visit.call.function.id, visit.open.words) }
}

fn is_for_device_launch(call: &Call) -> bool {
    let given = call.named("instantiateParams");
    let flags = given.map_or_else(|| call.named("flags"), |params| params.field("flags"));
    let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
    (flags.and_then(|flags| flags.number())).is_some_and(|flags| flags & u64::from(flag.0) != 0)
}

/// Where a refused update names a node of ours, names the program's node that it belongs to.
fn hide_own_nodes(visit: &Visit, graft: &Graft) {
    let word = visit.call.word(Argument(2));
    let offsets: &[usize] = match visit.call.function.id {
        id::cuGraphExecUpdate => &[0],
        id::cuGraphExecUpdate_v2 => &[
            offset_of!(CUgraphExecUpdateResultInfo, errorNode),
            offset_of!(CUgraphExecUpdateResultInfo, errorFromNode),
        ],
        _ => &[],
    };
    for address in offsets.iter().map(|offset| word + *offset as u64) {
        if let Some(node) = memory::checked_number(address, 8).and_then(|at| graft.owner_of(at)) {
            // SAFETY: only the driver can have written a handle of ours there.
            unsafe { memory::replace(address, node) };
        }
    }
}

/// The graph that a call puts in a child graph node.
fn new_child(call: &Call) -> Option<u64> {
    match trace_model::node_work(call)? {
        NodeWork::Child(graph) | NodeWork::MovedChild(graph) => Some(graph),
        _ => None,
    }
}

/// For a function that sets a node of an executable graph, the one that does so in a graph.
fn plain_setter(function: &Function) -> Option<u16> {
    let rest =
        (function.name.strip_prefix("cuGraphExec")).filter(|rest| rest.contains("NodeSet"))?;
    let is_it = |one: &&Function| one.name.strip_prefix("cuGraph") == Some(rest);
    Some(FUNCTIONS.iter().find(is_it)?.id)
}

impl Graphs {
    /// Whether anything needs to know what each node does at each launch.
    fn follows_nodes(&self) -> bool {
        !self.watchers.is_empty() || self.escort.is_some()
    }

    fn graph(&self, handle: u64) -> Option<Arc<Executable>> {
        Some(lock(&self.known).get(&handle)?.graph.clone())
    }

    /// A change that gives nothing could not be followed.
    fn change(&self, handle: u64, change: impl FnOnce(&mut Executable) -> Option<()>) {
        let Some(mut known) = lock(&self.known).remove(&handle) else {
            return;
        };
        let graph = Arc::make_mut(&mut known.graph);
        if change(graph).is_none() {
            graph.obstacle.get_or_insert(Obstacle::LostChange);
        }
        known.is_changed = true;
        lock(&self.known).insert(handle, known);
    }

    fn end(&self, known: Option<Known>) {
        if let Some((known, escort)) = known.filter(|one| one.is_escorted).zip(self.escort) {
            escort.ended(known.graph.frame.id);
        }
    }

    fn forget(&self, handle: u64) {
        let known = lock(&self.known).remove(&handle);
        self.end(known);
    }

    fn instantiate(&self, visit: &mut Visit, graph: u64) -> Option<()> {
        let (tracker, id) = (
            self.shared.tracker,
            self.count.fetch_add(1, Ordering::Relaxed),
        );
        let is_for_device = is_for_device_launch(visit.call);
        self.has_device_launches
            .fetch_or(is_for_device, Ordering::Relaxed);
        let mut graph = Executable::read(id, graph, &tracker.kernels, self.follows_nodes())?;
        let mut escort = None;
        if graph.takes_grafts() && !is_for_device && graph.kernels().next().is_some() {
            let _context = CurrentContext::enter(graph.frame.context);
            escort = self.escort;
            let escorts = escort.map(|escort| escort.escort(visit, &EscortedGraph::of(&graph)));
            for (node, [before, after]) in escorted_nodes(&graph)
                .into_iter()
                .zip(escorts.unwrap_or_default())
            {
                graph.slots[node].around.before.extend(before);
                graph.slots[node].around.after.extend(after);
            }
            if let Some(marker) = &self.marker {
                marker.mark(&mut graph, tracker);
            }
        }
        if graph.has_own_kernels() {
            // After a failure the call is made again without our nodes, which may be to blame.
            let status = graph.graft().map(|graft| call_grafted(visit, &graft));
            visit.open.injected = status.ok().filter(|status| *status == 0);
            if visit.open.injected.is_none() {
                graph.drop_own_kernels();
                escort.take().inspect(|escort| escort.ended(id));
            }
        }
        (self.follows_nodes() || graph.has_own_kernels()).then(|| {
            visit.keep(Known {
                graph: Arc::new(graph),
                is_escorted: escort.is_some(),
                is_changed: false,
                last_launch: None,
            })
        })
    }

    fn instantiated(&self, visit: &mut Visit, output: Argument) {
        let known = visit.take::<Known>();
        if !visit.call.succeeded() {
            return self.end(known);
        }
        // SAFETY: the call succeeded, and the role says that this is its output.
        let handle = unsafe { visit.open.output(output) };
        self.forget(handle);
        if let Some(known) = known {
            marks::describe(visit.thread, handle, &known.graph);
            lock(&self.known).insert(handle, known);
        }
    }

    /// `node` is the child graph node that the update is for, if any.
    fn update(&self, visit: &mut Visit, handle: u64, node: Option<u64>, from: u64) -> Option<()> {
        let graph = self.graph(handle)?;
        let target = match node {
            Some(node) => Some(graph.find(node)?),
            None => None,
        };
        let update = graph.pair(Outline::read(from)?, target);
        if graph.has_own_kernels() {
            let graft = graph.graft_for(from, &update).ok()?;
            let status = call_grafted(visit, &graft);
            if status != 0 {
                hide_own_nodes(visit, &graft);
            }
            visit.open.injected = Some(status);
        }
        visit.keep(update);
        Some(())
    }

    fn updated(&self, visit: &mut Visit, handle: u64) {
        let update = visit.take::<Update>();
        self.change(handle, |graph| {
            if graph.apply(&update?, &self.shared.tracker.kernels)? {
                marks::describe(visit.thread, handle, graph);
            }
            Some(())
        })
    }

    /// Does to a node's part what the program has done to the node.
    fn node_set(&self, call: &Call, setter: u16) {
        let [handle, node, params] = [0, 1, 2].map(|index| call.word(Argument(index)));
        self.change(handle, |graph| {
            let node = graph.find(node)?;
            let slot = &mut graph.slots[node];
            let part = slot.part.as_ref()?;
            // SAFETY: the driver has just accepted the parameters for a node of this kind.
            (unsafe { call_with(setter, &[part.node, params]) } == 0).then_some(())?;
            if slot.kernel.is_some() {
                // SAFETY: the part is ours, and a kernel node.
                slot.kernel = unsafe { NodeKernel::read(part.node, &self.shared.tracker.kernels) };
            }
            Some(())
        })
    }

    fn launch(&self, visit: &mut Visit) -> Option<()> {
        let (handle, stream) = (visit.call.word(Argument(0)), StreamHandle::of(visit.call));
        let known = lock(&self.known).get_mut(&handle).map(|known| {
            let before = known.clone();
            (known.is_changed, known.last_launch) = (false, Some((stream.id(), false)));
            before
        });
        let is_watched = self.watchers.iter().any(|watcher| watcher.is_awake());
        let Some(known) = known else {
            if is_watched {
                visit.remark(
                    "the driver did not describe this graph, so its kernels are not followed",
                );
            }
            return None;
        };
        if let Some(escort) = self.escort.filter(|_| known.is_escorted) {
            let _context = CurrentContext::enter(known.graph.frame.context);
            let changed = known.is_changed.then(|| EscortedGraph::of(&known.graph));
            escort.launching(visit, known.graph.frame.id, changed.as_ref());
        }
        let was_stepped = known.last_launch.is_some_and(|last| last.1);
        ((is_watched || was_stepped) && stream.is_capturing() != Some(true)).then_some(())?;
        let (counts, captures) = (self.shared.launch_counts(), self.shared.graph_captures());
        let stepping = Stepping::choose(&known.graph, stream, counts, &self.watchers);
        // The driver orders the launches of one graph, but knows nothing of those made from parts.
        let is_other = |(last, was_stepped): (StreamId, bool)| {
            last != stream.id() && (was_stepped || stepping.is_some())
        };
        if known.last_launch.is_some_and(is_other) {
            let _ = Stream::idle_context(captures, stream);
        }
        let Some(stepping) = stepping else {
            if let Some(obstacle @ Obstacle::Conditional) = known.graph.obstacle {
                visit.remark(&obstacle.to_string());
            }
            return None;
        };
        let has_device_launches = self.has_device_launches.load(Ordering::Relaxed);
        let obstacle =
            (known.graph.obstacle).or(has_device_launches.then_some(Obstacle::DeviceSide));
        let ready = obstacle.map_or(Ok(()), Err).and_then(|()| {
            let idle = Stream::idle(captures, stream)?;
            let _permit = captures.permit().ok_or(Halt::Capturing)?;
            Ok((stepping.prepare()?, idle))
        });
        match ready {
            Ok((parts, _idle)) => visit.open.injected = Some(stepping.run(visit, captures, &parts)),
            Err(why) => stepping.refuse(visit, &self.watchers, &why),
        }
        let was_stepped = visit.open.injected.is_some();
        lock(&self.known).get_mut(&handle)?.last_launch = Some((stream.id(), was_stepped));
        Some(())
    }
}

impl Hook for Graphs {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let matters = |role: &Role| match role {
            Role::CreateContext(_) | Role::RetainPrimary(..) => self.marker.is_some(),
            Role::Instantiate(..) | Role::UpdateExecutable(..) | Role::DestroyExecutable(_) => true,
            Role::EnableNode(..) | Role::LaunchGraph => self.follows_nodes(),
            _ => false,
        };
        let sets_children = [
            id::cuGraphExecChildGraphNodeSetParams,
            id::cuGraphExecNodeSetParams,
        ];
        (function.roles.iter().any(matters)
            || sets_children.contains(&function.id)
            || (self.follows_nodes() && plain_setter(function).is_some()))
        .then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let call = visit.call;
        for role in call.function.roles {
            match *role {
                Role::Instantiate(_, graph) => self.instantiate(visit, call.word(graph)),
                Role::UpdateExecutable(handle, from) => {
                    self.update(visit, call.word(handle), None, call.word(from))
                }
                Role::SetExecutableNode(handle, node) => new_child(call).and_then(|from| {
                    self.update(visit, call.word(handle), Some(call.word(node)), from)
                }),
                // Afterwards, the handle may be that of another thread's new graph.
                Role::DestroyExecutable(handle) => return self.forget(call.word(handle)),
                Role::LaunchGraph => self.launch(visit),
                _ => None,
            };
        }
    }

    fn after(&self, visit: &mut Visit) {
        let call = visit.call;
        for role in call.function.roles {
            match *role {
                Role::Instantiate(output, _) => return self.instantiated(visit, output),
                _ if !call.succeeded() => {}
                Role::CreateContext(output) | Role::RetainPrimary(output, _) => {
                    // SAFETY: the call succeeded, and the role says that this is its output.
                    let context = unsafe { visit.open.output(output) };
                    self.marker.iter().for_each(|one| one.prepare(context));
                }
                Role::UpdateExecutable(handle, _) => self.updated(visit, call.word(handle)),
                Role::SetExecutableNode(handle, _) if new_child(call).is_some() => {
                    return self.updated(visit, call.word(handle));
                }
                Role::EnableNode(handle, node, is_on) => {
                    self.change(call.word(handle), |graph| {
                        let node = graph.find(call.word(node))?;
                        graph.slots[node].is_off = call.word(is_on) as u32 == 0;
                        Some(())
                    });
                }
                _ => {}
            }
        }
        if call.succeeded()
            && self.follows_nodes()
            && let Some(setter) = plain_setter(call.function)
        {
            self.node_set(call, setter);
        }
    }
}
