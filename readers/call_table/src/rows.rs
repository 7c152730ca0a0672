//! Turns each call into a row.

use crate::batch::Batch;
use crate::columns::Column::*;
use analysis::gpu_times::GpuTimes;
use cuda_api::text::decimal;
use cuda_api::{Call, CudaDisplay, FUNCTIONS, Geometry, Role, Style};
use foldhash::HashMap;
use std::sync::mpsc::SyncSender;
use trace_format::{python::StackId, read};
use trace_model::{Concerns, Consumer, Event, PythonFrame, State, Visit};

pub struct Rows {
    batch: Batch,
    full: SyncSender<Batch>,
    /// The writer has failed.
    is_refused: bool,
    origin_ns: u64,
    /// By function id.
    kinds: Vec<Option<&'static str>>,
    /// By process.
    gpu_times: Vec<GpuTimes>,
    /// By process and kernel id.
    demangled: HashMap<(usize, u32), String>,
    /// The leading line of each stack, by process and stack.
    lines: HashMap<(usize, StackId), Option<PythonFrame>>,
}

/// The word for what a function does, if it is one of those that people ask about.
fn kind(function: &cuda_api::Function) -> Option<&'static str> {
    let concerns = Concerns::of(function);
    let of_role = function.roles.iter().find_map(|role| match role {
        Role::Launch => Some("launch"),
        Role::LaunchGraph => Some("graph-launch"),
        Role::Fill(..) | Role::FillRows(..) => Some("memset"),
        Role::Allocate(..) | Role::AllocateRows(..) | Role::CreateArray(..) => Some("allocate"),
        Role::Free(_) | Role::Unmap(..) | Role::DestroyArray(_) => Some("free"),
        Role::Query => Some("query"),
        Role::WaitForContext | Role::WaitForStream | Role::WaitForEvent(_) => {
            (!function.does(Role::Query)).then_some("wait")
        }
        _ => None,
    });
    (of_role.or(concerns.transfers.then_some("copy"))).or(concerns.loads.then_some("load"))
}

impl Rows {
    pub fn new(processes: &[read::Process], full: SyncSender<Batch>) -> Self {
        Self {
            batch: Batch::default(),
            full,
            is_refused: false,
            origin_ns: read::start_ns(processes),
            kinds: FUNCTIONS.iter().map(kind).collect(),
            gpu_times: processes.iter().map(|_| GpuTimes::default()).collect(),
            demangled: HashMap::default(),
            lines: HashMap::default(),
        }
    }

