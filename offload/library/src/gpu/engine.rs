//! What a call needs on the GPU: streams, events, device memory and pinned buffers. One call at a time.

use super::cublas::Cublas;
use super::device::Device;
use super::error::{Error, Result};
use super::packing;
use super::stream::{Event, Stream};
use crate::call::{Call, LARGEST_BLOCK, Operand, Region};
use crate::counters::tally;
use crate::os::{floats, loader::Scope, process, thread_pool::ThreadPool};
use crate::settings::SETTINGS;
use cuda_driver::{Driver, DriverApi, output};
use std::sync::atomic::Ordering::Relaxed;

/// An upload goes in chunks, so that the bus moves one while the next is packed.
const CHUNKS: usize = 6;
pub const CHUNK: usize = 8 << 20;

/// So many tiles can be on their way back at once.
pub const DOWNLOADS: usize = 4;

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
    /// The floating-point flags that the results show.
    pub flags: u32,
}

pub struct Engine {
    device: &'static Device,
    pub driver: &'static Driver,
    cublas: Cublas,
    pub pool: ThreadPool,
    pub up_stream: Stream,
    pub compute_stream: Stream,
    pub down_stream: Stream,
    /// The device memory that all copies of operands lie in.
    pub arena: Memory,
    chunks: Memory,
    /// Each marks the end of the last copy from its chunk.
    chunk_events: Vec<Event>,
    /// How many chunks this call has sent.
    sent: usize,
    pub download_buffers: Memory,
    pub download_events: Vec<Event>,
    pub upload_event: Event,
    /// The nth step of a call ends at the event of that number, modulo their count.
    pub step_events: Vec<Event>,
    pub traffic: Traffic,
    pub traces_copies: bool,
}

// SAFETY: any thread that has the context current may use its handles.
unsafe impl Send for Engine {}

/// Makes pinned memory at least that large. Its contents are lost.
fn grow_pinned(driver: &Driver, memory: &mut Memory, bytes: usize) -> Result {
    if memory.bytes < bytes {
        if memory.bytes > 0 {
            // SAFETY: it came from the call below, and is forgotten here.
            unsafe { driver.cuMemFreeHost(std::mem::take(memory).address as _) }?;
        }
        // SAFETY: the only pointer is the output.
        let address = output(|made| unsafe { driver.cuMemHostAlloc(made, bytes, 0) })? as usize;
        *memory = Memory { address, bytes };
    }
    Ok(())
}

