//! Runs a call in one piece: levels 1 and 2, and level 3 where the result lies in managed memory.

use super::engine::Engine;
use super::error::{Error, Result};
use super::packing;
use crate::call::{Call, Operand, Region};
use crate::os::floats;
use blas_shared::routines::Operation;
use cuda_driver::DriverApi;

/// A kernel that fails to start has written nothing, but these take several to update in place.
fn needs_backup(call: &Call, operand: &Operand) -> bool {
    let is_long = call.routine.level() == 3
        || matches!(call.operation(), Operation::Trmv(_) | Operation::Symv(_));
    is_long && operand.is_written && operand.is_read
}

/// The device memory for an operand's copy, or for a backup of it.
fn room_for(call: &Call, operand: &Operand, is_resident: [bool; 3]) -> usize {
    let bytes = match is_resident[operand.slot] {
        false => operand.region.bytes().max(1),
        true if needs_backup(call, operand) => operand.region.span().len(),
        true => 0,
    };
    bytes.next_multiple_of(256)
}

pub fn room(call: &Call, is_resident: [bool; 3]) -> usize {
    call.operands()
        .map(|it| room_for(call, &it, is_resident))
        .sum()
}

fn buffer(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer
        .try_reserve_exact(bytes)
        .map_err(|_| Error::HostMemory)?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}

/// Gives what the routine returns. After an error, the program's arrays are as they were.
///
/// # Safety
/// The arena must have `room` for the call. The arrays must be readable, writable where the routine
/// writes, and in managed memory where they are `is_resident`.
pub unsafe fn run(engine: &mut Engine, call: &Call, is_resident: [bool; 3]) -> Result<[u64; 2]> {
    let (driver, stream) = (engine.driver, engine.compute_stream);
    let (mut on_device, mut next) = (*call, engine.arena.address);
    let (mut outputs, mut backup) = (Vec::new(), None);
    let conjugates = |operand: &Operand| call.conjugates_vectors && operand.is_vector;
    for operand in call.operands() {
        let (region, place) = (operand.region, next);
        next += room_for(call, &operand, is_resident);
        if is_resident[operand.slot] {
            engine.prefetch(&region);
            if needs_backup(call, &operand) {
                let (from, bytes) = (region.address, region.span().len());
                // SAFETY: the region is in managed memory, and its place has room for its span.
                unsafe { driver.cuMemcpyDtoDAsync_v2(place as _, from as _, bytes, stream.1) }?;
                backup = Some((operand, place));
            }
            continue;
        }
        on_device.use_copy(&operand, place);
        if operand.is_read {
            // SAFETY: the region is readable, and its place has room for it.
            unsafe { engine.upload(&region, place, conjugates(&operand), stream) }?;
        } else if region.elements() > 0 {
            // SAFETY: the place has room for the region.
            unsafe { stream.fill(place, 0, region.bytes()) }?;
        }
        if operand.is_written {
            outputs.push((operand, place, buffer(region.bytes())?));
        }
    }
    // SAFETY: each operand is now in the arena or in managed memory.
    let result = unsafe { engine.launch(&on_device) }.inspect_err(|_| {
        // SAFETY: the backup was made above, of an operand that the routine writes.
        backup.map(|(operand, place)| unsafe { restore(engine, &operand, place) });
    })?;
    for (operand, place, buffer) in &mut outputs {
        // SAFETY: the buffer has the region's size, and lasts until the wait below.
        unsafe { engine.download(&operand.region, *place, buffer.as_mut_ptr() as _, stream) }?;
    }
    // Only a context that is beyond use has not finished the call.
    (stream.synchronize()).or_else(|why| engine.synchronize().map_err(|_| why))?;
    let is_double = call.routine.is_double();
    if matches!(call.operation(), Operation::Dot | Operation::Nrm2) {
        let bytes = result.map(u64::to_le_bytes);
        engine.accept(floats::flags_of(bytes.as_flattened(), is_double))?;
    }
    if call.operation() != Operation::Copy && !call.routine.name().ends_with("swap") {
        for (operand, _, buffer) in &outputs {
            // SAFETY: the buffer holds all of the operand.
            unsafe { engine.inspect(operand, is_double, buffer.as_ptr() as usize) }?;
        }
    }
    for (operand, _, buffer) in &mut outputs {
        if conjugates(operand) {
            packing::conjugate(buffer, operand.region.element);
        }
        let from = buffer.as_ptr() as usize;
        // SAFETY: the region is the caller's result, and the buffer holds all of it.
        unsafe { packing::unpack(&mut engine.pool, &operand.region, operand.triangle, from) };
    }
    Ok(result)
}

/// Undoes what a failed call did to managed memory, and writes nothing outside its result.
///
/// # Safety
/// The operand must be writable, and `place` hold a copy of its span.
unsafe fn restore(engine: &mut Engine, operand: &Operand, place: usize) -> Result {
    let (driver, stream, region) = (engine.driver, engine.compute_stream, operand.region);
    let (mut spanned, mut dense) = (buffer(region.span().len())?, buffer(region.bytes())?);
    let address = spanned.as_mut_ptr() as usize;
    let (saved, dense) = (Region { address, ..region }, dense.as_mut_ptr() as usize);
    // SAFETY: both buffers were sized for the region.
    unsafe {
        driver.cuMemcpyDtoHAsync_v2(address as _, place as _, spanned.len(), stream.1)?;
        engine.synchronize()?;
        packing::pack(&mut engine.pool, &saved, 0..region.elements(), dense);
        packing::unpack(&mut engine.pool, &region, operand.triangle, dense);
    }
    Ok(())
}
