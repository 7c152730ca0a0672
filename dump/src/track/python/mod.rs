//! Gives the calling thread's Python stack an id. It takes no GIL and runs no Python code.
//!
//! A stack that was seen before costs a walk over its frames and one look-up of their fingerprint.
//! Code objects are read only for a new one. A fingerprint holds addresses, so it is forgotten when
//! one of its code objects is freed.

mod code;
mod frames;
pub mod interpreter;
mod layout;
mod lines;
mod recent;
mod tables;

use crate::os::{self, NoWaitOnce, cpu::rare, lock, memory, pages, threads};
use crate::store::{Store, words::mix};
use cuda_api::{FUNCTION_COUNT, FUNCTIONS, Function, PER_THREAD_STREAM, Role};
use frames::{Read, Unreadable, Walker};
use interpreter::Interpreter;
use recent::Recent;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use tables::Tables;
use trace_format::python::StackId;

/// More than a new stack takes.
const NEW_STACK_BYTES: usize = 128 << 10;
const STREAMS: usize = 8;
const ID_MASK: u32 = (1 << StackId::BITS) - 1;

/// A process's Python stacks. What every launch needs lies in the first cache line.
#[repr(C, align(64))]
pub struct Stacks {
    walker: Walker,
    /// A walk with checked reads has found frames where the layout has them.
    is_proven: AtomicBool,
    is_disproven: AtomicBool,
    /// The stack of the last launch from a thread that has always had frames.
    last_launch: AtomicU32,
    /// The same for some streams, each with bits of its stream's hash above it.
    last_on_stream: [AtomicU32; STREAMS],
    /// A bit for each function whose calls always get a stack.
    functions: [u64; FUNCTION_COUNT.div_ceil(64)],
    recent: Recent,
    interpreter: &'static Interpreter,
    store: &'static Store,
    tables: Mutex<Tables>,
}

static STACKS: NoWaitOnce<Stacks> = NoWaitOnce::new();

/// Whether a call with this role makes the GPU do something, changes memory, or may wait long.
fn needs_stack(role: &Role) -> bool {
    use Role::*;
    let runs = matches!(
        role,
        Launch | LaunchGraph | Node(..) | LoadImage(..) | LoadFile(..)
    );
    let allocates = matches!(
        role,
        Allocate(..) | AllocateRows(..) | CreateBlock(..) | CreateArray(..)
    );
    let frees = matches!(role, Free(_) | Unmap(..) | DestroyArray(_));
    let copies = matches!(
        role,
        Copy(..) | CopyShaped(_) | CopyBatch(..) | CopyOperations(_)
    );
    let fills = matches!(role, Fill(..) | FillRows(..));
    let waits = matches!(role, WaitForContext | WaitForStream | WaitForEvent(_));
    runs || allocates || frees || copies || fills || waits
}

fn always_gets_stack(function: &Function) -> bool {
    !function.does(Role::Query) && function.roles.iter().any(needs_stack)
}