impl Engine {
    /// This and all other methods need the context.
    pub fn new(device: &'static Device, cublas: Scope) -> Result<Self> {
        let driver = &device.driver;
        let compute_stream = Stream::new(driver)?;
        Ok(Self {
            device,
            driver,
            cublas: Cublas::start(cublas, compute_stream)?,
            pool: ThreadPool::new(SETTINGS.copy_threads),
            up_stream: Stream::new(driver)?,
            compute_stream,
            down_stream: Stream::new(driver)?,
            arena: Memory::default(),
            chunks: Memory::default(),
            chunk_events: Event::several(driver, CHUNKS)?,
            sent: 0,
            download_buffers: Memory::default(),
            download_events: Event::several(driver, DOWNLOADS)?,
            upload_event: Event::several(driver, 1)?[0],
            step_events: Event::several(driver, 32)?,
            traffic: Traffic::default(),
            traces_copies: false,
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
        let promised = tally().managed_bytes.load(Relaxed) as usize;
        let free = (self.device.free_memory()? + self.arena.bytes).saturating_sub(promised);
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
        let bytes = (bytes + bytes / 4).max(16 << 20).min(budget).max(bytes);
        self.free_arena_above(0)?;
        // SAFETY: the only pointer is the output.
        let address = output(|made| unsafe { self.driver.cuMemAlloc_v2(made, bytes) })? as usize;
        self.arena = Memory { address, bytes };
        Ok(())
    }

    pub fn free_arena_above(&mut self, bytes: usize) -> Result {
        if self.arena.bytes > bytes {
            let arena = std::mem::take(&mut self.arena);
            // SAFETY: it came from `reserve`, and is forgotten here.
            unsafe { self.driver.cuMemFree_v2(arena.address as _) }?;
        }
        Ok(())
    }

    /// Pins buffers for blocks of that size.
    pub fn pin(&mut self, block: usize) -> Result {
        let block = block.next_power_of_two().max(64 << 10);
        grow_pinned(self.driver, &mut self.chunks, CHUNKS * block.min(CHUNK))?;
        let bytes = DOWNLOADS * block.min(LARGEST_BLOCK);
        grow_pinned(self.driver, &mut self.download_buffers, bytes)
    }

    /// Starts a dense copy of the region to the device. The region is not read after this returns.
    ///
    /// # Safety
    /// The region must be readable, and `to` a place in the arena with room for it.
    pub unsafe fn upload(
        &mut self,
        region: &Region,
        to: usize,
        conjugates: bool,
        stream: Stream,
    ) -> Result {
        let (driver, chunk) = (self.driver, self.chunks.bytes / CHUNKS);
        let step = chunk / region.element;
        for start in (0..region.elements()).step_by(step) {
            let elements = start..region.elements().min(start + step);
            let bytes = elements.len() * region.element;
            let (index, to) = (self.sent % CHUNKS, to + start * region.element);
            let buffer = self.chunks.address + index * chunk;
            if self.sent >= CHUNKS {
                self.chunk_events[index].synchronize(driver)?;
            }
            // SAFETY: the chunk is ours and idle, and holds those elements of the region.
            unsafe {
                packing::pack(&mut self.pool, region, elements, buffer);
                if conjugates {
                    let packed = std::slice::from_raw_parts_mut(buffer as *mut u8, bytes);
                    packing::conjugate(packed, region.element);
                }
                driver.cuMemcpyHtoDAsync_v2(to as _, buffer as _, bytes, stream.1)?;
            }
            stream.record(self.chunk_events[index])?;
            self.sent += 1;
        }
        self.traffic.up += region.bytes();
        self.trace(region, "(CPU) ---> (GPU)");
        Ok(())
    }

    /// Starts a copy of a region's dense form from the device.
    ///
    /// # Safety
    /// `from` must hold it, and `to` be host memory with room for it until the stream has run the copy.
    pub unsafe fn download(
        &mut self,
        region: &Region,
        from: usize,
        to: usize,
        stream: Stream,
    ) -> Result {
        let (driver, bytes) = (self.driver, region.bytes());
        // SAFETY: both have that many bytes.
        unsafe { driver.cuMemcpyDtoHAsync_v2(to as _, from as _, bytes, stream.1) }?;
        self.traffic.down += bytes;
        self.trace(region, "(CPU) <--- (GPU)");
        Ok(())
    }

    /// Takes on the flags of a result, unless it is not finite.
    pub fn accept(&mut self, flags: u32) -> Result {
        if flags & floats::NOT_FINITE != 0 {
            return Err(Error::NotFinite);
        }
        self.traffic.flags |= flags;
        Ok(())
    }

    /// Does `accept` for an operand that has come back.
    ///
    /// # Safety
    /// The buffer must hold a dense copy of it.
    pub unsafe fn inspect(&mut self, operand: &Operand, is_double: bool, buffer: usize) -> Result {
        // SAFETY: it does.
        let flags = unsafe { packing::flags(&mut self.pool, operand, is_double, buffer) };
        self.accept(flags)
    }

    /// Moves managed memory to the card in one go, which is much faster than by page faults.
    pub fn prefetch(&self, region: &Region) {
        let (driver, span, stream) = (self.driver, region.span(), self.compute_stream.1);
        // SAFETY: it is only a hint, which changes no byte.
        let _ = unsafe {
            driver.cuMemPrefetchAsync(span.start as _, span.len(), self.device.id, stream)
        };
    }

    /// # Safety
    /// The arrays must lie in the arena or in managed memory until the kernel ends.
    pub unsafe fn launch(&mut self, call: &Call) -> Result<[u64; 2]> {
        // SAFETY: the device can use both.
        let launched = unsafe { self.cublas.launch(call) };
        if !SETTINGS.options.debug_execfail {
            return launched;
        }
        launched
            .and_then(|result| self.compute_stream.synchronize().map(|()| result))
            .inspect_err(|why| process::print(&format!("offload: {call} failed: {why}\n")))
    }

    /// Waits for all streams, as after an error. It fails if the context is beyond use.
    pub fn synchronize(&self) -> Result {
        // SAFETY: it takes nothing.
        Ok(unsafe { self.driver.cuCtxSynchronize() }?)
    }

    fn trace(&self, region: &Region, direction: &str) {
        if self.traces_copies {
            let (bytes, at) = (region.bytes(), region.address);
            process::print(&format!("offload: copy {bytes} B: {at:#x} {direction}\n"));
        }
    }
}
