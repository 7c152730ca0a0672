//! Gets managed memory, never more than the card has free.

use crate::cost::Phase;
use crate::counters::tally;
use crate::gpu::{self, device};
use crate::os::process::{self, lock};
use crate::os::stack;
use crate::settings::SETTINGS;
use cuda_driver::{DriverApi, output};
use cuda_types::CUmemAttach_flags;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

const PAGE: usize = 4096;

/// A loop's temporary arrays get the same blocks again, whose pages are on the card already.
const MOST_SPARES: usize = 8;
static SPARES: Mutex<Vec<Block>> = Mutex::new(Vec::new());

/// This process's share of the tally's managed bytes.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// An allocation of the driver's, and the whole pages in it that the program gets.
#[derive(Clone, Copy)]
pub struct Block {
    base: usize,
    pub address: usize,
    pub capacity: usize,
    slack: usize,
}

pub fn any_managed() -> bool {
    HELD.load(Relaxed) > 0
}

fn give_back(bytes: usize) {
    HELD.fetch_sub(bytes, Relaxed);
    tally().managed_bytes.fetch_sub(bytes as u64, SeqCst);
}

pub fn finish() {
    if any_managed() {
        give_back(HELD.load(Relaxed));
    }
}

/// Gives nothing if there is no room.
fn request(bytes: usize) -> gpu::Result<Option<usize>> {
    let current = device::enter()?;
    let device = current.device;
    // Without it, the program would crash if it touched its memory while a kernel runs.
    if !device.has_concurrent_access()? {
        return Ok(None);
    }
    // The card counts managed memory only once it has moved there, so all of it is counted here,
    // and some twice. What is left over is for cuBLAS.
    let free = device.free_memory()?;
    let limit = (free - free / 8).min(SETTINGS.managed_limit.unwrap_or(usize::MAX));
    let promise = |held: u64| {
        held.checked_add(bytes as u64)
            .filter(|all| *all <= limit as u64)
    };
    let promised = &tally().managed_bytes;
    if promised.fetch_update(SeqCst, SeqCst, promise).is_err() {
        return Ok(None);
    }
    HELD.fetch_add(bytes, Relaxed);
    let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
    // SAFETY: the only pointer is the output.
    let base = output(|base| unsafe { device.driver.cuMemAllocManaged(base, bytes, flags) });
    Ok(base
        .inspect_err(|_| give_back(bytes))
        .ok()
        .map(|base| base as usize))
}

impl Block {
    pub fn new(size: usize, alignment: usize) -> Option<Self> {
        if !process::may_use_gpu() || gpu::phase() == Phase::Disabled || !stack::has_room() {
            return None;
        }
        let (capacity, slack) = (size.checked_next_multiple_of(PAGE)?, alignment.max(PAGE));
        let mut spares = lock(&SPARES);
        let fits = |spare: &Self| spare.capacity == capacity && spare.address.is_multiple_of(slack);
        if let Some(index) = spares.iter().rposition(fits) {
            return Some(spares.remove(index));
        }
        drop(spares);
        let bytes = capacity.checked_add(slack)?;
        let ask = || request(bytes).inspect_err(gpu::disable).ok()?;
        let base = ask().or_else(|| {
            let spares = std::mem::take(&mut *lock(&SPARES));
            spares.iter().for_each(Self::destroy);
            spares.first().and_then(|_| ask())
        })?;
        Some(Self {
            base,
            address: base.next_multiple_of(slack),
            capacity,
            slack,
        })
    }

    /// # Safety
    /// Nothing may use the block afterwards.
    pub unsafe fn release(self) {
        if process::is_forked() {
            // SAFETY: in a child it is a plain mapping of that size, which the program has freed.
            unsafe { libc::munmap(self.address as *mut _, self.capacity) };
        } else if process::may_use_gpu() {
            let may_free = stack::has_room();
            let mut spares = lock(&SPARES);
            spares.push(self);
            let oldest = (may_free && spares.len() > MOST_SPARES).then(|| spares.remove(0));
            drop(spares);
            oldest.iter().for_each(Self::destroy);
        }
    }

    fn destroy(&self) {
        // SAFETY: it came from `request`, and the program has freed it.
        let free = |it: device::Current| unsafe { it.device.driver.cuMemFree_v2(self.base as _) };
        if device::enter().is_ok_and(|current| free(current).is_ok()) {
            give_back(self.capacity + self.slack);
        }
    }
}
