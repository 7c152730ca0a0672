//! Starts recording, at a process's first call.

use crate::entry::nvtx;
use crate::os::{self, NoWaitOnce};
use crate::record::hook::Hook;
use crate::record::process::{self, Process};
use crate::store::{Store, settings};
use crate::track::{Tracker, driver, python};
use crate::{fast, hooks};

/// The process, started if need be. `own_hooks` gives the hooks that every process has.
#[cold]
pub fn process(own_hooks: fn() -> Vec<&'static dyn Hook>) -> &'static Process {
    if let Some(process) = process::started() {
        return process;
    }
    static HANDLERS: NoWaitOnce<()> = NoWaitOnce::new();
    HANDLERS.get_or_make(|| {
        // The library has its own copy of Rust's runtime, so this is no hook of the program's.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler takes no lock and allocates nothing.
        unsafe { os::process::at_fork_in_child(process::abandon) };
    });
    // Loading takes the loader's lock, so it must not happen while other threads wait for us.
    let settings = os::uninterrupted(settings::get);
    let named = settings.options.driver.as_ref().map(|path| &*path.0);
    let driver = os::uninterrupted(|| driver::load(named));
    os::uninterrupted(os::helpers::prepare);
    if !settings.options.no_nvtx {
        nvtx::offer();
    }
    if !settings.options.no_python {
        os::uninterrupted(python::interpreter::look_for);
    }
    process::get_or_start(|| {
        os::uninterrupted(|| {
            let store = Box::leak(Box::new(Store::open(settings, driver)));
            // A log that was asked for may be read after any call.
            match settings.options.text {
                None if store.has_log => os::process::at_exit(end_bursts),
                _ => store.end_bursts(),
            }
            let tracker = Box::leak(Box::new(Tracker::new(settings, store)));
            let process = Process::new(tracker, [own_hooks(), hooks::chosen(tracker)].concat());
            fast::marks::open(&process);
            fast::open(&process);
            process
        })
    })
}

/// Completes the log at exit. A signal handler may exit while its thread has the log's lock.
extern "C" fn end_bursts() {
    if let Some(process) = process::started().filter(|_| os::threads::local().is_reentrant()) {
        os::on_own_stack(|| process.tracker.store.end_bursts());
    }
}
