//! Acts out the few kernels that tests need to have an effect.

use crate::entry_point::Status;
use crate::errors::INVALID_VALUE;
use crate::kernel_arguments::KernelArguments;
use crate::prepared::Effect;
use crate::state::state;
use std::sync::atomic::{AtomicU8, Ordering};

pub fn effect_of(name: &str) -> Option<Effect> {
    match name {
        "cutape_graph_mark" => Some(set_flags),
        "cutape_scan" => Some(|given, _| crate::scan::scan(&given.values)),
        _ if name.contains("arithmetic") => Some(|given, _| crate::arithmetic::run(&given.values)),
        _ if name.ends_with("fold_in") => Some(fold_in),
        _ => None,
    }
}

/// Each thread writes one byte.
fn set_flags(arguments: &KernelArguments, threads: usize) -> Status {
    let ((address, value), state) = (arguments.address_and_number()?, state()?);
    for (host, length) in state.memory.pieces(address, threads)? {
        for byte in host..host + length {
            // SAFETY: the lock keeps the memory from being freed.
            unsafe { AtomicU8::from_ptr(byte as _) }.store(value as u8, Ordering::Release);
        }
    }
    Ok(())
}

/// Triples a word and adds the number, so that the word shows what ran and in which order.
fn fold_in(arguments: &KernelArguments, _: usize) -> Status {
    let ((address, number), state) = (arguments.address_and_number()?, state()?);
    let [(host, _)] = state.memory.pieces(address, 4)?[..] else {
        return Err(INVALID_VALUE);
    };
    let word = host as *mut u32;
    // SAFETY: the lock keeps the memory from being freed.
    unsafe { word.write_unaligned(word.read_unaligned().wrapping_mul(3).wrapping_add(number)) };
    Ok(())
}
