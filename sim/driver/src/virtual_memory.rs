//! Reserving addresses and mapping physical memory into them.

use crate::address_space::{Block, Kind};
use crate::arguments::Out;
use crate::entry_point::{Status, require};
use crate::errors::INVALID_VALUE;
use crate::handles::Handle;
use crate::state::state;

const GRANULARITY: usize = 2 << 20;

fn require_whole_pages(size: usize) -> Status {
    require(size > 0 && size.is_multiple_of(GRANULARITY), INVALID_VALUE)
}

entry_points! {
    fn [cuMemGetAllocationGranularity @ 10020] (size: Out<usize>, _properties: usize, _kind: u32) {
        size.set(GRANULARITY)
    }
    fn [cuMemAddressReserve @ 10020] (
        address: Out<usize>, size: usize, alignment: usize, wanted: usize, _flags: u64,
    ) {
        require_whole_pages(size)?;
        address.set_with(|| {
            let memory = &mut state()?.memory;
            match wanted.is_multiple_of(GRANULARITY) && memory.reserve_at(wanted, size) {
                true => Ok(wanted),
                false => memory.reserve(size, alignment.max(GRANULARITY)),
            }
        })
    }
    fn [cuMemAddressFree @ 10020] (address: usize, size: usize) {
        state()?.memory.unreserve(address, size)
    }
    fn [cuMemCreate @ 10020] (handle: Out<Handle>, size: usize, _properties: usize, _flags: u64) {
        require_whole_pages(size)?;
        handle.set_with(|| Ok(state()?.physical_memory.add(Block::for_device(size)?)))
    }
    fn [cuMemRelease @ 10020] (handle: Handle) {
        state()?.physical_memory.remove(handle).map(drop)
    }
    fn [cuMemMap @ 10020] (address: usize, size: usize, offset: usize, handle: Handle, _flags: u64) {
        require_whole_pages(size)?;
        require(offset == 0 && address.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        let mut state = state()?;
        let block = state.physical_memory.get(handle)?.clone();
        state.memory.map(address, size, block)
    }
    fn [cuMemSetAccess @ 10020] (address: usize, size: usize, _access: usize, _count: usize) {
        state()?.memory.pieces(address, size).map(drop)
    }
    fn [cuMemGetAccess @ 10020] (flags: Out<u64>, _location: usize, address: usize) {
        state()?.memory.find(address)?;
        flags.set(cuda_types::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE.0.into())
    }
    fn [cuMemUnmap @ 10020] (address: usize, size: usize) {
        let mut state = state()?;
        state.memory.pieces(address, size)?;
        let mut done = 0;
        while done < size {
            done += state.memory.free(address + done, &[Kind::Mapped])?;
        }
        Ok(())
    }
}
