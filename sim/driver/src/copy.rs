//! Copies and memsets, checked against the bounds of their allocations.

use crate::address_space::AddressSpace;
use crate::arguments::In;
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_VALUE, NOT_SUPPORTED};
use crate::handles::Handle;
use crate::state::{state, state_in_context};
use crate::stream::enqueue;
use cuda_types::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUmemorytype};

/// One end of a copy.
#[derive(Clone, Copy)]
enum Place {
    Host(usize),
    Device(usize),
}
use Place::{Device, Host};

impl Place {
    fn unified(address: usize) -> Self {
        if AddressSpace::is_device_address(address) {
            Device(address)
        } else {
            Host(address)
        }
    }

    fn tagged(tag: CUmemorytype, host: usize, device: u64) -> Status<Self> {
        match tag {
            CUmemorytype::CU_MEMORYTYPE_HOST => Ok(Host(host)),
            CUmemorytype::CU_MEMORYTYPE_DEVICE => Ok(Device(device as usize)),
            CUmemorytype::CU_MEMORYTYPE_UNIFIED => Ok(Self::unified(device as usize)),
            CUmemorytype::CU_MEMORYTYPE_ARRAY => Err(NOT_SUPPORTED),
            _ => Err(INVALID_VALUE),
        }
    }

    /// The place `x` bytes into row `y`.
    fn at(self, x: usize, y: usize, pitch: usize) -> Self {
        let offset = y.saturating_mul(pitch).saturating_add(x);
        match self {
            Host(address) => Host(address.saturating_add(offset)),
            Device(address) => Device(address.saturating_add(offset)),
        }
    }

    fn pieces(self, memory: &AddressSpace, size: usize) -> Status<Vec<(usize, usize)>> {
        match self {
            Host(0) if size > 0 => Err(INVALID_VALUE),
            Host(address) if memory.find(address).is_err() => Ok(vec![(address, size)]),
            Host(address) | Device(address) => memory.pieces(address, size),
        }
    }
}

/// # Safety
/// A `Host` place outside the driver's allocations must be valid for `size` bytes.
unsafe fn copy(to: Place, from: Place, size: usize) -> Status {
    let state = state_in_context()?;
    let mut targets = to.pieces(&state.memory, size)?.into_iter();
    let (mut target, mut room) = (0, 0);
    for (mut source, mut left) in from.pieces(&state.memory, size)? {
        while left > 0 {
            if room == 0 {
                (target, room) = targets.next().ok_or(INVALID_VALUE)?;
            }
            let length = left.min(room);
            // SAFETY: each piece is memory that the lock keeps alive, or the caller's own buffer.
            unsafe { std::ptr::copy(source as *const u8, target as *mut u8, length) };
            (source, left) = (source + length, left - length);
            (target, room) = (target + length, room - length);
        }
    }
    Ok(())
}

/// # Safety
/// The host memory that `shape` names must be valid whenever the result is called.
unsafe fn copy_2d(shape: CUDA_MEMCPY2D) -> Status<impl Fn() -> Status + Send + Sync> {
    let from = Place::tagged(shape.srcMemoryType, shape.srcHost as usize, shape.srcDevice)?;
    let to = Place::tagged(shape.dstMemoryType, shape.dstHost as usize, shape.dstDevice)?;
    let from = from.at(shape.srcXInBytes, shape.srcY, shape.srcPitch);
    let to = to.at(shape.dstXInBytes, shape.dstY, shape.dstPitch);
    let CUDA_MEMCPY2D {
        srcPitch,
        dstPitch,
        WidthInBytes,
        Height,
        ..
    } = shape;
    require(
        Height <= 1 || WidthInBytes <= srcPitch.min(dstPitch),
        INVALID_VALUE,
    )?;
    // Last row first, so that a copy that runs out of bounds changes nothing.
    // SAFETY: each row lies in the memory that `shape` names.
    Ok(move || unsafe {
        (0..Height)
            .rev()
            .try_for_each(|y| copy(to.at(0, y, dstPitch), from.at(0, y, srcPitch), WidthInBytes))
    })
}

