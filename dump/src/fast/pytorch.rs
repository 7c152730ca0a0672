//! Hears of the blocks of PyTorch's CUDA allocator, which reports each to PyTorch's own profiler.
//!
//! That is no public interface. So each call is passed on, and without it there are just no blocks.

use crate::fast::recent_launches::Launches;
use crate::os::imports::Library;
use crate::os::{self, cpu::rare, loader, lock};
use crate::record::process::{self, Process};
use crate::record::{blocks, thread};
use cuda_api::id;
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use trace_model::{BlockChange, BlockSource};

/// The allocator's library. That of tensors on the CPU is another, and is left alone.
const LIBRARY: &str = "libc10_cuda";

/// It takes a block's address and size, negative for a free, then two totals and the device.
type Usage = unsafe extern "C-unwind" fn(u64, i64, usize, usize, usize);
const USAGE: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// It takes the size that was refused, two totals and the device.
type Shortage = unsafe extern "C-unwind" fn(u64, usize, usize, usize);
const SHORTAGE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

#[repr(align(64))]
struct Watch {
    /// PyTorch's own functions.
    usage: AtomicUsize,
    shortage: AtomicUsize,
    /// No option needs more of a block than its note.
    is_only_recorded: AtomicBool,
    /// How many libraries had been loaded at the last search, or [`FOUND`].
    searched: AtomicU64,
}

const FOUND: u64 = u64::MAX;

static WATCH: Watch = Watch {
    usage: AtomicUsize::new(0),
    shortage: AtomicUsize::new(0),
    is_only_recorded: AtomicBool::new(false),
    searched: AtomicU64::new(0),
};

/// Looks for the allocator before a call that it makes ahead of its first block, whenever it was loaded.
#[inline]
pub fn watch_before(function: u16) {
    let is_early = matches!(
        function,
        id::cuInit | id::cuMemAlloc_v2 | id::cuMemAllocManaged | id::cuMemCreate
    );
    if is_early
        && let searched = WATCH.searched.load(Ordering::Acquire)
        && searched != FOUND
        && let Some(process) = process::started()
    {
        process.with(|_| {
            let [loads, _] = loader::changes();
            if loads != searched {
                let found = os::uninterrupted(|| search(process));
                (WATCH.searched).fetch_max(found.map_or(loads, |()| FOUND), Ordering::Release);
            }
        });
    }
}

/// Gives nothing if the library is not loaded yet.
#[cold]
fn search(process: &Process) -> Option<()> {
    static REDIRECTING: Mutex<()> = Mutex::new(());
    let tracker = process.tracker;
    let is_followed =
        tracker.allocations.follows_blocks() && tracker.settings.options.follows_blocks();
    if !(is_followed || blocks::are_wanted(process)) {
        return Some(());
    }
    let library = Library::find(LIBRARY)?;
    let routes = [
        (USAGE, &WATCH.usage, on_usage as Usage as usize),
        (SHORTAGE, &WATCH.shortage, on_shortage as Shortage as usize),
    ];
    (WATCH.is_only_recorded).store(!is_followed, Ordering::Relaxed);
    for (symbol, theirs, ours) in routes {
        let import = library.import(symbol);
        let _alone = lock(&REDIRECTING);
        if let Some(import) = import.filter(|_| theirs.load(Ordering::Acquire) == 0) {
            theirs.store(import.target, Ordering::Release);
            // SAFETY: ours has the type that the symbol spells out, and the lock keeps others away.
            unsafe { import.redirect(ours) };
        }
    }
    Some(())
}

#[inline(never)]
fn announce(change: BlockChange) {
    // A forked child may drop tensors, and has no trace for that.
    if let Some(process) = process::started() {
        thread::current().attach::<Launches>(|| process.tracker);
        blocks::announce(change);
    }
}

#[unsafe(link_section = "cutape_hot")]
unsafe extern "C-unwind" fn on_usage(
    address: u64,
    size: i64,
    allocated: usize,
    reserved: usize,
    device: usize,
) {
    let source = BlockSource::PyTorch;
    let change = match u64::try_from(size) {
        Ok(size) => BlockChange::Made {
            address,
            size,
            source,
        },
        Err(_) => BlockChange::Freed { address, source },
    };
    let note = |state: &mut thread::State<Launches>| {
        let stack = blocks::stack(&state.thread, change);
        change.encode(stack, |kind, words| {
            state.thread.writer.note_quickly(kind, words, true)
        })
    };
    let theirs = WATCH.usage.load(Ordering::Acquire);
    if !WATCH.is_only_recorded.load(Ordering::Relaxed)
        // SAFETY: every thread's state is attached with `Launches`.
        || unsafe { thread::current().briefly(note) }.is_none()
    {
        rare();
        announce(change);
    }
    // SAFETY: it was stored before any call could come here, and these are its own arguments.
    unsafe {
        std::mem::transmute::<usize, Usage>(theirs)(address, size, allocated, reserved, device)
    }
}

unsafe extern "C-unwind" fn on_shortage(
    size: u64,
    allocated: usize,
    reserved: usize,
    device: usize,
) {
    announce(BlockChange::RanOut { size });
    let theirs = WATCH.shortage.load(Ordering::Acquire);
    // SAFETY: as above.
    unsafe { std::mem::transmute::<usize, Shortage>(theirs)(size, allocated, reserved, device) }
}
