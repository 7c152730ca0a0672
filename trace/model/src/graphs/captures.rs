//! Follows stream captures, and puts the work of capturing streams into their graphs.

use super::building::Graphs;
use super::executable::{GraphKey, NodeKey, Origin, Work};
use super::layout::Content;
use crate::launch_events::launch_events;
use crate::{Concerns, Stream};
use cuda_api::{Argument, Call, Role};
use foldhash::HashMap;

#[derive(Clone, Copy)]
struct Capturing {
    graph: GraphKey,
    /// The stream's only last node, if that is known.
    last: Option<NodeKey>,
}

#[derive(Default)]
pub(crate) struct Captures {
    streams: HashMap<Stream, Capturing>,
    events: HashMap<u64, GraphKey>,
}

impl Captures {
    #[inline]
    pub fn any(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn holds(&self, stream: Stream) -> bool {
        self.streams.contains_key(&stream)
    }

    pub fn apply(&mut self, call: &Call, origin: Origin, stream: Stream, graphs: &mut Graphs) {
        if call.succeeded() {
            for role in call.function.roles {
                self.apply_role(call, origin, *role, stream, graphs);
            }
            if Concerns::of(call.function).transfers && self.holds(stream) {
                let content = match crate::misses_transfers(call) {
                    true => Content::Unknown,
                    false => {
                        Content::Work(Work::Transfers(crate::transfers(call).collect()), origin)
                    }
                };
                self.add(stream, content, graphs);
            }
        }
        if call.function.does(Role::EndCapture)
            && crate::ends_capture(call)
            && let Some(Capturing { graph, .. }) = self.streams.remove(&stream)
        {
            self.streams.retain(|_, other| other.graph != graph);
            self.events.retain(|_, other| *other != graph);
            // The next search takes as long as the tables are large.
            self.streams.shrink_to_fit();
            self.events.shrink_to_fit();
            if !call.succeeded() {
                graphs.destroy(graph);
            }
        }
    }

    fn join(&mut self, stream: Stream, graph: GraphKey) {
        self.streams.insert(stream, Capturing { graph, last: None });
    }

    fn record(&mut self, event: u64, graph: Option<GraphKey>) {
        match graph {
            Some(graph) => self.events.insert(event, graph),
            None => self.events.remove(&event),
        };
    }

    fn add(&mut self, stream: Stream, content: Content, graphs: &mut Graphs) -> Option<()> {
        let capturing = self.streams.get_mut(&stream)?;
        capturing.last = graphs.add(capturing.graph, content);
        Some(())
    }

    fn apply_role(
        &mut self,
        call: &Call,
        origin: Origin,
        role: Role,
        stream: Stream,
        graphs: &mut Graphs,
    ) -> Option<()> {
        // With this flag, a record or a wait is a node, and ties no streams together.
        let is_external = || call.word(Argument(2)) & 1 == 1;
        let graph = self.streams.get(&stream).map(|capturing| capturing.graph);
        match role {
            Role::BeginCapture => self.join(stream, graphs.create()),
            Role::CaptureInto(given) | Role::RecaptureInto(given) => {
                graphs.destroy(graph?);
                let graph = graphs.key(call.word(given))?;
                if matches!(role, Role::RecaptureInto(_)) {
                    graphs.clear(graph);
                }
                self.join(stream, graph);
            }
            Role::DescribeCapture(handle, nodes) => {
                let capturing = self.streams.get(&stream)?;
                if let Some(handle) = call.value(handle).and_then(|handle| handle.number()) {
                    graphs.name(capturing.graph, handle);
                }
                let mut nodes = call
                    .value(nodes)?
                    .fields()
                    .next()
                    .and_then(|(_, list)| list.resolved())?
                    .items();
                if let (Some(node), None) = (nodes.next(), nodes.next()) {
                    graphs.name_node(capturing.last?, node.number()?, false);
                }
            }
            Role::CapturedGraph(handle) => graphs.name(graph?, call.value(handle)?.number()?),
            Role::RecordEvent(_) | Role::FollowEvent(_) if is_external() => {
                self.add(stream, Content::Idle, graphs)?
            }
            Role::RecordEvent(event) => self.record(call.word(event), graph),
            Role::FollowEvent(event) => {
                let graph = *self.events.get(&call.word(event))?;
                self.join(stream, graph);
            }
            Role::Enqueue => self.add(stream, Content::Idle, graphs)?,
            Role::Launch => {
                launch_events(call).for_each(|event| self.record(event, graph));
                graph?;
                self.add(stream, Content::kernel_of(call, origin), graphs)?;
            }
            Role::LaunchGraph => {
                let child = graphs.executable(call.word(Argument(0))).cloned();
                let content = child.map_or(Content::Unknown, Content::Copied);
                self.add(stream, content, graphs)?;
            }
            _ => {}
        }
        Some(())
    }
}
