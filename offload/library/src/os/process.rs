//! Living in another's process: its stderr, clock, signals and flags, and whether it has forked or is exiting.

use super::untracked::Untracked;
use std::arch::asm;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

const LONGEST_WAIT_SECONDS: f64 = 10.0;

pub static IS_FORKED: AtomicBool = AtomicBool::new(false);
pub static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The other thread may need the loader's lock, which this one may hold. So no wait is endless.
pub fn wait_while(condition: impl Fn() -> bool) {
    let start = now();
    while condition() && seconds_since(start) < LONGEST_WAIT_SECONDS {
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn is_forked() -> bool {
    IS_FORKED.load(SeqCst)
}

/// Whether this process may still use the GPU.
pub fn may_use_gpu() -> bool {
    !is_forked() && !IS_EXITING.load(SeqCst)
}

/// The device and inode of a descriptor's file, if it is open.
pub fn identity(descriptor: i32) -> Option<(u64, u64)> {
    // SAFETY: the pointer is to a local, for which zeros are valid.
    unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut about) == 0).then_some((about.st_dev, about.st_ino))
    }
}

/// The file that stderr was as the program began.
pub fn note_stderr() -> Option<(u64, u64)> {
    static FIRST: OnceLock<Option<(u64, u64)>> = OnceLock::new();
    *FIRST.get_or_init(|| identity(libc::STDERR_FILENO))
}

/// Runs `work`, and discards the signals that a broken pipe or a limit on file size sends for its writes.
pub fn writing<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the pointers are to locals, for which zeros are valid.
    without_signals(|| unsafe {
        let (mut pending, mut ours, at_once): (libc::sigset_t, libc::sigset_t, libc::timespec) =
            std::mem::zeroed();
        libc::sigpending(&mut pending);
        for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
            if libc::sigismember(&pending, signal) == 0 {
                libc::sigaddset(&mut ours, signal);
            }
        }
        let result = work();
        while libc::sigtimedwait(&ours, std::ptr::null_mut(), &at_once) > 0 {}
        result
    })
}

/// Writes to stderr without Rust's lock, which a fork may have left taken.
pub fn print(text: &str) {
    let descriptor = libc::STDERR_FILENO;
    // A program that closed it may have given its number to a file of its own.
    if note_stderr().is_some_and(|first| identity(descriptor) == Some(first)) {
        // SAFETY: the pointer and length are those of the text.
        writing(|| unsafe { libc::write(descriptor, text.as_ptr().cast(), text.len()) });
    }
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
        let _untracked = Untracked::enter();
        work();
    };
    let _ = without_signals(|| thread.spawn(body));
}

/// Puts back `errno` and the floating-point state. NumPy warns of flags that a product raised, and a
/// Fortran program may have asked for traps.
pub struct SavedFlags {
    errno: i32,
    floats: u32,
}

/// The control bits of the default state: no traps, rounding to nearest, and subnormal numbers kept.
const NO_TRAPS: u32 = 0x1f80;
const RAISED: u32 = 0x3f;

impl SavedFlags {
    /// Whether the program computes as a GPU does.
    pub fn are_default(&self) -> bool {
        self.floats & !RAISED == NO_TRAPS
    }

    /// Adds to the flags that the program gets back.
    pub fn raise(&mut self, flags: u32) {
        self.floats |= flags & RAISED;
    }

    /// Runs work of the program's own, and keeps the flags that it raises.
    pub fn raise_from(&mut self, work: impl FnOnce()) {
        let _ours = Self::save();
        work();
        self.raise(Self::save().floats);
    }

    pub fn save() -> Self {
        let mut floats = 0u32;
        // SAFETY: the addresses are of 32-bit values, and the state loaded is the default one.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut floats, in(reg) &NO_TRAPS);
            let errno = *libc::__errno_location();
            Self { errno, floats }
        }
    }
}

impl Drop for SavedFlags {
    fn drop(&mut self) {
        // SAFETY: both values came from this thread.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &self.floats);
            *libc::__errno_location() = self.errno;
        }
    }
}
