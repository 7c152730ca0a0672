//! Starts a process that the traced program cannot see as its child.
//!
//! A child that is made with no exit signal is hidden from `wait` and raises no `SIGCHLD`, but
//! `execve` undoes that. So such a child starts the helper and ends at once, leaving it an orphan.
//! Both share our memory until then: nothing is copied, and no `fork` handler runs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};

const STACK_WORDS: usize = 4096;
const SHARE_AND_WAIT: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

struct Plan {
    arguments: [*const c_char; 3],
    input: RawFd,
    last_stack: *mut c_void,
    /// The `errno` of the step that failed.
    error: c_int,
}

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// Runs `program argument` with `input` as its standard input, and with every signal blocked.
pub fn detached(program: &CStr, argument: &CStr, input: RawFd) -> io::Result<()> {
    let mut stacks = [vec![0_u128; STACK_WORDS], vec![0_u128; STACK_WORDS]];
    let [middle_stack, last_stack] = stacks.each_mut().map(|s| s.as_mut_ptr_range().end.cast());
    let mut plan = Plan {
        arguments: [program.as_ptr(), argument.as_ptr(), null()],
        input,
        last_stack,
        error: 0,
    };
    // SAFETY: this thread sleeps until both children have left our memory, so the plan and the
    // stacks outlive their use. With signals blocked, no handler of the program runs in them.
    unsafe {
        let (mut all, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        match libc::clone(middle, middle_stack, SHARE_AND_WAIT, (&raw mut plan).cast()) {
            -1 => plan.error = *libc::__errno_location(),
            child => _ = libc::waitpid(child, null_mut(), libc::__WALL),
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, null_mut());
    }
    match plan.error {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

extern "C" fn middle(plan: *mut c_void) -> c_int {
    let fields = plan.cast::<Plan>();
    // SAFETY: see `detached`.
    unsafe {
        match libc::clone(
            last,
            (*fields).last_stack,
            SHARE_AND_WAIT | libc::SIGCHLD,
            plan,
        ) {
            -1 => (*fields).error = *libc::__errno_location(),
            child if (*fields).error != 0 => _ = libc::waitpid(child, null_mut(), 0),
            _ => {}
        }
    }
    0
}

extern "C" fn last(plan: *mut c_void) -> c_int {
    // SAFETY: see `detached`. The arguments are C strings, and their list ends with a null.
    unsafe {
        let plan = &mut *plan.cast::<Plan>();
        // If the socket was descriptor 0 already, `dup2` leaves it marked to be closed.
        if libc::dup2(plan.input, 0) == 0 && libc::fcntl(0, libc::F_SETFD, 0) == 0 {
            libc::execve(plan.arguments[0], plan.arguments.as_ptr(), environ);
        }
        plan.error = *libc::__errno_location();
    }
    127
}
