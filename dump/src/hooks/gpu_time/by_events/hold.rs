//! Holds a stream back while a launch and its two events are queued, so that they run as one.
//!
//! On an idle stream the first event would happen at once, and the kernel only when the driver has
//! prepared it, some tens of microseconds later. So the stream first waits for a word of host
//! memory, which is written once the second event is queued. The host waits for nothing.
//!
//! A launch call may itself wait for the GPU: to load code, to grow local memory, under a debugger,
//! or for a lock of the driver's that a waiting thread has. So a watchdog ends every overdue hold.

use crate::hooks::shared::stream_handle::StreamHandle;
use crate::os::helpers::{self, Background};
use crate::os::threads;
use crate::os::{clock::now_ns, lock, mapping::Mapping};
use crate::track::driver::Real;
use cuda_api::id;
use cuda_driver::{DriverApi, output};
use cuda_types::{CU_MEMHOSTREGISTER_DEVICEMAP, CUstreamWaitValue_flags};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// A hold that is this old is ended at the watchdog's next look.
pub const PATIENCE_NS: i64 = 1_000_000;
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
        Real.address(id::cuStreamWaitValue32_v2)?;
        // Shared, or after a `fork` our next write could go to a copy that the GPU does not see.
        let mapping = Mapping::anonymous(PAGE_BYTES).ok()?;
        let page = mapping.start as *mut std::ffi::c_void;
        // SAFETY: the page is ours and stays mapped once it is registered. Its zeros are words.
        unsafe {
            Real.cuMemHostRegister_v2(page, PAGE_BYTES, CU_MEMHOSTREGISTER_DEVICEMAP)
                .ok()?;
            std::mem::forget(mapping);
            Some(Self {
                host: std::slice::from_raw_parts(page.cast(), PAGE_BYTES / size_of::<u32>()),
                device: output(|device| Real.cuMemHostGetDevicePointer_v2(device, page, 0)).ok()?,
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
    pub fn begin(&'static self, words: Words, stream: StreamHandle) -> Option<Hold> {
        let mut state = lock(&self.0);
        if state.misses >= OVERDUE_IN_A_ROW && !state.misses.is_multiple_of(RETRY_EVERY) {
            state.misses += 1;
            return None;
        }
        // A watchdog would inherit a real-time priority, and never get a core from a launch that spins.
        state.is_watched = state.is_watched || (!threads::is_real_time() && helpers::spawn(self));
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
        // SAFETY: the program's call uses the stream, and the address lies in our page.
        unsafe { Real.cuStreamWaitValue32_v2(stream.raw(), address, awaited, or_later) }.ok()?;
        Some(hold)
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

/// The watchdog.
impl Background for Holds {
    fn run(&self) {
        while self.release_overdue() {
            std::thread::sleep(BETWEEN_LOOKS);
        }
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
