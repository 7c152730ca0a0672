//! What a call needs on the GPU: streams, events, device memory and pinned buffers. One call at a time.

use super::crew::Crew;
use super::cublas::Cublas;
use super::driver::{Driver, Function::*, Result};
use super::packing;
use crate::call::{Call, Region};
use crate::loader::Scope;
use crate::settings::SETTINGS;
use crate::{process, tally};
use std::sync::atomic::Ordering::Relaxed;

/// An upload goes in chunks, so that the bus moves one while the next is packed.
const CHUNKS: usize = 6;
pub const CHUNK: usize = 8 << 20;

/// So many tiles can be on their way back at once.
pub const LANDINGS: usize = 4;
pub const LARGEST_BLOCK: usize = 32 << 20;

const MOST_KEPT: usize = 4 << 30;

const NON_BLOCKING: usize = 1;
const DISABLE_TIMING: usize = 2;

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub address: usize,
    pub bytes: usize,
}

/// What one call moved.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub up: usize,
    pub down: usize,
}

pub struct Engine {
    pub driver: &'static Driver,
    cublas: Cublas,
    pub crew: Crew,
    pub up_stream: usize,
    pub compute_stream: usize,
    pub down_stream: usize,
    pub arena: Memory,
    chunks: Memory,
    /// Each marks the end of the last copy from its chunk.
    chunk_events: [usize; CHUNKS],
    /// How many chunks this call has sent.
    sent: usize,
    pub landings: Memory,
    pub landing_events: [usize; LANDINGS],
    pub upload_event: usize,
    /// The nth step of a call ends at the event of that number, modulo their count.
    pub step_events: [usize; 32],
    pub traffic: Traffic,
}

fn events<const N: usize>(driver: &Driver) -> Result<[usize; N]> {
    let mut events = [0; N];
    for event in &mut events {
        *event = driver.make(cuEventCreate, &[DISABLE_TIMING])?;
    }
    Ok(events)
}

/// Makes the memory at least that large. Its contents are lost.
fn grow(driver: &Driver, memory: &mut Memory, bytes: usize, is_pinned: bool) -> Result {
    if memory.bytes >= bytes {
        return Ok(());
    }
    let (free, allocate) = match is_pinned {
        true => (cuMemFreeHost, cuMemHostAlloc),
        false => (cuMemFree_v2, cuMemAlloc_v2),
    };
    if memory.bytes > 0 {
        driver.call(free, &[std::mem::take(memory).address])?;
    }
    let address = driver.make(allocate, &[bytes, 0])?;
    *memory = Memory { address, bytes };
    Ok(())
}

impl Engine {
    /// This and all other methods need the context.
    pub fn new(driver: &'static Driver, cublas: Scope) -> Result<Self> {
        let stream = || driver.make(cuStreamCreate, &[NON_BLOCKING]);
        let compute_stream = stream()?;
        Ok(Self {
            driver,
            cublas: Cublas::start(cublas, compute_stream)?,
            crew: Crew::default(),
            up_stream: stream()?,
            compute_stream,
            down_stream: stream()?,
            arena: Memory::default(),
            chunks: Memory::default(),
            chunk_events: events(driver)?,
            sent: 0,
            landings: Memory::default(),
            landing_events: events(driver)?,
            upload_event: events::<1>(driver)?[0],
            step_events: events(driver)?,
            traffic: Traffic::default(),
        })
    }

    pub fn begin_call(&mut self) {
        (self.sent, self.traffic) = (0, Traffic::default());
    }

    /// The device memory that a call may use, if it would like that much.
    pub fn budget(&self, wanted: usize) -> Result<usize> {
        if wanted <= self.arena.bytes {
            return Ok(SETTINGS.memory.unwrap_or(usize::MAX));
        }
        // Managed memory may move onto the card at any time.
        let promised = tally::whole().managed_bytes.load(Relaxed) as usize;
        let free = (self.driver.free_memory()? + self.arena.bytes).saturating_sub(promised);
        let allowed = SETTINGS
            .memory
            .map_or(free / 2, |budget| budget.min(free - free / 8));
        Ok(allowed.max(self.arena.bytes))
    }

