//! Living in another's process: its start, forks and exit, its stderr, and the state that is its own.

use crate::settings::SETTINGS;
use crate::{choice, gate, gpu, objects, tally};
use blas_shared::options;
use std::arch::asm;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

const PATIENCE_SECONDS: f64 = 10.0;

static IS_FORKED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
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
        if unsafe { libc::gettid() == libc::getpid() } {
            on_exit();
        }
    }
}

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

extern "C" fn on_load() {
    let _kept = Kept::now();
    MAIN_THREAD.with(|_| {});
    // SAFETY: the handlers last as long as the process, because this library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    let settings = &*SETTINGS;
    let has_news = settings.is_blas2cuda || !settings.complaints.is_empty() || objects::is_wanted();
    let greets = has_news && !tally::whole().has_greeted.swap(true, Relaxed);
    if greets {
        settings.complaints.iter().for_each(say);
        if settings.options.help {
            print(options::HELP);
        }
        if settings.is_blas2cuda {
            gpu::describe();
        }
    }
    if settings.is_blas2cuda {
        FIRST_SEEN.get_or_init(statistics_written);
    }
    objects::start(greets);
}

/// The other thread may need the loader's lock, which this one may hold. So no wait is endless.
pub fn wait_while(condition: impl Fn() -> bool) {
    let start = now();
    while condition() && seconds_since(start) < PATIENCE_SECONDS {
        std::thread::sleep(Duration::from_micros(200));
    }
}

extern "C" fn before_fork() {
    let _kept = Kept::now();
    gate::before_fork();
    objects::fork::before();
}

extern "C" fn in_parent() {
    objects::fork::in_parent();
    gate::in_parent();
}

extern "C" fn in_child() {
    IS_FORKED.store(true, SeqCst);
    gate::in_child();
    tally::leave_to_parent();
    objects::fork::in_child();
}

/// Stops using the GPU while its libraries still work.
pub extern "C" fn on_exit() {
    if !is_forked() && !IS_EXITING.swap(true, SeqCst) {
        let _kept = Kept::now();
        wait_while(|| gate::has_others() || gpu::is_busy());
    }
}

extern "C" fn on_unload() {
    on_exit();
    if !is_forked() {
        choice::save();
        objects::finish();
        if SETTINGS.is_blas2cuda {
            write_statistics();
        }
    }
    tally::finish();
}

fn statistics_written() -> Option<SystemTime> {
    std::fs::metadata(options::STATISTICS).ok()?.modified().ok()
}

fn write_statistics() {
    let (tally, written) = (tally::whole(), statistics_written());
    // A shell script ends after the program that it ran, and must not undo that one's figures.
    let is_fresh = written.is_some() && FIRST_SEEN.get() != Some(&written);
    if is_fresh && tally.rows().is_empty() {
        return;
    }
    if let Err(error) = std::fs::write(options::STATISTICS, tally.statistics()) {
        say(format_args!(
            "cannot write {}: {error}",
            options::STATISTICS
        ));
    }
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// Whether this process may still use the GPU.
pub fn may_use_gpu() -> bool {
    !is_forked() && !IS_EXITING.load(SeqCst)
}

/// Writes to stderr without Rust's lock, which a fork may have left taken.
pub fn print(text: &str) {
    // SAFETY: the pointer and length are those of the text.
    unsafe { libc::write(2, text.as_ptr().cast(), text.len()) };
}

pub fn say(message: impl Display) {
    print(&format!("cutape: {message}\n"));
}

/// Ends the program as the loader would over a missing function.
pub fn give_up(message: impl Display) -> ! {
    say(message);
    // SAFETY: it takes any number.
    unsafe { libc::_exit(127) }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn seconds_since(start: u64) -> f64 {
    (now() - start) as f64 * 1e-9
}

/// Runs `work` with signals blocked, which the threads that it starts inherit.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the pointers are to locals, for which zeros are valid.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        // The program may expect faults in its arrays, as a garbage collector does.
        libc::sigdelset(&mut all, libc::SIGSEGV);
        libc::sigdelset(&mut all, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Starts a thread of ours, if there is room for one.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().name(name.into());
    let body = || {
        let _ours = objects::Ours::enter();
        work();
    };
    let _ = without_signals(|| thread.spawn(body));
}

/// Puts back `errno` and the floating-point state. NumPy warns of flags that a product raised, and a
/// Fortran program may have asked for traps.
pub struct Kept {
    errno: i32,
    floats: u32,
}

impl Kept {
    pub fn now() -> Self {
        const NO_TRAPS: u32 = 0x1f80;
        let mut floats = 0u32;
        // SAFETY: the addresses are of 32-bit values, and the state loaded is the default one.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut floats, in(reg) &NO_TRAPS);
            let errno = *libc::__errno_location();
            Self { errno, floats }
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: both values came from this thread.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &self.floats);
            *libc::__errno_location() = self.errno;
        }
    }
}