/// # Safety
/// The host memory that `shape` names must be valid whenever the result is called.
unsafe fn copy_3d(shape: CUDA_MEMCPY3D) -> Status<impl Fn() -> Status + Send + Sync> {
    let row = |z: usize, height: usize, y: usize| z.saturating_mul(height).saturating_add(y);
    // SAFETY: each layer lies in the memory that `shape` names.
    let layers = (0..shape.Depth).rev().map(|z| unsafe {
        copy_2d(CUDA_MEMCPY2D {
            srcXInBytes: shape.srcXInBytes,
            srcY: row(shape.srcZ.saturating_add(z), shape.srcHeight, shape.srcY),
            srcMemoryType: shape.srcMemoryType,
            srcHost: shape.srcHost,
            srcDevice: shape.srcDevice,
            srcArray: shape.srcArray,
            srcPitch: shape.srcPitch,
            dstXInBytes: shape.dstXInBytes,
            dstY: row(shape.dstZ.saturating_add(z), shape.dstHeight, shape.dstY),
            dstMemoryType: shape.dstMemoryType,
            dstHost: shape.dstHost,
            dstDevice: shape.dstDevice,
            dstArray: shape.dstArray,
            dstPitch: shape.dstPitch,
            WidthInBytes: shape.WidthInBytes,
            Height: shape.Height,
        })
    });
    require(shape.Depth <= usize::from(u16::MAX), INVALID_VALUE)?;
    let layers = layers.collect::<Status<Vec<_>>>()?;
    Ok(move || layers.iter().try_for_each(|layer| layer()))
}

fn fill<const N: usize>(address: usize, value: [u8; N], count: usize) -> Status {
    require(address.is_multiple_of(N), INVALID_VALUE)?;
    let state = state_in_context()?;
    for (start, length) in state.memory.pieces(address, count.saturating_mul(N))? {
        // SAFETY: the piece is memory that the lock keeps alive.
        let piece = unsafe { std::slice::from_raw_parts_mut(start as *mut [u8; N], length / N) };
        piece.fill(value);
    }
    Ok(())
}

fn fill_2d<const N: usize>(
    address: usize,
    pitch: usize,
    value: [u8; N],
    width: usize,
    height: usize,
) -> Status {
    (0..height).rev().try_for_each(|y| {
        fill(
            address.saturating_add(y.saturating_mul(pitch)),
            value,
            width,
        )
    })
}

/// Does the work of a call that waits for the device.
fn blocking(work: impl Fn() -> Status) -> Status {
    state()?.wait_for_device()?;
    work()
}