impl Stacks {
    /// Starts to follow the interpreter that was [found](interpreter::look_for), if we know it.
    pub fn start(store: &'static Store) -> Option<&'static Self> {
        let interpreter = interpreter::found()?.as_ref().ok()?;
        store.calls()?;
        let mut functions = [0; FUNCTION_COUNT.div_ceil(64)];
        for function in FUNCTIONS.iter().filter(|one| always_gets_stack(one)) {
            functions[usize::from(function.id) / 64] |= 1 << (function.id % 64);
        }
        extern "C" fn abandon() {
            STACKS.forget();
        }
        static HANDLER: NoWaitOnce<()> = NoWaitOnce::new();
        // SAFETY: the handler takes no lock and allocates nothing.
        HANDLER.get_or_make(|| unsafe { os::process::at_fork_in_child(abandon) });
        interpreter.route_deallocation(free_code);
        Some(STACKS.get_or_make(|| Self {
            walker: Walker::new(interpreter),
            is_proven: AtomicBool::new(false),
            is_disproven: AtomicBool::new(false),
            last_launch: AtomicU32::new(0),
            last_on_stream: Default::default(),
            functions,
            recent: Recent::default(),
            interpreter,
            store,
            tables: Mutex::default(),
        }))
    }

    /// Whether a function's calls get a stack even if they succeed.
    #[inline(always)]
    pub fn covers(&self, function: u16) -> bool {
        let word = self.functions.get(usize::from(function) / 64);
        word.is_some_and(|word| word >> (function % 64) & 1 == 1)
    }

    /// The calling thread's stack. `launch` is the stream, if it is about to launch, and whether the
    /// thread works for another. It leaves `errno` alone, and never panics.
    #[inline(never)]
    #[unsafe(link_section = "cutape_hot")]
    pub fn current(&self, launch: Option<(u64, &mut bool)>) -> StackId {
        let id = self.look_up().unwrap_or_else(|| self.work_out());
        let mut leads = false;
        let slot = launch.map(|(stream, is_worker)| {
            // Python code on such a thread, as in a gradient's hook, is not what the others wait in.
            *is_worker |= id.is_frameless();
            leads = !*is_worker;
            // The default streams have several handles.
            let hash = mix(0, stream.max(PER_THREAD_STREAM)) as u32;
            let slot = &self.last_on_stream[(hash >> 16) as usize % STREAMS];
            (slot, hash & !ID_MASK)
        });
        if id.is_frameless() {
            // Autograd's threads launch on the streams of the forward pass.
            let on_stream = slot.map(|(slot, check)| slot.load(Relaxed) ^ check);
            let last = on_stream.filter(|last| (1..=ID_MASK).contains(last));
            return StackId(last.unwrap_or(self.last_launch.load(Relaxed))).waiting();
        }
        if let Some((slot, check)) = slot.filter(|_| leads) {
            slot.store(check | id.0, Relaxed);
            self.last_launch.store(id.0, Relaxed);
        }
        id
    }

    #[inline(always)]
    fn look_up(&self) -> Option<StackId> {
        if !self.is_proven.load(Relaxed) {
            rare();
            return None;
        }
        // SAFETY: the layout is proven.
        match self.walker.innermost(unsafe { trusting() })? {
            0 => Some(StackId::NONE.waiting()),
            // SAFETY: the frame is the innermost, and the layout is proven.
            frame => self.recent.get(unsafe { self.walker.fingerprint(frame) }),
        }
    }

    #[cold]
    #[inline(never)]
    fn work_out(&self) -> StackId {
        let saved = threads::errno().get();
        let id = catch_unwind(AssertUnwindSafe(|| match self.is_proven.load(Relaxed) {
            // SAFETY: the layout is proven.
            true => unsafe { self.remembered().or_else(|| self.add(trusting())) },
            false if self.is_disproven.load(Relaxed) => None,
            false => self.add(memory::checked_number),
        }));
        threads::errno().set(saved);
        id.ok().flatten().unwrap_or(StackId::NONE)
    }

    /// A stack that others have pushed out of the recent ones.
    ///
    /// # Safety
    /// The layout must be proven.
    unsafe fn remembered(&self) -> Option<StackId> {
        // SAFETY: the layout is proven.
        let frame = self.walker.innermost(unsafe { trusting() });
        let frame = frame.filter(|&frame| frame != 0)?;
        // SAFETY: the frame is the innermost, and the layout is proven.
        let fingerprint = unsafe { self.walker.fingerprint(frame) };
        let tables = lock(&self.tables);
        (tables.get(fingerprint)).inspect(|&id| self.recent.insert(fingerprint, id))
    }

    fn add(&self, read: impl Read) -> Option<StackId> {
        let frame = self.walker.innermost(read)?;
        if frame == 0 {
            return Some(StackId::NONE.waiting());
        }
        pages::has_room(NEW_STACK_BYTES).then_some(())?;
        os::on_own_stack(|| {
            let frames = frames::list(self.interpreter, frame, read);
            let frames = frames.inspect_err(|cause| self.doubt(cause)).ok()?;
            self.is_proven.fetch_or(!frames.is_empty(), Relaxed);
            let around = (self.store, self.interpreter.layout, &self.recent);
            let mut tables = lock(&self.tables);
            // SAFETY: they are this thread's frames, and each was where the layout has it.
            let (fingerprint, id) = unsafe {
                let fingerprint = self.walker.fingerprint(frame);
                (fingerprint, tables.add(around, fingerprint, &frames)?)
            };
            self.recent.insert(fingerprint, id);
            Some(id)
        })
    }

    /// One odd frame in a proven interpreter costs only its stack.
    fn doubt(&self, cause: &Unreadable) {
        if !self.is_proven.load(Relaxed) {
            self.is_disproven.store(true, Relaxed);
            self.store.warn(cause.to_string());
        }
    }
}

/// Reads without a check.
///
/// # Safety
/// It may be given only the addresses that a proven layout leads to from the thread's state.
#[inline(always)]
unsafe fn trusting() -> impl Read {
    // SAFETY: the thread's state, its frames and their code objects last while it is in our code.
    |address: u64, size: u8| unsafe { memory::number(address, size) }
}

/// Stands before the interpreter's deallocator of code objects.
unsafe extern "C-unwind" fn free_code(code: u64) {
    if let Some(stacks) = STACKS.get() {
        let saved = threads::errno().get();
        lock(&stacks.tables).forget(&stacks.recent, code);
        threads::errno().set(saved);
    }
    // SAFETY: Python has asked us to.
    unsafe { interpreter::deallocate(code) }
}
