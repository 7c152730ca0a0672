//! The path of a call under the options that look into the running program.
//!
//! These options wait for the GPU, take locks and allocate. Without them, nothing here runs.

pub mod around;
mod capture;
mod copy_data;
mod gate;
mod graph_capture;
mod launch;
mod live;
mod options;
mod saving;
mod snapshot;
mod span;
mod stream;
mod sync;

pub use options::Options;

use crate::clock;
use crate::encode::{self, Pass};
use crate::forward::{self, Invoke, Open};
use crate::process::Process;
use crate::settings::Settings;
use crate::thread::{self, Thread};
use cuda_api::{Call, FUNCTIONS, Function, Role};
use std::sync::atomic::{AtomicBool, Ordering};
use trace_format::record::CALL;
use trace_model::Model;

/// False once the settings are known to need none of this.
static MAY_BE_ON: AtomicBool = AtomicBool::new(true);

#[inline(always)]
pub fn may_be_on() -> bool {
    MAY_BE_ON.load(Ordering::Relaxed)
}

/// What these options keep for a process.
pub struct Inspector {
    /// By function id.
    interests: Vec<Interest>,
    around: around::Around,
    gate: gate::Gate,
    live: live::Live,
    tally: launch::Tally,
    store: trace_format::buffers::Store,
    capturing: capture::Capturing,
}

/// What the options do around a function's calls.
#[derive(Clone, Copy, Default, PartialEq)]
struct Interest {
    graph_capture: Option<graph_capture::Step>,
    model: bool,
    around: around::Interest,
    sync: bool,
    launch: bool,
    copy: bool,
    history: bool,
}

impl Inspector {
    pub fn new(settings: &Settings) -> Option<Self> {
        let (options, sync) = (&settings.inspect, settings.options.sync);
        let chooses = options.choices().iter().any(|(choice, _)| choice.is_some());
        let reads = chooses || options.copy_data;
        let captures = options.capture.is_some() || options.second_driver.is_some();
        let interest = |function: &Function| Interest {
            graph_capture: graph_capture::Step::of(function)
                .filter(|_| sync || reads || settings.around.gpu_time),
            model: (reads || settings.options.keep.is_some()) && Model::affects(function),
            around: around::Interest::of(function, &settings.around),
            sync: sync && sync::launches(function),
            launch: chooses && function.does(Role::Launch),
            copy: options.copy_data && copy_data::copies(function),
            history: captures && capture::History::follows(function),
        };
        let interests: Vec<_> = FUNCTIONS.iter().map(interest).collect();
        let on = interests.iter().any(|one| *one != Interest::default());
        MAY_BE_ON.store(on, Ordering::Relaxed);
        on.then(|| Self {
            interests,
            around: around::Around::new(&settings.around),
            gate: Default::default(),
            live: Default::default(),
            tally: Default::default(),
            store: trace_format::buffers::Store::new(options.snapshot_budget),
            capturing: Default::default(),
        })
    }

    /// Whether an option does anything around a function's calls.
    pub fn looks_at(&self, id: u16) -> bool {
        self.interests[usize::from(id)] != Interest::default()
    }

    /// Does one step's work under its own guard, so that a fault in it does not cost the record.
    fn visit<R>(
        &'static self,
        open: &mut Open,
        call: &Call,
        work: impl FnOnce(&mut Visit) -> R,
    ) -> Option<R> {
        thread::with(|thread| {
            work(&mut Visit {
                inspector: self,
                thread,
                open,
                call,
            })
        })
    }
}

/// To be called when a thread has begun a new block of calls.
pub fn ring_advanced(process: &Process) {
    if let Some(inspector) = &process.inspector {
        inspector.live.ring_advanced(process);
    }
}

/// To be called for an image that is not saved. A second driver will need it all the same.
pub fn image_unsaved(process: &Process, module: u32, parts: &[&[u8]]) {
    if let (Some(inspector), Some(_)) =
        (&process.inspector, &process.settings.inspect.second_driver)
    {
        inspector.capturing.codes.keep(module, parts);
    }
}

