//! Scans inside graphs. The scan nodes read their rows from a table in device memory.
//!
//! A word before the table turns them on for one launch. So a launch that is not recorded scans
//! nothing, and the table never names memory that was freed since the last launch.

use super::books::Begun;
use super::captured::{self, Captured};
use super::graph_layout::Layout;
use super::jobs::Jobs;
use super::kernels::{KernelFacts, Kernels};
use super::plan::Request;
use super::regions;
use super::scanner::{self, Scanner};
use super::table::{BLOCK_THREADS, Row};
use crate::hooks::shared::graphs::escort::{Escort, EscortedGraph};
use crate::hooks::shared::graphs::{executable::GraphId, graft::OwnKernel};
use crate::hooks::shared::stream_handle::{StreamHandle, StreamId};
use crate::os::lock;
use crate::record::hook::Visit;
use crate::track::driver::Real;
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::{CUevent_flags, CUstream_flags};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use trace_format::checksums::{History, Lack, Work};

/// The table follows the control word at this offset.
const TABLE_OFFSET: u64 = 256;

/// A graph's control word and table. Freeing them would wait for the GPU, so later graphs reuse them.
struct Memory {
    scanner: Arc<Scanner>,
    address: u64,
    rows: usize,
    /// Passes when the last launch is over, and the control word is 0 again.
    event: u64,
    last_stream: Option<StreamId>,
}

struct Graph {
    memory: Memory,
    layout: Layout,
    /// By kernel, as is the next.
    requests: Vec<Request>,
    /// The kernels that are on, in the order in which they are counted.
    counted: Vec<(usize, Arc<KernelFacts>)>,
    copied_to: Vec<Range<u64>>,
    /// What the device has.
    table: Vec<Row>,
}

/// Kept by a launch whose scan nodes are on. While it lasts, its thread has the graph to itself.
pub struct Launching {
    id: GraphId,
    graph: Graph,
    job: Option<(Begun, bool)>,
}

pub struct Graphs {
    pub jobs: &'static Jobs,
    pub kernels: Kernels,
    pub captured: Mutex<Captured>,
    known: Mutex<HashMap<GraphId, Graph>>,
    spare: Mutex<Vec<Memory>>,
}

impl Memory {
    fn new(scanner: Arc<Scanner>, rows: usize) -> Result<Self, CallError> {
        let rows = rows.next_power_of_two();
        let address = scanner::allocate(TABLE_OFFSET as usize + rows * size_of::<Row>())?;
        // SAFETY: the memory and the stream are ours, and the other pointers are outputs.
        let event = unsafe {
            let stream = output(|stream| {
                Real.cuStreamCreate(stream, CUstream_flags::CU_STREAM_NON_BLOCKING.0)
            })?;
            let cleared = Real.cuMemcpyHtoDAsync_v2(address, [0u64].as_ptr().cast(), 8, stream);
            cleared
                .and(Real.cuStreamSynchronize(stream))
                .and(Real.cuStreamDestroy_v2(stream))?;
            output(|event| Real.cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING.0))?
        };
        Ok(Self {
            scanner,
            address,
            rows,
            event: event as u64,
            last_stream: None,
        })
    }

    /// The driver takes its copy of pageable memory before it returns.
    fn write<T>(&self, offset: u64, values: &[T], stream: StreamHandle) -> Result<(), CallError> {
        let (source, bytes) = (values.as_ptr().cast(), size_of_val(values));
        // SAFETY: the source is a slice, the driver checks the destination, and the program's call uses the stream.
        unsafe { Real.cuMemcpyHtoDAsync_v2(self.address + offset, source, bytes, stream.raw()) }
    }
}

impl Graph {
    fn turn_on(&mut self, job: &Begun, stream: StreamHandle) -> Result<(), CallError> {
        let memory = &mut self.memory;
        if memory
            .last_stream
            .replace(stream.id())
            .is_some_and(|last| last != stream.id())
        {
            // SAFETY: the event is ours, and the program's call uses the stream.
            unsafe { Real.cuStreamWaitEvent(stream.raw(), memory.event as _, 0) }?;
        }
        let table = self.layout.table(&job.rows);
        if table != self.table {
            self.table.clear();
            memory.write(TABLE_OFFSET, &table, stream)?;
            self.table = table;
        }
        memory.write(0, &[job.control], stream)
    }

    /// Leaves out what the nodes have no room for.
    fn fit(&mut self) {
        for (request, place) in self.requests.iter_mut().zip(&self.layout.places) {
            let most = place.as_ref().map_or(0, |place| place.most_regions);
            if !request.is_skipped && request.regions.len() > most {
                request.regions.truncate(most);
                request.work.lack = Some(Lack::Results);
            }
            request.shadows = place.as_ref().map_or(0..0, |place| place.shadows.clone());
        }
    }
}

impl Graphs {
    pub fn new(jobs: &'static Jobs, kernels: Kernels) -> Self {
        Self {
            jobs,
            kernels,
            captured: Mutex::default(),
            known: Mutex::default(),
            spare: Mutex::default(),
        }
    }

