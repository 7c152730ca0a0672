//! Keeps a launch's arguments, and acts out the few kernels that tests need to have an effect.

use crate::entry_point::Status;
use crate::errors::INVALID_VALUE;
use crate::state::state;
use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Default)]
pub struct KernelArguments {
    values: Vec<Vec<u8>>,
    /// The address of each value, as `kernelParams` has them.
    pub pointers: Vec<usize>,
}

impl KernelArguments {
    /// `layout` has the offset and size of each parameter.
    ///
    /// # Safety
    /// One of `params` and `extra` must describe such arguments, as it does for a launch.
    pub unsafe fn copy(layout: &[(usize, usize)], params: usize, extra: usize) -> Status<Self> {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        // SAFETY: both lists hold words, and only those up to a list's end are read.
        let item = |list: usize, index: usize| unsafe { *(list as *const usize).add(index) };
        let given = |key: usize| {
            let mut keys = (0..).step_by(2).take_while(|&at| item(extra, at) != 0);
            let at = keys.find(|&at| item(extra, at) == key);
            at.map(|at| item(extra, at + 1)).ok_or(INVALID_VALUE)
        };
        let mut values = Vec::new();
        for (index, &(offset, size)) in layout.iter().enumerate() {
            let (address, length) = match params {
                0 => (
                    given(BUFFER)? + offset,
                    item(given(SIZE)?, 0).saturating_sub(offset),
                ),
                _ => (item(params, index), size),
            };
            // SAFETY: the caller gave at least this much of the parameter.
            let bytes = unsafe { std::slice::from_raw_parts(address as _, length.min(size)) };
            let mut value: Vec<u8> = bytes.to_vec();
            value.resize(size, 0);
            values.push(value);
        }
        let pointers = values.iter().map(|value| value.as_ptr() as usize).collect();
        Ok(Self { values, pointers })
    }

    /// The arguments of a kernel that takes an address and a 32-bit number.
    fn address_and_number(&self) -> Status<(usize, u32)> {
        let [address, number] = &self.values[..] else {
            return Err(INVALID_VALUE);
        };
        let both = address.first_chunk().zip(number.first_chunk());
        let (address, number) = both.ok_or(INVALID_VALUE)?;
        Ok((usize::from_le_bytes(*address), u32::from_le_bytes(*number)))
    }
}

/// What a kernel does with its arguments and the threads of its block.
pub type Effect = fn(&KernelArguments, usize) -> Status;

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
