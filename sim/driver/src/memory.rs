//! Allocating and freeing memory.

use crate::address_space::Kind;
use crate::arguments::{In, Out};
use crate::device::{TOTAL_MEMORY, require_device};
use crate::entry_point::{Status, require};
use crate::errors::*;
use crate::handles::Handle;
use crate::state::{state, state_in_context};
use cuda_types::{CUDA_ARRAY_DESCRIPTOR, CUmemorytype, CUpointer_attribute as Attribute};

const DEFAULT_POOL: Handle = 0x1ff << 32;
const PITCH_ALIGNMENT: usize = 512;

fn allocate(address: Out<usize>, size: usize, kind: Kind) -> Status {
    address.set_with(|| state_in_context()?.memory.allocate(size, kind))
}

fn free(address: usize, kinds: &[Kind]) -> Status {
    let mut state = state_in_context()?;
    if address != 0 {
        state.memory.free(address, kinds)?;
    }
    Ok(())
}

fn memory_type(kind: Kind) -> CUmemorytype {
    match kind {
        Kind::Pinned | Kind::Registered => CUmemorytype::CU_MEMORYTYPE_HOST,
        _ => CUmemorytype::CU_MEMORYTYPE_DEVICE,
    }
}

fn allocate_on_stream(address: Out<usize>, size: usize, stream: Handle) -> Status {
    state_in_context()?.capture(stream)?;
    allocate(address, size, Kind::Device)
}

entry_points! {
    fn [cuMemGetInfo_v2 @ 3020] (free: Out<usize>, total: Out<usize>) {
        free.set_optional(state_in_context()?.memory.free_bytes());
        total.set_optional(TOTAL_MEMORY);
        Ok(())
    }
    fn [cuMemAlloc_v2 @ 3020] (address: Out<usize>, size: usize) {
        allocate(address, size, Kind::Device)
    }
    fn [cuMemAllocPitch_v2 @ 3020] (
        address: Out<usize>, pitch: Out<usize>, width: usize, height: usize, element: u32,
    ) {
        require(matches!(element, 4 | 8 | 16), INVALID_VALUE)?;
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
        pitch.set(row)?;
        allocate(address, row.saturating_mul(height), Kind::Device)
    }
    fn [cuMemAllocManaged @ 6000] (address: Out<usize>, size: usize, _flags: u32) {
        allocate(address, size, Kind::Managed)
    }
    fn [cuMemFree_v2 @ 3020] (address: usize) {
        free(address, &[Kind::Device, Kind::Managed])
    }
    fn [cuDeviceGetDefaultMemPool @ 11020] (pool: Out<Handle>, device: i32) {
        require_device(device)?;
        pool.set(DEFAULT_POOL)
    }
    fn [cuMemAllocAsync @ 11020, cuMemAllocAsync_ptsz @ 11020] (
        address: Out<usize>, size: usize, stream: Handle,
    ) {
        allocate_on_stream(address, size, stream)
    }
    fn [cuMemAllocFromPoolAsync @ 11020, cuMemAllocFromPoolAsync_ptsz @ 11020] (
        address: Out<usize>, size: usize, pool: Handle, stream: Handle,
    ) {
        require(pool == DEFAULT_POOL, INVALID_VALUE)?;
        allocate_on_stream(address, size, stream)
    }
    fn [cuMemFreeAsync @ 11020, cuMemFreeAsync_ptsz @ 11020] (address: usize, stream: Handle) {
        state_in_context()?.capture(stream)?;
        free(address, &[Kind::Device])
    }
    fn [cuMemAllocHost_v2 @ 3020] (address: Out<usize>, size: usize) {
        allocate(address, size, Kind::Pinned)
    }
    fn [cuMemHostAlloc @ 2020] (address: Out<usize>, size: usize, _flags: u32) {
        allocate(address, size, Kind::Pinned)
    }
    fn [cuMemFreeHost @ 2000] (address: usize) {
        free(address, &[Kind::Pinned])
    }
    fn [cuMemHostRegister_v2 @ 6050] (address: usize, size: usize, _flags: u32) {
        let mut state = state_in_context()?;
        require(address != 0 && size != 0 && address.checked_add(size).is_some(), INVALID_VALUE)?;
        require(state.memory.is_vacant(address, size), HOST_MEMORY_ALREADY_REGISTERED)?;
        state.memory.register(address, size);
        Ok(())
    }
    fn [cuMemHostUnregister @ 4000] (address: usize) {
        let freed = state_in_context()?.memory.free(address, &[Kind::Registered]);
        require(freed.is_ok(), HOST_MEMORY_NOT_REGISTERED)
    }
    fn [cuMemHostGetDevicePointer_v2 @ 3020] (device: Out<usize>, host: usize, _flags: u32) {
        let kind = state_in_context()?.memory.find(host)?.1.kind;
        require(matches!(kind, Kind::Pinned | Kind::Registered), INVALID_VALUE)?;
        device.set(host)
    }
    fn [cuMemGetAddressRange_v2 @ 3020] (base: Out<usize>, size: Out<usize>, address: usize) {
        let state = state_in_context()?;
        let (start, region) = state.memory.find(address).map_err(|_| NOT_FOUND)?;
        base.set_optional(start);
        size.set_optional(region.size);
        Ok(())
    }
    fn [cuPointerGetAttribute @ 4000] (value: Out<u8>, attribute: Attribute, address: usize) {
        let state = state()?;
        let (start, region) = state.memory.find(address)?;
        let narrow = |number: u32| value.set_all(&number.to_ne_bytes());
        let wide = |number: usize| value.set_all(&number.to_ne_bytes());
        match attribute {
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => narrow(memory_type(region.kind).0),
            Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => {
                narrow((region.kind == Kind::Managed).into())
            }
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => narrow(0),
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => wide(address),
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => wide(start),
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => wide(region.size),
            _ => Err(NOT_SUPPORTED),
        }
    }
    fn [cuPointerGetAttributes @ 7000] (
        count: u32, attributes: In<Attribute>, values: In<Out<u32>>, address: usize,
    ) {
        let is_type = count == 1 && attributes.get()? == Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        require(is_type, NOT_SUPPORTED)?;
        let kind = state()?.memory.find(address).map_or(0, |(_, region)| memory_type(region.kind).0);
        values.get()?.set(kind)
    }
    // An array is only a handle here: no copy reaches it.
    fn [cuArrayCreate_v2 @ 3020] (array: Out<Handle>, shape: In<CUDA_ARRAY_DESCRIPTOR>) {
        require(shape.get()?.Width > 0, INVALID_VALUE)?;
        array.set_with(|| Ok(state_in_context()?.arrays.add(())))
    }
    fn [cuArrayDestroy @ 2000] (array: Handle) {
        state_in_context()?.arrays.remove(array)
    }
}
