//! What runs when the library is loaded, around a fork, and at exit.

use super::{absent, allocator};
use crate::counters::{self, tally};
use crate::objects::{fork, managed, tracking};
use crate::os::process::{self, SavedFlags, print, say};
use crate::os::{fork_guard, untracked};
use crate::settings::SETTINGS;
use crate::{cost, gpu};
use blas_shared::options::{HELP, STATISTICS};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::SystemTime;

/// When `statistics.csv` had last been written as this process began.
static FIRST_SEEN: OnceLock<Option<SystemTime>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

/// The exiting thread's destructors run before all exit handlers, and so before cuBLAS's.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        // SAFETY: neither takes anything or can fail.
        if unsafe { libc::syscall(libc::SYS_gettid) == i64::from(libc::getpid()) } {
            gpu::stop();
        }
    }
}

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

extern "C" fn on_load() {
    let _flags = SavedFlags::save();
    process::note_stderr();
    std::panic::set_hook(Box::new(|panic| say(panic)));
    // SAFETY: the program has not begun. This is for the objects that lack the usual start-up code.
    unsafe { absent::clear_weak_references(|_| true) };
    MAIN_THREAD.with(|_| {});
    // SAFETY: the handlers last as long as the process, because this library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    let settings = &*SETTINGS;
    let has_messages = settings.is_blas2cuda || !settings.ignored.is_empty() || tracking::is_on();
    let is_first = has_messages && !tally().has_printed_settings.swap(true, Relaxed);
    if is_first {
        settings.ignored.iter().for_each(say);
        if settings.options.help {
            print(HELP);
        }
        if settings.is_blas2cuda {
            gpu::describe();
        }
    }
    if settings.is_blas2cuda {
        FIRST_SEEN.get_or_init(statistics_written);
    }
    tracking::load_oracle(is_first);
    allocator::start((tracking::is_on() && untracked::start()).then_some(settings.large));
}

extern "C" fn before_fork() {
    let _flags = SavedFlags::save();
    fork_guard::before_fork();
    fork::before();
}

extern "C" fn in_parent() {
    fork::in_parent();
    fork_guard::in_parent();
}

extern "C" fn in_child() {
    process::IS_FORKED.store(true, SeqCst);
    fork_guard::in_child();
    counters::reset_in_child();
    fork::in_child();
}

extern "C" fn on_unload() {
    gpu::stop();
    if !process::is_forked() {
        process::writing(cost::save);
        managed::finish();
        if SETTINGS.is_blas2cuda {
            write_statistics();
        }
    }
    counters::print_own_table();
}

fn statistics_written() -> Option<SystemTime> {
    std::fs::metadata(STATISTICS).ok()?.modified().ok()
}

fn write_statistics() {
    let (tally, written) = (tally(), statistics_written());
    // A shell script ends after the program that it ran, and must not undo that one's figures.
    let is_fresh = written.is_some() && FIRST_SEEN.get() != Some(&written);
    if is_fresh && tally.rows().is_empty() {
        return;
    }
    if let Err(error) = process::writing(|| std::fs::write(STATISTICS, tally.statistics())) {
        say(format_args!("cannot write {}: {error}", STATISTICS));
    }
}
