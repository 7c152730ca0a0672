//! What the scans of one context need: the kernel, the ring of results and scratch memory.

use super::cell::{self, Cell};
use super::table::{self, BLOCK_THREADS, INLINE_ROWS, Row};
use crate::hooks::shared::stream_handle::StreamHandle;
use crate::os::{self, mapping::Mapping};
use crate::track::driver::{Real, current_device};
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::{CU_MEMHOSTREGISTER_DEVICEMAP, CUdevice_attribute};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

/// How many results the ring holds. `scan.ptx` has the same number.
pub const CELLS: u32 = 1 << 17;
/// The part of a lane of scratch memory that holds saved bytes and digests. Before it, thread blocks
/// add up their totals.
pub const SHADOWS: Range<u32> = 2 << 20..32 << 20;
/// A lane's address is passed in these units.
const LANE_ALIGNMENT: u64 = 1 << 16;
/// So many of the kernel's thread blocks run at once on a multiprocessor.
const RESIDENT_BLOCKS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum SetUpError {
    #[error(transparent)]
    Driver(#[from] CallError),
    #[error("there is no memory for the results: {0}")]
    Memory(#[from] std::io::Error),
}

pub struct Scanner {
    pub context: u64,
    pub device: i32,
    pub function: u64,
    /// The most thread blocks that are worth starting.
    pub most_blocks: u32,
    ring: Mapping,
    ring_on_device: u64,
}

// SAFETY: the mapping is only read, as atomic words.
unsafe impl Send for Scanner {}
// SAFETY: as above.
unsafe impl Sync for Scanner {}

/// Tells a launch its lane and its first sequence number. 0 turns it off.
pub fn control(lane: u64, sequence: u32) -> u64 {
    (lane / LANE_ALIGNMENT) << 32 | u64::from(sequence)
}

/// Device memory of the current context, which lasts as long as that.
pub fn allocate(bytes: usize) -> Result<u64, CallError> {
    // SAFETY: the only pointer is the output.
    output(|address| unsafe { Real.cuMemAlloc_v2(address, bytes) })
}

/// Scratch memory for the scans of one stream at a time, starting with this one.
pub fn new_lane(stream: StreamHandle) -> Result<u64, CallError> {
    let start = allocate(SHADOWS.end as usize + LANE_ALIGNMENT as usize)?;
    let lane = start.next_multiple_of(LANE_ALIGNMENT);
    // SAFETY: the memory is ours, and the program's call uses the stream.
    unsafe { Real.cuMemsetD8Async(lane, 0, SHADOWS.start as usize, stream.raw()) }?;
    Ok(lane)
}

impl Scanner {
    /// For the current context. The result must not be dropped before that has ended.
    pub fn new(context: u64) -> Result<Self, SetUpError> {
        let (device, text) = (
            current_device().unwrap_or(0),
            os::uninterrupted(super::inline::scan_kernel),
        );
        let processors = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let bytes = CELLS as usize * cell::WORDS * size_of::<u32>();
        // Shared, so that it stays the same pages after a `fork`.
        let ring = Mapping::anonymous(bytes)?;
        let start = ring.start as *mut c_void;
        // SAFETY: the texts end with a NUL, the pages are ours, and the other pointers are outputs.
        unsafe {
            let module = output(|module| Real.cuModuleLoadData(module, text.as_ptr().cast()))?;
            let name = c"cutape_scan".as_ptr();
            let function = output(|function| Real.cuModuleGetFunction(function, module, name))?;
            let count = output(|count| Real.cuDeviceGetAttribute(count, processors, device))?;
            Real.cuMemHostRegister_v2(start, bytes, CU_MEMHOSTREGISTER_DEVICEMAP)?;
            let ring_on_device =
                output(|address| Real.cuMemHostGetDevicePointer_v2(address, start, 0))?;
            Ok(Self {
                context,
                device,
                function: function as u64,
                most_blocks: (count as u32 * RESIDENT_BLOCKS).max(INLINE_ROWS as u32),
                ring,
                ring_on_device,
            })
        }
    }

    /// The result with this sequence number, if it has arrived.
    pub fn result(&self, sequence: u32) -> Option<Cell> {
        let cells = self.ring.start as *const [AtomicU32; cell::WORDS];
        // SAFETY: the mapping has so many cells, and any bits are words.
        Cell::read(
            unsafe { &*cells.add((sequence % CELLS) as usize) },
            sequence,
        )
    }

    /// Queues the scans of some rows.
    ///
    /// # Safety
    /// Their memory must stay mapped until their results have arrived, the control word must name
    /// a lane that this stream has to itself, and the program's call must use the stream.
    pub unsafe fn scan(
        &self,
        rows: &[Row],
        control: u64,
        stream: StreamHandle,
    ) -> Result<(), CallError> {
        rows.chunks(INLINE_ROWS).try_for_each(|some| {
            let mut rows = [Row::default(); INLINE_ROWS];
            rows[..some.len()].copy_from_slice(some);
            let blocks = table::share_blocks(&mut rows[..some.len()], self.most_blocks);
            let words = [self.ring_on_device, 0, control];
            let [ring, table, control] =
                words.each_ref().map(|word| std::ptr::from_ref(word).cast());
            let mut parameters: [*const c_void; 4] = [ring, table, control, rows.as_ptr().cast()];
            let (function, parameters) = (self.function as _, parameters.as_mut_ptr().cast());
            let (stream, extra) = (stream.raw(), std::ptr::null_mut());
            // SAFETY: these are the kernel's parameters, and the caller vouches for the rest.
            unsafe {
                Real.cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    BLOCK_THREADS,
                    1,
                    1,
                    0,
                    stream,
                    parameters,
                    extra,
                )
            }
        })
    }

    /// The parameter bytes of a graph's node, which finds its table and control word in memory.
    pub fn node_parameters(&self, table: u64, control: u64) -> Vec<u8> {
        let words = [self.ring_on_device, table, control, 0];
        let mut bytes = words.map(u64::to_le_bytes).concat();
        bytes.resize(bytes.len() + INLINE_ROWS * size_of::<Row>(), 0);
        bytes
    }
}
