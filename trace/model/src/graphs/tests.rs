//! Graphs are followed through calls that the simulated driver does not have.

use super::{Captures, Graphs, Origin, Runs, Work};
use crate::Stream;
use cuda_api::{Call, FUNCTIONS, id};
use std::collections::BTreeMap;
use trace_format::record::{Body, PieceKind, Spot};

#[derive(Default)]
struct Program {
    graphs: Graphs,
    captures: Captures,
    calls: u64,
}

impl Program {
    /// Makes a call that succeeds. Arguments go by name, and an output gets the value given.
    fn call(&mut self, function: u16, arguments: &[(&str, u64)], kernel: Option<u32>) {
        let parameters = FUNCTIONS[usize::from(function)].parameters;
        let given = |name| {
            arguments
                .iter()
                .find(|(known, _)| *known == name)
                .map_or(0, |given| given.1)
        };
        let (mut call, mut outcome) = (Body::default(), Body::default());
        let words: Vec<_> = parameters
            .iter()
            .map(|parameter| given(parameter.name))
            .collect();
        call.start_call(function, &words, 0);
        outcome.start_return(0);
        for (index, parameter) in parameters.iter().enumerate() {
            let piece = outcome.piece(PieceKind::Memory, Spot::argument(index), 8);
            piece
                .1
                .copy_from_slice(&given(parameter.name).to_le_bytes());
        }
        if let Some(kernel) = kernel {
            call.numbered_piece(PieceKind::Kernel, Spot::default(), kernel, 0);
        }
        let call = Call::decode(call.bytes(), Some(outcome.bytes())).unwrap();
        let stream = Stream {
            handle: call.stream(),
            context: 0,
            tid: 0,
        };
        self.calls += 1;
        let mut origin = Origin::default();
        origin.call.2 = self.calls;
        self.captures.apply(&call, origin, stream, &mut self.graphs);
        self.graphs.apply(&call, origin);
    }

    /// A graph whose nodes have the handles `graph + 1` and so on.
    fn build(&mut self, graph: u64, kernels: &[u32]) {
        self.call(id::cuGraphCreate, &[("phGraph", graph)], None);
        for (node, kernel) in (graph + 1..).zip(kernels) {
            self.call(
                id::cuGraphAddKernelNode_v2,
                &[("phGraphNode", node), ("hGraph", graph)],
                Some(*kernel),
            );
        }
    }

    fn instantiate(&mut self, graph: u64) -> Vec<u32> {
        self.call(
            id::cuGraphInstantiateWithFlags,
            &[("phGraphExec", EXECUTABLE), ("hGraph", graph)],
            None,
        );
        self.kernels()
    }

    fn kernels(&self) -> Vec<u32> {
        let executable = self.graphs.executable(EXECUTABLE).unwrap();
        executable.kernels().map(|(kernel, _)| kernel).collect()
    }
}

const EXECUTABLE: u64 = 900;

#[test]
fn a_clone_changes_apart_from_its_original() {
    let mut program = Program::default();
    program.build(100, &[1, 2]);
    program.call(
        id::cuGraphClone,
        &[("phGraphClone", 200), ("originalGraph", 100)],
        None,
    );
    program.call(
        id::cuGraphNodeFindInClone,
        &[
            ("phNode", 202),
            ("hOriginalNode", 102),
            ("hClonedGraph", 200),
        ],
        None,
    );
    program.call(
        id::cuGraphKernelNodeSetParams_v2,
        &[("hNode", 202)],
        Some(3),
    );
    program.call(id::cuGraphDestroyNode, &[("hNode", 101)], None);
    assert_eq!(program.instantiate(100), [2]);
    assert_eq!(program.instantiate(200), [1, 3]);
}

#[test]
fn an_executable_graph_keeps_its_nodes_through_an_update() {
    let mut program = Program::default();
    program.build(100, &[1, 2, 3]);
    program.build(200, &[4, 5, 6]);
    program.instantiate(100);
    program.call(
        id::cuGraphNodeSetEnabled,
        &[("hGraphExec", EXECUTABLE), ("hNode", 101)],
        None,
    );
    program.call(
        id::cuGraphExecUpdate_v2,
        &[("hGraphExec", EXECUTABLE), ("hGraph", 200)],
        None,
    );
    let set = |node| [("hGraphExec", EXECUTABLE), ("hNode", node)];
    program.call(id::cuGraphExecKernelNodeSetParams_v2, &set(103), Some(7));
    assert_eq!(program.kernels(), [5, 7]);
    assert!(!program.graphs.executable(EXECUTABLE).unwrap().uncertain);
    program.call(id::cuGraphExecKernelNodeSetParams_v2, &set(555), Some(8));
    assert!(program.graphs.executable(EXECUTABLE).unwrap().uncertain);
}