    /// Hands over the last rows.
    pub fn finish(mut self) {
        if self.batch.rows > 0 {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        self.is_refused = self.full.send(std::mem::take(&mut self.batch)).is_err();
    }

    /// The columns that every call has.
    fn identify(&mut self, event: &Event) {
        let (row, raw, process) = (&mut self.batch, event.raw, event.process);
        row.written(Id, |out| {
            out.extend_from_slice(process.name.as_bytes());
            for number in [raw.thread.into(), raw.number] {
                out.push(b'.');
                decimal(out, number);
            }
        });
        row.text(Process, Some(&process.name));
        row.text(Host, Some(&process.meta.host));
        row.number(Rank, process.meta.rank);
        row.number(Pid, Some(process.meta.pid));
        row.number(Tid, Some(raw.tid));
        row.text(Function, Some(&event.name()));
        let kind = (event.function).and_then(|function| self.kinds[usize::from(function.id)]);
        row.text(Kind, kind);
        match event.status {
            Some(status) => row.written(Status, |out| status.write(out, Style::TEXT)),
            None if !event.is_unfinished() => {
                row.text(Status, event.status_name().as_deref().or(Some("unknown")));
            }
            None => {}
        }
        row.number(Failed, Some(event.failed()));
        let at_ns = (raw.timed && !process.meta.from_log).then_some(raw.at_ns);
        row.number(Time, at_ns.map(|ns| ns / 1000));
        row.number(Start, at_ns.map(|ns| ns.saturating_sub(self.origin_ns)));
        row.number(Duration, at_ns.and(raw.duration_ns));
        if !raw.remarks.is_empty() {
            row.text(Remarks, Some(&raw.remarks.join("\n")));
        }
    }

    /// The line of Python that made a call. That of a thread without frames is only a guess.
    fn place(&mut self, event: &Event) {
        let line = self.lines.entry((event.raw.process, event.raw.python));
        let find = || {
            let stack = event.python().filter(|stack| !stack.is_frameless)?;
            stack.leading().cloned()
        };
        if let Some(frame) = line.or_insert_with(find) {
            self.batch.text(PythonFile, Some(&frame.file));
            self.batch.number(PythonLine, Some(frame.line));
            self.batch.text(PythonFunction, Some(&frame.function));
        }
    }

    /// The columns of a call that launches a kernel or puts one in a graph. Gives its module.
    fn kernel(&mut self, event: &Event, call: &Call) -> Option<u32> {
        let (row, id) = (&mut self.batch, call.kernels().next()?.kernel);
        let geometry = Geometry::of(call, 0);
        let triples = [
            ([GridX, GridY, GridZ], geometry.grid),
            ([BlockX, BlockY, BlockZ], geometry.block),
        ];
        for (columns, sizes) in triples {
            for (axis, column) in columns.into_iter().enumerate() {
                row.number(column, sizes.map(|sizes| sizes[axis]));
            }
        }
        row.number(SharedBytes, geometry.shared_bytes);
        let kernel = event.process.catalog.kernels.get(&id)?;
        let demangled = self.demangled.entry((event.raw.process, id));
        let demangled = demangled.or_insert_with(|| cuda_api::demangle(&kernel.name));
        row.text(Kernel, Some(&kernel.name));
        row.text(Demangled, Some(demangled));
        kernel.module
    }

    /// The columns of a library's call, and of a call that was made in one.
    fn libraries(&mut self, event: &Event, state: &State) {
        let (own, parent) = (state.libraries.own(event), state.libraries.parent(event));
        if let Some((function, call)) = event.library.zip(event.library_call()) {
            self.batch.text(Library, Some(function.family().name));
            (self.batch).written(Arguments, |out| call.write(out, Style::JSON));
        }
        if let Some((_, thread, number)) = parent.map(|parent| parent.key) {
            let id = format!("{}.{thread}.{number}", event.process.name);
            self.batch.text(Parent, Some(&id));
        }
        let described = own.or(parent.filter(|_| event.concerns.launches));
        (self.batch).text(
            Operation,
            described.and_then(|one| one.operation.as_deref()),
        );
    }

    /// The columns of a launch, copy or memset.
    fn work(&mut self, event: &Event, call: &Call, state: &State) {
        let row = &mut self.batch;
        row.number(Stream, Some(call.stream()));
        row.number(Captured, Some(state.is_captured(event, call)));
        if let Some(time) = self.gpu_times[event.raw.process].of(event) {
            let start_ns = event.process.gpu_start_ns(&time);
            row.number(GpuStart, Some(start_ns.saturating_sub(self.origin_ns)));
            row.number(GpuDuration, Some(time.duration_ns));
        }
    }
}

/// What a call copies, sets or frees, if the trace shows all of it.
fn bytes(event: &Event, call: &Call, state: &State) -> Option<u64> {
    let model = state.model();
    if !event.concerns.transfers {
        return match *call.function.roles {
            _ if !call.succeeded() => None,
            [Role::Unmap(_, size), ..] => Some(call.word(size)),
            _ => model?.find(call.freed()?)?.0.size,
        };
    }
    (!trace_model::misses_transfers(call)).then_some(())?;
    trace_model::transfers(call).try_fold(0, |sum: u64, transfer| {
        let sized = model.and_then(|model| model.in_bytes(transfer));
        let sized = sized.or((!transfer.in_elements).then_some(transfer))?;
        Some(sum.saturating_add(sized.bytes()))
    })
}

impl Consumer for Rows {
    const PRINTS_AT_ONCE: bool = true;

    fn wants_arguments(&self, _: &Event) -> bool {
        true
    }

    fn before(
        &mut self,
        Visit {
            event, call, state, ..
        }: Visit,
    ) {
        self.identify(event);
        if event.raw.python.is_known() {
            self.place(event);
        }
        if let [outermost, inner @ ..] = state.ranges.of(event) {
            self.batch.written(Ranges, |out| {
                out.extend_from_slice(outermost.name.as_bytes());
                for range in inner {
                    out.extend_from_slice(b" > ");
                    out.extend_from_slice(range.name.as_bytes());
                }
            });
        }
        self.libraries(event, state);
        let Some(call) = call else {
            return;
        };
        (self.batch).written(Arguments, |out| call.write(out, Style::JSON));
        if call.function.does(Role::Query) {
            return;
        }
        let module = self.kernel(event, call).or(call.module());
        self.batch.number(Module, module);
        self.batch.number(Bytes, bytes(event, call, state));
        if event.concerns.works() {
            self.work(event, call, state);
        }
    }

    fn after(&mut self, Visit { made, .. }: Visit) {
        self.batch.number(Bytes, made.and_then(|made| made.size));
        if self.batch.end_row() {
            self.hand_over();
        }
    }

    fn is_done(&self) -> bool {
        self.is_refused
    }
}