    fn requests(&self, graph: &EscortedGraph) -> (Vec<Request>, Vec<(usize, Arc<KernelFacts>)>) {
        let (mut requests, mut counted, mut met) =
            (Vec::new(), Vec::new(), HashMap::<u64, usize>::new());
        for one in &graph.kernels {
            let (facts, key) = (
                self.kernels.facts(&one.kernel),
                captured::key(&one.kernel, &one.arguments),
            );
            let earlier = *met.entry(key).and_modify(|count| *count += 1).or_default();
            let captured = lock(&self.captured).get(key, earlier).cloned();
            let python = captured.as_ref().map(|launch| launch.python);
            let find = |model: &_| regions::of_launch(model, &one.arguments, &facts);
            let mut regions = match captured {
                _ if one.node.is_none() => Vec::new(),
                Some(launch) => launch.regions,
                None => self.jobs.tracker.allocations.read(find),
            };
            for region in &mut regions {
                if graph.copied_to.iter().any(|range| region.overlaps(range)) {
                    region.history = Some(History::Unseen);
                }
            }
            counted.extend(one.node.map(|_| (requests.len(), facts.clone())));
            requests.push(Request {
                work: Work {
                    node: one.node.unwrap_or(0) as u32,
                    kernel: one.kernel.entry.id,
                    python: python.unwrap_or_default(),
                    ..Work::default()
                },
                regions,
                fp8: facts.fp8,
                shadows: 0..0,
                is_skipped: !facts.is_chosen || one.node.is_none(),
            });
        }
        counted.sort_by_key(|(index, _)| requests[*index].work.node);
        (requests, counted)
    }

    fn memory(&self, scanner: Arc<Scanner>, rows: usize) -> Option<Memory> {
        let mut spare = lock(&self.spare);
        let fits = |one: &Memory| {
            Arc::ptr_eq(&one.scanner, &scanner) && one.rows == rows.next_power_of_two()
        };
        if let Some(index) = spare.iter().position(fits) {
            return Some(spare.swap_remove(index));
        }
        drop(spare);
        let _permit = self.jobs.captures.permit()?;
        Memory::new(scanner, rows).ok()
    }

    /// Turns the scan nodes off again. `has_run` says whether the driver launched the graph as it is.
    pub fn launched(
        &self,
        Launching { id, graph, job }: Launching,
        stream: StreamHandle,
        has_run: bool,
    ) {
        if let Some((job, is_on)) = job {
            let _context = crate::track::driver::CurrentContext::enter(job.scanner.context);
            let _ = graph.memory.write(0, &[0u64], stream);
            // SAFETY: the event is ours, and the program's call uses the stream.
            let _ = unsafe { Real.cuEventRecord(graph.memory.event as _, stream.raw()) };
            self.jobs.end(&job, is_on && has_run);
        }
        self.jobs.with_model(|books, model| {
            for range in &graph.copied_to {
                books.histories.write(model, range.clone(), History::Unseen);
            }
        });
        lock(&self.known).insert(id, graph);
    }

    /// Drops what lay in a context that has ended.
    pub fn forget(&self, scanner: &Arc<Scanner>) {
        lock(&self.known).retain(|_, graph| !Arc::ptr_eq(&graph.memory.scanner, scanner));
        lock(&self.spare).retain(|memory| !Arc::ptr_eq(&memory.scanner, scanner));
    }
}

impl Escort for Graphs {
    fn escort(&self, _: &mut Visit, escorted: &EscortedGraph) -> Vec<[Option<OwnKernel>; 2]> {
        let Some(scanner) = self.jobs.scanner(escorted.context) else {
            return Vec::new();
        };
        (self.jobs)
            .with_model(|books, model| books.histories.last_graph_block = model.block_count());
        let (requests, counted) = self.requests(escorted);
        let layout = Layout::new(&escorted.kernels, &requests, scanner.most_blocks);
        let Some(memory) = self.memory(scanner, layout.rows) else {
            return Vec::new();
        };
        let own = |index: usize| {
            let node = &layout.nodes[index];
            let table = memory.address + TABLE_OFFSET + (node.rows.start * size_of::<Row>()) as u64;
            OwnKernel {
                function: memory.scanner.function,
                grid: node.blocks,
                block: BLOCK_THREADS,
                shared_bytes: 0,
                arguments: memory.scanner.node_parameters(table, memory.address),
            }
        };
        let around = layout.places.iter().map(|place| match place {
            Some(place) => [
                (!place.shares_first).then(|| own(place.nodes[0])),
                Some(own(place.nodes[1])),
            ],
            None => [None, None],
        });
        let around = around.collect();
        let mut graph = Graph {
            memory,
            layout,
            requests,
            counted,
            copied_to: escorted.copied_to.clone(),
            table: Vec::new(),
        };
        graph.fit();
        lock(&self.known).insert(escorted.id, graph);
        around
    }

    fn launching(&self, visit: &mut Visit, id: GraphId, changed: Option<&EscortedGraph>) {
        let Some(mut graph) = lock(&self.known).remove(&id) else {
            return;
        };
        if let Some(changed) = changed {
            (graph.requests, graph.counted) = self.requests(changed);
            graph.copied_to.clone_from(&changed.copied_to);
            graph.fit();
        }
        let (stream, mut job) = (StreamHandle::of(visit.call), None);
        if stream.is_capturing() != Some(true) {
            let (thread, call) = visit.thread.writer.last_call();
            for (index, facts) in &graph.counted {
                let work = &mut graph.requests[*index].work;
                (work.thread, work.call, work.number) = (thread, call, facts.count());
            }
            let context = graph.memory.scanner.context;
            job = (self
                .jobs
                .begin(visit.thread, context, stream, &graph.requests))
            .map(|job| {
                let is_on = graph.turn_on(&job, stream).is_ok();
                (job, is_on)
            });
        }
        visit.keep(Launching { id, graph, job });
    }

    fn ended(&self, id: GraphId) {
        let graph = lock(&self.known).remove(&id);
        lock(&self.spare).extend(graph.map(|graph| graph.memory));
    }
}