#[test]
fn a_nested_graph_is_a_copy_that_changes_only_through_its_own_handle() {
    let mut program = Program::default();
    program.build(100, &[1]);
    program.build(200, &[2]);
    program.call(
        id::cuGraphAddChildGraphNode,
        &[("phGraphNode", 102), ("hGraph", 100), ("childGraph", 200)],
        None,
    );
    program.call(
        id::cuGraphKernelNodeSetParams_v2,
        &[("hNode", 201)],
        Some(9),
    );
    program.call(
        id::cuGraphChildGraphNodeGetGraph,
        &[("hNode", 102), ("phGraph", 300)],
        None,
    );
    program.call(
        id::cuGraphAddKernelNode_v2,
        &[("phGraphNode", 301), ("hGraph", 300)],
        Some(3),
    );
    assert_eq!(program.instantiate(100), [1, 2, 3]);
}

#[test]
fn a_stream_joins_a_capture_by_waiting_for_its_event() {
    let mut program = Program::default();
    program.call(id::cuStreamBeginCapture_v2, &[("hStream", 10)], None);
    program.call(id::cuLaunchKernel, &[("hStream", 20)], Some(1));
    program.call(id::cuEventRecord, &[("hEvent", 5), ("hStream", 10)], None);
    program.call(
        id::cuStreamWaitEvent,
        &[("hEvent", 5), ("hStream", 20)],
        None,
    );
    program.call(id::cuLaunchKernel, &[("hStream", 20)], Some(2));
    program.call(id::cuLaunchKernel, &[("hStream", 10)], Some(3));
    program.call(
        id::cuStreamEndCapture,
        &[("hStream", 10), ("phGraph", 100)],
        None,
    );
    assert!(!program.captures.any());
    assert_eq!(program.instantiate(100), [2, 3]);
}

#[test]
fn counting_by_changes_gives_what_walking_each_launch_does() {
    let (mut program, mut random) = (Program::default(), fastrand::Rng::with_seed(3));
    program.build(100, &[1, 2, 3, 4, 5]);
    program.instantiate(100);
    let (mut runs, mut counted, mut walked) = (Runs::default(), BTreeMap::new(), BTreeMap::new());
    let mut report = |kernel: &u32, times| *counted.entry(*kernel).or_insert(0) += times;
    let mut earlier = None;
    for _ in 0..2000 {
        let node = [("hGraphExec", EXECUTABLE), ("hNode", random.u64(101..=105))];
        match random.u8(..40) {
            0 => drop(program.instantiate(100)),
            1..10 => {
                let enable = [node[0], node[1], ("isEnabled", random.u64(..2))];
                program.call(id::cuGraphNodeSetEnabled, &enable, None);
            }
            10..25 => program.call(
                id::cuGraphExecKernelNodeSetParams_v2,
                &node,
                Some(random.u32(1..9)),
            ),
            _ => {
                let (graph, kernels) = (
                    program.graphs.executable(EXECUTABLE).unwrap(),
                    program.kernels(),
                );
                assert_eq!(graph.kernels().count(), graph.steps().count());
                for kernel in &kernels {
                    *walked.entry(*kernel).or_insert(0) += 1;
                }
                let kernel = |step: &super::Step| match step.work {
                    Work::Kernel(kernel, _) => kernel,
                    Work::Transfers(_) => unreachable!(),
                };
                runs.add(graph, kernel, &mut report);
                // A launch that is still in flight keeps the kernels that it had.
                if let Some((graph, kernels)) = earlier.replace((graph.clone(), kernels)) {
                    assert!(graph.kernels().map(|(kernel, _)| kernel).eq(kernels));
                }
            }
        }
    }
    runs.finish(report);
    assert_eq!(counted, walked);
}
