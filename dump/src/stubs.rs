//! The exported functions.

#![allow(non_snake_case, clippy::too_many_arguments)]

use crate::lanes;
use crate::query::query;
use core::ffi::c_void;
use cuda_types::*;

/// The address of a stub.
pub struct Stub(pub *const ());

// SAFETY: it is the address of code, which never changes.
unsafe impl Sync for Stub {}

/// Lets `cuda_driver` tell any copy of this library from a real driver.
#[unsafe(no_mangle)]
static cutape_recorder: u32 = trace_format::VERSION;

/// The bits of a number or pointer, with zeros above them.
#[inline(always)]
fn word<T: Copy>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= 8) };
    let mut word = 0u64;
    // SAFETY: the value fits, and the macro passes only types without padding.
    unsafe { (&raw mut word).cast::<T>().write(value) };
    word
}

cuda_base::forwarding_stubs!();
