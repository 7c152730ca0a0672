//! The process's command line, fork and exit.

/// The program's arguments, with its name.
pub fn command_line() -> Vec<String> {
    let all = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let arguments = all
        .strip_suffix(b"\0")
        .unwrap_or(&all)
        .split(|&byte| byte == 0);
    arguments
        .map(|argument| String::from_utf8_lossy(argument).into_owned())
        .collect()
}

/// Has `handler` run in each forked child.
///
/// # Safety
/// It must take no lock and allocate nothing.
pub unsafe fn at_fork_in_child(handler: extern "C" fn()) {
    // SAFETY: such a handler cannot wait for a thread that the child lacks.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Has `handler` run at exit, before the handlers that were added earlier.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}