/// The call being made, and all that work on it needs.
struct Visit<'a, 'w> {
    inspector: &'static Inspector,
    thread: &'a mut Thread,
    open: &'a mut Open<'w>,
    call: &'a Call<'a>,
}

impl Visit<'_, '_> {
    fn remark(&mut self, text: &str) {
        self.open.remark(self.thread, text);
    }
}

/// Forwards and records a call, unless it is of no interest: that is left to the usual path.
#[inline(never)]
pub fn forward(id: u16, words: &[u64], invoke: Invoke) -> Option<u32> {
    let inspector = thread::with(|thread| thread.process.inspector.as_ref())??;
    let interest = inspector.interests[usize::from(id)];
    (interest != Interest::default())
        .then(|| inspect(inspector, interest, &mut Open::new(id, words), invoke))
}

/// Like [`forward`], for a query. Most options leave those their short records.
#[inline(never)]
pub fn forward_query(id: u16, words: &[u64], invoke: Invoke) -> Option<u32> {
    let inspector = thread::with(|thread| thread.process.inspector.as_ref())??;
    let interest = inspector.interests[usize::from(id)].around;
    interest
        .sees_every_query()
        .then(|| forward(id, words, invoke))?
}

fn inspect(
    inspector: &'static Inspector,
    interest: Interest,
    open: &mut Open,
    invoke: Invoke,
) -> u32 {
    let start = clock::ticks();
    let inputs = thread::with(|thread| begin(thread, open)).unwrap_or_default();
    let before = |visit: &mut Visit| {
        if let Some(step) = interest.graph_capture {
            step.before(visit);
        }
        if interest.history {
            inspector.capturing.history.before(visit);
        }
        interest.launch.then(|| launch::before(visit))?
    };
    let pending =
        Call::decode(&inputs, None).and_then(|call| inspector.visit(open, &call, before)?);

    let status = around::call_real(inspector, open, &inputs, invoke);

    let outputs = thread::with(|thread| conclude(thread, open, status)).unwrap_or_default();
    let call = Call::decode(&inputs, Some(&outputs));
    let after = |visit: &mut Visit| {
        if let Some(step) = interest.graph_capture {
            step.after(visit);
        }
        if interest.history {
            inspector.capturing.history.after(visit);
        }
        if interest.sync {
            sync::after(visit);
        }
        if interest.launch {
            launch::after(visit, pending);
        }
        if interest.copy {
            copy_data::after(visit);
        }
    };
    // Before the return is recorded, so that a kernel that hangs shows as an unfinished launch.
    if let Some(call) = &call {
        inspector.visit(open, call, after);
    }
    thread::with(|thread| {
        let record = |thread: &mut Thread, now| {
            if open.recorded {
                thread.writer.finish(now, &mut thread.body);
            }
        };
        match call.filter(|_| interest.model) {
            Some(call) => inspector.live.apply(thread, &call, start, record),
            None => record(thread, clock::ticks()),
        }
        if open.wanted {
            forward::write_log(thread, open);
        }
    });
    status
}

/// Records that a call began, and gives its body as a reader would get it with no filter on.
fn begin(thread: &mut Thread, open: &mut Open) -> Vec<u8> {
    forward::begin(thread, open, CALL);
    if !thread.process.wanted[usize::from(open.function.id)] {
        encode::follow(thread, open, open.function.inputs, Pass::Inputs);
    }
    thread.body.bytes().to_vec()
}

/// Likewise gives the body of its return, which stays in the thread's buffer, not yet recorded.
fn conclude(thread: &mut Thread, open: &mut Open, status: u32) -> Vec<u8> {
    forward::play_roles(thread, open, status);
    forward::follow_outputs(thread, open, status);
    thread.body.bytes().to_vec()
}