    /// Makes room on the device, with some to spare so that a run of growing calls seldom allocates.
    pub fn reserve(&mut self, bytes: usize, budget: usize) -> Result {
        if bytes <= self.arena.bytes {
            return Ok(());
        }
        let generous = (bytes + bytes / 4).max(16 << 20).min(budget).max(bytes);
        grow(self.driver, &mut self.arena, generous, false)
    }

    /// After a huge call, leaves the card to others. Allocating again is little beside such a call.
    pub fn shrink(&mut self) {
        if self.arena.bytes > MOST_KEPT {
            let _ = self
                .driver
                .call(cuMemFree_v2, &[std::mem::take(&mut self.arena).address]);
        }
    }

    /// Pins buffers for blocks of that size.
    pub fn pin(&mut self, block: usize) -> Result {
        let block = block.next_power_of_two().max(64 << 10);
        grow(
            self.driver,
            &mut self.chunks,
            CHUNKS * block.min(CHUNK),
            true,
        )?;
        grow(
            self.driver,
            &mut self.landings,
            LANDINGS * block.min(LARGEST_BLOCK),
            true,
        )
    }

    /// Starts a dense copy of the region to the device. The region is not read after this returns.
    pub fn upload(
        &mut self,
        region: &Region,
        to: usize,
        conjugates: bool,
        stream: usize,
    ) -> Result {
        let chunk = self.chunks.bytes / CHUNKS;
        let step = chunk / region.element;
        for start in (0..region.elements()).step_by(step) {
            let elements = start..region.elements().min(start + step);
            let bytes = elements.len() * region.element;
            let index = self.sent % CHUNKS;
            let (buffer, event) = (
                self.chunks.address + index * chunk,
                self.chunk_events[index],
            );
            if self.sent >= CHUNKS {
                self.driver.call(cuEventSynchronize, &[event])?;
            }
            // SAFETY: the region is part of the caller's array, and the chunk is ours and idle.
            unsafe {
                packing::pack(&mut self.crew, region, elements, buffer);
                if conjugates {
                    let packed = std::slice::from_raw_parts_mut(buffer as *mut u8, bytes);
                    packing::conjugate(packed, region.element);
                }
            }
            let to = to + start * region.element;
            self.driver
                .call(cuMemcpyHtoDAsync_v2, &[to, buffer, bytes, stream])?;
            self.driver.call(cuEventRecord, &[event, stream])?;
            self.sent += 1;
        }
        self.traffic.up += region.bytes();
        trace(region, "(CPU) ---> (GPU)");
        Ok(())
    }

    /// Starts a copy of a region's dense form from the device into a buffer.
    pub fn download(
        &mut self,
        region: &Region,
        from: usize,
        buffer: usize,
        stream: usize,
    ) -> Result {
        self.driver.call(
            cuMemcpyDtoHAsync_v2,
            &[buffer, from, region.bytes(), stream],
        )?;
        self.traffic.down += region.bytes();
        trace(region, "(CPU) <--- (GPU)");
        Ok(())
    }

    /// Moves managed memory to the card in one go, which is much faster than by page faults.
    pub fn prefetch(&self, region: &Region) {
        let span = region.span();
        let arguments = [
            span.start,
            span.len(),
            self.driver.device,
            self.compute_stream,
        ];
        // It is only a hint.
        let _ = self.driver.call(cuMemPrefetchAsync, &arguments);
    }

    pub fn launch(&mut self, call: &Call) -> Result<[u64; 2]> {
        let launched = self.cublas.launch(call);
        if !SETTINGS.options.debug_execfail {
            return launched;
        }
        launched
            .and_then(|result| self.finish().map(|()| result))
            .inspect_err(|why| process::print(&format!("offload: {call} failed: {why}\n")))
    }

    /// Waits for the compute stream.
    pub fn finish(&self) -> Result {
        self.driver
            .call(cuStreamSynchronize, &[self.compute_stream])
    }

    /// Waits for everything, as after an error. It fails if the context is beyond use.
    pub fn settle(&self) -> Result {
        self.driver.call(cuCtxSynchronize, &[])
    }
}

fn trace(region: &Region, direction: &str) {
    // The copies of the calibration are not the program's.
    if SETTINGS.options.trace_copy && super::phase() != super::Phase::Starting {
        let (bytes, address) = (region.bytes(), region.address);
        process::print(&format!(
            "offload: copy {bytes} B: {address:#x} {direction}\n"
        ));
    }
}