entry_points! {
    fn [cuMemcpy @ 4000, cuMemcpy_ptds @ 7000] (to: usize, from: usize, size: usize) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        blocking(|| unsafe { copy(Place::unified(to), Place::unified(from), size) })
    }
    fn [cuMemcpyAsync @ 4000, cuMemcpyAsync_ptsz @ 7000] (
        to: usize, from: usize, size: usize, stream: Handle,
    ) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        enqueue(stream, move || unsafe { copy(Place::unified(to), Place::unified(from), size) })
    }
    fn [cuMemcpyHtoD_v2 @ 3020, cuMemcpyHtoD_v2_ptds @ 7000] (to: usize, from: usize, size: usize) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        blocking(|| unsafe { copy(Device(to), Host(from), size) })
    }
    fn [cuMemcpyHtoDAsync_v2 @ 3020, cuMemcpyHtoDAsync_v2_ptsz @ 7000] (
        to: usize, from: usize, size: usize, stream: Handle,
    ) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        enqueue(stream, move || unsafe { copy(Device(to), Host(from), size) })
    }
    fn [cuMemcpyDtoH_v2 @ 3020, cuMemcpyDtoH_v2_ptds @ 7000] (to: usize, from: usize, size: usize) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        blocking(|| unsafe { copy(Host(to), Device(from), size) })
    }
    fn [cuMemcpyDtoHAsync_v2 @ 3020, cuMemcpyDtoHAsync_v2_ptsz @ 7000] (
        to: usize, from: usize, size: usize, stream: Handle,
    ) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        enqueue(stream, move || unsafe { copy(Host(to), Device(from), size) })
    }
    fn [cuMemcpyDtoD_v2 @ 3020, cuMemcpyDtoD_v2_ptds @ 7000] (to: usize, from: usize, size: usize) {
        // SAFETY: neither side is a `Host` place.
        blocking(|| unsafe { copy(Device(to), Device(from), size) })
    }
    fn [cuMemcpyDtoDAsync_v2 @ 3020, cuMemcpyDtoDAsync_v2_ptsz @ 7000] (
        to: usize, from: usize, size: usize, stream: Handle,
    ) {
        // SAFETY: neither side is a `Host` place.
        enqueue(stream, move || unsafe { copy(Device(to), Device(from), size) })
    }
    fn [cuMemcpy2D_v2 @ 3020, cuMemcpy2D_v2_ptds @ 7000] (shape: In<CUDA_MEMCPY2D>) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        blocking(unsafe { copy_2d(shape.get()?) }?)
    }
    fn [cuMemcpy2DAsync_v2 @ 3020, cuMemcpy2DAsync_v2_ptsz @ 7000] (
        shape: In<CUDA_MEMCPY2D>, stream: Handle,
    ) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        enqueue(stream, unsafe { copy_2d(shape.get()?) }?)
    }
    fn [cuMemcpy3D_v2 @ 3020, cuMemcpy3D_v2_ptds @ 7000] (shape: In<CUDA_MEMCPY3D>) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        blocking(unsafe { copy_3d(shape.get()?) }?)
    }
    fn [cuMemcpy3DAsync_v2 @ 3020, cuMemcpy3DAsync_v2_ptsz @ 7000] (
        shape: In<CUDA_MEMCPY3D>, stream: Handle,
    ) {
        // SAFETY: the Driver API requires host memory to be valid until the copy is done.
        enqueue(stream, unsafe { copy_3d(shape.get()?) }?)
    }
    fn [cuMemsetD8_v2 @ 3020, cuMemsetD8_v2_ptds @ 7000] (to: usize, value: u8, count: usize) {
        blocking(|| fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD8Async @ 3020, cuMemsetD8Async_ptsz @ 7000] (
        to: usize, value: u8, count: usize, stream: Handle,
    ) {
        enqueue(stream, move || fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD2D8_v2 @ 3020, cuMemsetD2D8_v2_ptds @ 7000] (
        to: usize, pitch: usize, value: u8, width: usize, height: usize,
    ) {
        blocking(|| fill_2d(to, pitch, value.to_ne_bytes(), width, height))
    }
    fn [cuMemsetD16_v2 @ 3020, cuMemsetD16_v2_ptds @ 7000] (to: usize, value: u16, count: usize) {
        blocking(|| fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD16Async @ 3020, cuMemsetD16Async_ptsz @ 7000] (
        to: usize, value: u16, count: usize, stream: Handle,
    ) {
        enqueue(stream, move || fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD2D16_v2 @ 3020, cuMemsetD2D16_v2_ptds @ 7000] (
        to: usize, pitch: usize, value: u16, width: usize, height: usize,
    ) {
        blocking(|| fill_2d(to, pitch, value.to_ne_bytes(), width, height))
    }
    fn [cuMemsetD32_v2 @ 3020, cuMemsetD32_v2_ptds @ 7000] (to: usize, value: u32, count: usize) {
        blocking(|| fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD32Async @ 3020, cuMemsetD32Async_ptsz @ 7000] (
        to: usize, value: u32, count: usize, stream: Handle,
    ) {
        enqueue(stream, move || fill(to, value.to_ne_bytes(), count))
    }
    fn [cuMemsetD2D32_v2 @ 3020, cuMemsetD2D32_v2_ptds @ 7000] (
        to: usize, pitch: usize, value: u32, width: usize, height: usize,
    ) {
        blocking(|| fill_2d(to, pitch, value.to_ne_bytes(), width, height))
    }
}
