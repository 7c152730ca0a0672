//! Holds a stream back while a launch and its two events are queued, so that they run as one.
//!
//! On an idle stream the first event would happen at once, and the kernel only when the driver has
//! prepared it, some tens of microseconds later. So the stream first waits for a word of host
//! memory, which is written once the second event is queued. The host waits for nothing.
//!
//! A launch call may itself wait for the GPU: to load code, to grow local memory, under a debugger,
//! or for a lock of the driver's that a waiting thread has. So a watchdog ends every overdue hold.

use super::gpu_clock::now_ns;
use crate::driver::{self, ask, ask_for};
use crate::shelter::lock;
use cuda_api::{Status, id};
use cuda_types::{CU_MEMHOSTREGISTER_DEVICEMAP, CUstreamWaitValue_flags};
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// A hold that is this old is ended at the watchdog's next look.
const PATIENCE_NS: i64 = 1_000_000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// The watchdog ends after this long without a hold.
const LINGER_NS: i64 = 1_000_000_000;
/// After so many overdue holds in a row, launches are taken to block.
const OVERDUE_IN_A_ROW: u64 = 8;
/// Then only one in so many is held, to find out whether they still do.
const RETRY_EVERY: u64 = 64;
const PAGE_BYTES: usize = 4096;

/// A page that the host writes and one context's streams read. Each word only ever counts up.
#[derive(Clone, Copy)]
pub struct Words {
    host: &'static [AtomicU32],
    device: u64,
}

impl Words {
    /// For the current context, whose end unregisters the page. It is never unmapped, since
    /// unregistering it any earlier could wait for the GPU.
    pub fn new() -> Option<Self> {
        if driver::real(id::cuStreamWaitValue32_v2) == 0 {
            return None;
        }
        // Shared, or after a `fork` our next write could go to a copy that the GPU does not see.
        let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the calls match their declarations. The page is new, and its zeros are words.
        unsafe {
            let page = libc::mmap(std::ptr::null_mut(), PAGE_BYTES, access, kind, -1, 0);
            if page == libc::MAP_FAILED {
                return None;
            }
            let range = [
                page as u64,
                PAGE_BYTES as u64,
                CU_MEMHOSTREGISTER_DEVICEMAP.into(),
            ];
            if ask(id::cuMemHostRegister_v2, range) != Status::SUCCESS {
                libc::munmap(page, PAGE_BYTES);
                return None;
            }
            Some(Self {
                host: std::slice::from_raw_parts(page.cast(), PAGE_BYTES / size_of::<u32>()),
                device: ask_for(id::cuMemHostGetDevicePointer_v2, [page as u64, 0, 0])?,
            })
        }
    }
}

/// A word that a launch call is using.
struct Taken {
    word: &'static AtomicU32,
    awaited: u32,
    since_ns: i64,
    released_ns: Option<i64>,
}

impl Taken {
    fn release(&mut self) -> i64 {
        *self.released_ns.get_or_insert_with(|| {
            let now = now_ns();
            self.word.store(self.awaited, Ordering::SeqCst);
            now
        })
    }
}

#[derive(Default)]
struct State {
    taken: Vec<Taken>,
    is_watched: bool,
    latest_ns: i64,
    /// Launches since the last one whose hold ended in time.
    misses: u64,
}

/// The holds of a process. The lock is never kept over a driver call.
#[derive(Default)]
pub struct Holds(Mutex<State>);

/// Lets its stream go on when it is dropped.
pub struct Hold {
    holds: &'static Holds,
    word: &'static AtomicU32,
}

/// How a hold ended.
#[derive(Clone, Copy)]
pub struct Release {
    /// Just before the stream could go on.
    pub at_ns: i64,
    /// The watchdog did it, so the launch may not have been queued by then.
    pub overdue: bool,
}

impl Holds {
    /// Makes all that is queued on a stream from now on wait, if that can be done safely.
    pub fn begin(&'static self, words: Words, stream: u64) -> Option<Hold> {
        let mut state = lock(&self.0);
        if state.misses >= OVERDUE_IN_A_ROW && !state.misses.is_multiple_of(RETRY_EVERY) {
            state.misses += 1;
            return None;
        }
        state.is_watched = state.is_watched || self.start_watchdog();
        let is_free = |word| !state.taken.iter().any(|one| std::ptr::eq(one.word, word));
        let index = (words.host.iter()).position(|word| state.is_watched && is_free(word))?;
        let word = &words.host[index];
        let (awaited, since_ns) = (word.load(Ordering::Relaxed).wrapping_add(1), now_ns());
        state.latest_ns = since_ns;
        state.taken.push(Taken {
            word,
            awaited,
            since_ns,
            released_ns: None,
        });
        drop(state);
        let hold = Hold { holds: self, word };
        let address = words.device + (index * size_of::<u32>()) as u64;
        // A busy stream gets here late, when later launches have counted on. This allows for wrapping.
        let or_later = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0;
        let wait = [stream, address, awaited.into(), or_later.into()];
        // SAFETY: it takes a stream, a device address, a value and flags.
        (unsafe { ask(id::cuStreamWaitValue32_v2, wait) } == Status::SUCCESS).then_some(hold)
    }

    /// Not `std::thread`: its threads start by taking the loader's lock, which a launch made from a
    /// library's constructor has.
    fn start_watchdog(&'static self) -> bool {
        extern "C" fn watch(holds: *mut c_void) -> *mut c_void {
            // SAFETY: it is the `&'static Holds` below.
            let holds = unsafe { &*holds.cast::<Holds>() };
            while holds.release_overdue() {
                std::thread::sleep(BETWEEN_LOOKS);
            }
            std::ptr::null_mut()
        }
        // SAFETY: all pointers are to locals, null where that is allowed, or static.
        unsafe {
            // It would inherit the priority, and never get a core from a launch that spins.
            if matches!(
                libc::sched_getscheduler(0) & !libc::SCHED_RESET_ON_FORK,
                libc::SCHED_FIFO | libc::SCHED_RR
            ) {
                return false;
            }
            // It must not be handed the program's signals.
            let (mut all, mut old, mut thread) = (std::mem::zeroed(), std::mem::zeroed(), 0);
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
            let holds = std::ptr::from_ref(self).cast_mut().cast();
            let started = libc::pthread_create(&mut thread, std::ptr::null(), watch, holds) == 0;
            libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
            if started {
                libc::pthread_detach(thread);
            }
            started
        }
    }

    /// Whether to look again.
    fn release_overdue(&self) -> bool {
        let (mut state, now) = (lock(&self.0), now_ns());
        for taken in &mut state.taken {
            if now - taken.since_ns >= PATIENCE_NS {
                taken.release();
            }
        }
        state.is_watched = now - state.latest_ns < LINGER_NS;
        state.is_watched
    }
}

impl Hold {
    fn end(&self) -> Option<Release> {
        let mut state = lock(&self.holds.0);
        let index = (state.taken.iter()).position(|one| std::ptr::eq(one.word, self.word))?;
        let mut taken = state.taken.swap_remove(index);
        let overdue = taken.released_ns.is_some();
        state.misses = if overdue { state.misses + 1 } else { 0 };
        Some(Release {
            at_ns: taken.release(),
            overdue,
        })
    }

    pub fn release(self) -> Option<Release> {
        std::mem::ManuallyDrop::new(self).end()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.end();
    }
}
