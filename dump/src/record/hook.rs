//! The interface through which an option takes part in calls.

use crate::record::{encode, open_call::OpenCall, thread::Thread};
use cuda_api::{Call, Function};
use trace_format::record::Spot;

/// Which steps of a function's calls a hook takes part in. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Interest {
    /// [`Hook::returned`] after a failure, perhaps with only the call's argument words. The function
    /// keeps its fast path, on which a query that fails just as before is not seen.
    Failures,
    /// [`Hook::returned`] after every call.
    Returns,
    /// All three steps. The call's recorded duration includes them.
    Calls,
}

/// Which steps a hook takes for a launch on the fast path. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Glances {
    /// It needs the usual steps.
    Never,
    /// [`Hook::passing`].
    Watches,
    /// [`Hook::lets_pass`].
    Decides,
}

/// One option's work. It is made at start-up, once for each process.
///
/// Each step runs on a stack of ours: `errno` is kept, its driver calls are not recorded, and a
/// panic in it costs only that step. A function leaves its fast path if a hook wants more than
/// its failures.
#[allow(unused_variables)]
pub trait Hook: Send + Sync {
    /// Asked once for each function, at start-up. Calls that the filters leave out are seen too.
    fn interest(&self, function: &Function) -> Option<Interest>;

    /// Whether it ignores a function's calls until it is woken, with `fast::close_for_hooks`. The
    /// function keeps its fast path until then.
    fn sleeps_in(&self, function: &Function) -> bool {
        false
    }

    /// Whether most launches of kernels need only the next two steps, and so keep their fast path.
    /// Both run on the program's stack. If such a launch fails, the steps after the real call follow.
    fn glances_at_launches(&self) -> Glances {
        Glances::Never
    }

    /// Runs before anything is recorded. With false, the launch takes the usual steps.
    fn lets_pass(&self, thread: &mut Thread, launch: &Glance) -> bool {
        true
    }

    /// Runs in place of [`Self::before`], for a launch that has passed.
    fn passing(&self, thread: &mut Thread, launch: &Glance) {}

    /// Runs when the inputs are recorded, before the real call. Hooks run in their order.
    fn before(&self, visit: &mut Visit) {}

    /// Runs right after the real call, before its outputs are read. Hooks run in reverse order.
    fn returned(&self, visit: &mut Visit, status: u32) {}

    /// Runs when the call has its status and outputs. Hooks run in their order. The return is not
    /// yet recorded, so a wait that never ends shows as an unfinished call.
    fn after(&self, visit: &mut Visit) {}

    /// Runs when a thread has begun a new block of `calls.bin`.
    fn block_started(&self) {}

    /// Runs at exit, if any hook has called `hooks::shared::exit::request_at_exit`.
    fn at_exit(&self, thread: &mut Thread) {}
}

/// A hook's view of the call being made.
pub struct Visit<'a, 'w> {
    pub thread: &'a mut Thread,
    pub open: &'a mut OpenCall<'w>,
    /// The call, as a reader would get it so far with no filter on.
    pub call: &'a Call<'a>,
}

impl Visit<'_, '_> {
    /// Says something about the call in the trace and the log.
    pub fn remark(&mut self, text: &str) {
        self.open.remark(self.thread, text);
    }

    /// See [`OpenCall::keep`].
    pub fn keep<T: 'static>(&mut self, value: T) {
        self.open.keep(value);
    }

    /// Takes back what was [kept](Self::keep).
    pub fn take<T: 'static>(&mut self) -> Option<T> {
        self.open.take()
    }
}

/// A hook's view of a launch on the fast path.
pub struct Glance {
    pub kernel: u64,
    /// `kernelParams` and `extra`.
    sources: [u64; 2],
}

impl Glance {
    /// # Safety
    /// It may last only while the driver is about to make a launch with these arguments.
    #[inline(always)]
    pub unsafe fn new(words: &[u64]) -> Self {
        let (kernel, sources) = match *words {
            [_, kernel, array, extra] => (kernel, [array, extra]),
            _ => (words[0], [words[9], words.get(10).copied().unwrap_or(0)]),
        };
        Self { kernel, sources }
    }

    /// The parameter bytes, if the thread has met the kernel. They end the thread's body.
    pub fn arguments<'t>(&self, thread: &'t mut Thread) -> Option<&'t [u8]> {
        let (layout, body) = (thread.kernels.layout(self.kernel)?, &mut thread.body);
        body.start_return(0);
        // SAFETY: the driver is about to read them.
        Some(unsafe {
            encode::arguments(
                body,
                &mut thread.pages,
                Spot::default(),
                layout,
                self.sources,
            )
        })
    }
}
