//! Runs a call in one piece: levels 1 and 2, and level 3 where the result lies in managed memory.

use super::driver::{Function::*, Result};
use super::engine::Engine;
use super::packing;
use crate::call::{Call, Operand, Region};
use blas_shared::routines::Operation;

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
        .map_err(|_| "the host is out of memory")?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}

/// Gives what the routine returns. After an error, the program's arrays are as they were.
pub fn run(engine: &mut Engine, call: &Call, is_resident: [bool; 3]) -> Result<[u64; 2]> {
    let (driver, stream) = (engine.driver, engine.compute_stream);
    let (mut on_device, mut next) = (*call, engine.arena.address);
    let (mut outputs, mut backup) = (Vec::new(), None);
    for operand in call.operands() {
        let (region, place) = (operand.region, next);
        next += room_for(call, &operand, is_resident);
        if is_resident[operand.slot] {
            engine.prefetch(&region);
            if needs_backup(call, &operand) {
                driver.call(
                    cuMemcpyDtoDAsync_v2,
                    &[place, region.address, region.span().len(), stream],
                )?;
                backup = Some((operand, place));
            }
            continue;
        }
        on_device.use_copy(&operand, place);
        if operand.is_read {
            engine.upload(
                &region,
                place,
                call.conjugates_vectors && operand.is_vector,
                stream,
            )?;
        } else if region.elements() > 0 {
            driver.call(cuMemsetD8Async, &[place, 0, region.bytes(), stream])?;
        }
        if operand.is_written {
            outputs.push((operand, place, buffer(region.bytes())?));
        }
    }
    let result = engine.launch(&on_device).inspect_err(|_| {
        if let Some((operand, place)) = backup {
            let _ = restore(engine, &operand, place);
        }
    })?;
    for (operand, place, buffer) in &mut outputs {
        engine.download(
            &operand.region,
            *place,
            buffer.as_mut_ptr() as usize,
            stream,
        )?;
    }
    // Only a context that is beyond use has not finished the call.
    engine
        .finish()
        .or_else(|why| engine.settle().map_err(|_| why))?;
    for (operand, _, buffer) in &mut outputs {
        if call.conjugates_vectors && operand.is_vector {
            packing::conjugate(buffer, operand.region.element);
        }
        // SAFETY: the region is the caller's result, and the buffer holds all of it.
        unsafe {
            packing::unpack(
                &mut engine.crew,
                &operand.region,
                operand.triangle,
                buffer.as_ptr() as usize,
            )
        };
    }
    Ok(result)
}

/// Undoes what a failed call did to managed memory, and writes nothing outside its result.
fn restore(engine: &mut Engine, operand: &Operand, place: usize) -> Result {
    let region = operand.region;
    let (mut spanned, mut dense) = (buffer(region.span().len())?, buffer(region.bytes())?);
    let address = spanned.as_mut_ptr() as usize;
    engine.driver.call(
        cuMemcpyDtoHAsync_v2,
        &[address, place, spanned.len(), engine.compute_stream],
    )?;
    engine.settle()?;
    let (saved, dense) = (Region { address, ..region }, dense.as_mut_ptr() as usize);
    // SAFETY: both buffers were sized for the region, which is the caller's result.
    unsafe {
        packing::pack(&mut engine.crew, &saved, 0..region.elements(), dense);
        packing::unpack(&mut engine.crew, &region, operand.triangle, dense);
    }
    Ok(())
}
