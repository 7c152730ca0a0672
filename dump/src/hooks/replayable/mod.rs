//! `--replayable`: saves what the GPU gets from the host, and digests of what it gives back.
//!
//! `uses` and `globals` find the host memory that work uses, and `graphs` keeps that for later launches.
//! `pending` knows which such work may still be running, `saver` writes the bytes, and `window`
//! saves the device's memory when a window of recording opens.

mod globals;
mod graphs;
mod pending;
mod saver;
mod uses;
mod window;

use crate::hooks::shared::span::read_rows;
use crate::hooks::shared::{Shared, exit, stream_handle::StreamHandle};
use crate::hooks::windows;
use crate::os::lock;
use crate::record::hook::{Glance, Glances, Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::track::driver::Real;
use cuda_api::{Call, Function, Role, Status};
use cuda_driver::DriverApi;
use globals::Globals;
use graphs::Graphs;
use pending::{Flags, Pending};
use saver::Saver;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use trace_format::record::ATTACHMENT;
use trace_format::replayable::{self, Gap, Item, Rows};
use trace_model::Concerns;
use uses::{Memory, Use, Way};
use window::Windows;

/// A longer attachment is written in parts.
const PART_BYTES: usize = 2048;

struct Replayable {
    saver: &'static Saver,
    pending: &'static Mutex<Pending>,
    flags: Flags,
    globals: &'static Globals,
    graphs: Mutex<Graphs>,
    windows: Windows,
    /// Whether there was a launch since the last wait.
    has_launched: AtomicBool,
}

/// What a call keeps from `before` to `after`.
enum Kept {
    Runs(Vec<Use>),
    GoesInGraph(Vec<Use>),
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    let (options, store) = (shared.options, shared.tracker.store);
    options.replayable.then_some(())?;
    let is_filtered = !options.function_filter().is_empty() || !options.kernel_filter().is_empty();
    if is_filtered || options.keep.is_some() || options.no_modules || store.folder.is_none() {
        store.warn("the run cannot be replayed: that needs a folder, and no --keep, --no-modules or filter".to_owned());
        return None;
    }
    match options.from_profiler {
        true => shared.tracker.allocations.require(),
        false => shared.tracker.allocations.require_without_blocks(),
    }
    let globals = &*Box::leak(Box::default());
    Some(Replayable {
        globals,
        saver: Saver::start(store, options.replay_budget.0),
        pending: Box::leak(Box::default()),
        flags: Flags::default(),
        graphs: Mutex::default(),
        windows: Windows::new(shared.graph_captures(), globals),
        has_launched: AtomicBool::new(false),
    })
}

fn calls_back(function: &Function) -> bool {
    ["cuLaunchHostFunc", "cuStreamAddCallback"]
        .iter()
        .any(|start| function.name.starts_with(start))
}

fn waits_for_value(function: &Function) -> bool {
    ["cuStreamWaitValue", "cuStreamBatchMemOp"]
        .iter()
        .any(|start| function.name.starts_with(start))
}

/// Whether the program may conclude from a call's success that earlier work has ended.
fn may_wait(function: &Function) -> bool {
    use Role::*;
    let waits = |role: &Role| {
        matches!(
            role,
            WaitForContext | WaitForStream | WaitForEvent(_) | Free(_)
        )
    };
    let is_timing = function.name.starts_with("cuEventElapsedTime");
    (function.roles.iter().any(waits) || Concerns::of(function).transfers || is_timing)
        && !uses::is_asynchronous(function)
}

fn attach(visit: &mut Visit, items: &[u8]) {
    let writer = &mut visit.thread.writer;
    let is_written = !visit.open.recorded
        || items
            .chunks(PART_BYTES)
            .all(|part| writer.write(ATTACHMENT, 0, part));
    if let Some(file) = visit.thread.store.calls().filter(|_| !is_written) {
        file.own_up_to_lost_note();
    }
}

fn give_up(visit: &Visit, why: impl std::fmt::Display) {
    let function = visit.call.function.name;
    (visit.thread.store).warn(format!(
        "the run cannot be replayed past a call of {function}: {why}"
    ));
}

/// Runs before a host function of the program, which may tell it that results have come.
unsafe extern "C" fn take_digests(pending: *mut c_void) {
    // SAFETY: it is the static value that was given with this function.
    let pending = unsafe { &*pending.cast::<Mutex<Pending>>() };
    _ = catch_unwind(AssertUnwindSafe(|| lock(pending).settle()));
}

impl Replayable {
    /// Saves the memory that `choose` finds work about to read.
    fn save_inputs(
        &self,
        items: &mut Vec<u8>,
        choose: impl FnOnce(&mut Pending) -> Vec<Rows>,
    ) -> Result<(), Gap> {
        let mut pending = lock(self.pending);
        let inputs = choose(&mut pending);
        pending.tell(items);
        drop(pending);
        inputs.into_iter().try_for_each(|rows| {
            let read = |offset, into: &mut [u8]| read_rows(rows, offset, into).ok();
            self.saver
                .save(rows, read, |data| Item::Input(rows, data).write(items))
        })
    }

    fn prepare(&self, visit: &mut Visit, items: &mut Vec<u8>) -> Result<(), Gap> {
        let (call, function) = (visit.call, visit.call.function);
        let stream = StreamHandle::of(call);
        let mut uses = uses::of(visit);
        if function.does(Role::LaunchGraph) {
            uses = lock(&self.graphs).launched(visit);
        }
        if !Concerns::of(function).works()
            || (!uses.is_empty() && stream.is_capturing() == Some(true))
        {
            visit.keep(Kept::GoesInGraph(uses));
            return Ok(());
        }
        if windows::are_closed() {
            return Ok(());
        }
        if Concerns::of(function).launches {
            let managed = self.globals.managed();
            if !managed.is_empty() && stream.is_capturing() != Some(true) {
                uses.extend(managed);
            }
        }
        if self.windows.open(visit, self.saver, items)? {
            lock(self.pending).forget_all();
        }
        if !uses.is_empty() {
            self.save_inputs(items, |pending| {
                uses.iter().flat_map(|one| pending.news(one)).collect()
            })?;
            visit.keep(Kept::Runs(uses));
        }
        Ok(())
    }

    /// Takes the digests of what a call has written, or arranges for them to be taken later.
    fn follow(&self, call: &Call, uses: Vec<Use>, items: &mut Vec<u8>) {
        let is_graph = call.function.does(Role::LaunchGraph);
        let is_over = |one: &Use| match one.memory {
            _ if is_graph || matches!(one.way, Way::Given | Way::InStruct) => false,
            Memory::Pageable => true,
            Memory::Pinned(_) => !uses::is_asynchronous(call.function) && one.way != Way::Filled,
            Memory::Managed(_) => false,
        };
        let (over, running): (Vec<_>, Vec<_>) = uses.into_iter().partition(is_over);
        for one in over.iter().filter(|one| one.way == Way::Written) {
            lock(self.pending).overwrite(one);
            let read = |offset, into: &mut [u8]| read_rows(one.rows, offset, into);
            if let Ok(granules) = replayable::granules(one.rows.bytes(), read) {
                Item::Output(0, one.rows, replayable::digest_of(&granules)).write(items);
            }
        }
        if !running.is_empty()
            && let Some(flag) = self.flags.raise_behind(StreamHandle::of(call))
        {
            Item::Ticket(flag.ticket).write(items);
            lock(self.pending).add(flag, running);
        }
    }
}

impl Hook for Replayable {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let matters = Concerns::of(function).works()
            || may_wait(function)
            || calls_back(function)
            || waits_for_value(function)
            || graphs::matters(function)
            || function.obstacle().is_some()
            || globals::matters(function)
            || function.does(Role::Init)
            || function.does(Role::EndContext);
        matters.then_some(Interest::Calls)
    }

    fn glances_at_launches(&self) -> Glances {
        Glances::Decides
    }

    fn lets_pass(&self, thread: &mut Thread, launch: &Glance) -> bool {
        self.has_launched.store(true, Relaxed);
        let allocations = &thread.tracker.allocations;
        let is_plain =
            |bytes| !allocations.read_without_blocks(|model| model.points_to_host(bytes));
        self.windows.are_saved()
            && !self.globals.has_managed()
            && launch.arguments(thread).is_some_and(is_plain)
    }

    fn before(&self, visit: &mut Visit) {
        let (call, function) = (visit.call, visit.call.function);
        let (mut items, mut result) = (Vec::new(), Ok(()));
        if Concerns::of(function).works() || graphs::matters(function) {
            result = self.prepare(visit, &mut items);
        } else if Concerns::of(function).waits && may_wait(function) {
            result = self.save_inputs(&mut items, Pending::signals);
        } else if waits_for_value(function) && uses::waits_for_host(visit) {
            result = Err(Gap::HostSignal);
        } else if calls_back(function) && lock(self.pending).has_outputs() {
            let (stream, pending) = (StreamHandle::of(call), std::ptr::from_ref(self.pending));
            if stream.is_capturing() == Some(false) {
                // SAFETY: the program's call uses the stream, and the function takes this pointer.
                _ = unsafe {
                    Real.cuLaunchHostFunc(
                        stream.raw(),
                        Some(take_digests),
                        pending.cast_mut().cast(),
                    )
                };
            }
        } else if call.freed().is_some() || function.does(Role::EndContext) {
            let mut pending = lock(self.pending);
            pending.tell(&mut items);
            match call.freed() {
                Some(address) => uses::allocation_at(visit, address)
                    .into_iter()
                    .for_each(|whole| pending.forget(&whole)),
                None => pending.forget_all(),
            }
        }
        if let Err(gap) = result {
            Item::Gap(gap).write(&mut items);
            give_up(visit, gap);
        }
        attach(visit, &items);
    }

    fn after(&self, visit: &mut Visit) {
        let (call, function) = (visit.call, visit.call.function);
        self.has_launched
            .fetch_or(Concerns::of(function).launches, Relaxed);
        // A program may end at once when it has seen a kernel end, and that kernel's inputs must last.
        let has_waited =
            may_wait(function) && call.succeeded() && self.has_launched.swap(false, Relaxed);
        if has_waited || call.status.is_some_and(trace_model::is_fault) {
            self.saver.flush();
        }
        if call.status != Some(Status::SUCCESS) {
            return;
        }
        if function.does(Role::Init) {
            exit::request_at_exit();
        }
        self.globals.apply(visit.open);
        if !Concerns::of(function).works()
            && let Some(why) = function.obstacle()
        {
            give_up(visit, why);
        }
        let mut items = Vec::new();
        Item::Call.write(&mut items);
        let empty = items.len();
        match visit.take() {
            Some(Kept::Runs(uses)) => self.follow(call, uses, &mut items),
            Some(Kept::GoesInGraph(uses)) => lock(&self.graphs).apply(call, uses),
            None => {}
        }
        if may_wait(function) && !windows::are_closed() {
            let mut pending = lock(self.pending);
            pending.settle();
            pending.tell(&mut items);
        }
        if items.len() > empty {
            attach(visit, &items);
        }
    }

    fn at_exit(&self, _: &mut Thread) {
        self.saver.flush();
    }
}
