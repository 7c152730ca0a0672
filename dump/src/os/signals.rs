//! Keeps signals and cancellation from harming our work, and our work from raising signals.

use crate::os::processor::system_call;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};

/// A bit for each signal, as the kernel has it.
pub type Signals = u64;

const fn set_of(signals: &[i32]) -> Signals {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

/// All but faults, whose handler would be skipped, and the two that glibc sends between threads.
const BLOCKABLE: Signals =
    !(set_of(&[SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP]) | set_of(&[32, 33]));
/// Those that can wait for our work. A request to end or stop cannot, as a write may block.
const DEFERRABLE: Signals =
    BLOCKABLE & !set_of(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU]);
/// Those that a write can raise.
const RAISED: Signals = set_of(&[libc::SIGXFSZ, libc::SIGPIPE]);

/// Gives the mask as it was.
#[cold]
#[inline(never)]
fn change_mask(how: i32, signals: Signals) -> Signals {
    let mut old: Signals = 0;
    let (new_at, old_at) = (&raw const signals as usize, &raw mut old as usize);
    // SAFETY: both pointers are to locals of the size that is given.
    unsafe { system_call(libc::SYS_rt_sigprocmask, [how as usize, new_at, old_at, 8]) };
    old
}

fn pending() -> Signals {
    let mut pending: Signals = 0;
    let arguments = [&raw mut pending as usize, 8, 0, 0];
    // SAFETY: the pointer is to a local of the size that is given.
    unsafe { system_call(libc::SYS_rt_sigpending, arguments) };
    pending
}

/// In a handler, its own signal and any others that are blocked, as far as they can wait.
pub fn being_handled() -> Signals {
    change_mask(libc::SIG_BLOCK, 0) & DEFERRABLE
}

/// Whether a handler is running on the stack that `sigaltstack` set.
pub fn is_on_signal_stack() -> bool {
    let mut stack = libc::stack_t {
        ss_sp: std::ptr::null_mut(),
        ss_flags: 0,
        ss_size: 0,
    };
    // SAFETY: the pointer is to a local of the type that the kernel fills.
    unsafe { system_call(libc::SYS_sigaltstack, [0, &raw mut stack as usize, 0, 0]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}

/// Blocks signals while it lasts. Threads that start meanwhile inherit that.
///
/// It holds those that were not blocked before, so that several may end in any order.
pub struct BlockedSignals(Signals);

impl BlockedSignals {
    /// So that none of the program's handlers runs on a thread of ours.
    pub fn all() -> Self {
        Self::these(BLOCKABLE)
    }

    #[inline(always)]
    pub fn these(signals: Signals) -> Self {
        match signals {
            0 => Self(0),
            _ => Self(signals & !change_mask(libc::SIG_BLOCK, signals)),
        }
    }
}

impl Drop for BlockedSignals {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 != 0 {
            change_mask(libc::SIG_UNBLOCK, self.0);
        }
    }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
}

/// While it lasts, work cannot be cancelled half way, and a file-size limit or a closed pipe gives it
/// an error instead of giving the program a signal.
pub struct Shield {
    pending: Signals,
    cancel: i32,
    _blocked: BlockedSignals,
}

impl Shield {
    /// With `defers`, most other signals wait too. A handler, such as a garbage collector's, may
    /// expect to run on its thread's own stack.
    pub fn raise(defers: bool) -> Self {
        const CANCEL_DISABLE: i32 = 1;
        let mut cancel = 0;
        // SAFETY: the pointer is to a local.
        unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut cancel) };
        Self {
            _blocked: BlockedSignals::these(if defers { DEFERRABLE } else { RAISED }),
            pending: pending(),
            cancel,
        }
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        let (ours, at_once) = (pending() & !self.pending & RAISED, [0u64; 2]);
        let arguments = [&raw const ours as usize, 0, &raw const at_once as usize, 8];
        // SAFETY: all pointers are to locals, or null where that is allowed.
        unsafe {
            for _ in 0..ours.count_ones() {
                system_call(libc::SYS_rt_sigtimedwait, arguments);
            }
            pthread_setcancelstate(self.cancel, &mut 0);
        }
    }
}
