//! `cuGetProcAddress`: from a plain name, a version and a flag to an exported function.

use crate::arguments::{In, Out};
use crate::entry_point::{EntryPoint, Status};
use crate::errors::NOT_FOUND;
use cuda_types::{CUdriverProcAddress_flags as Flags, CUdriverProcAddressQueryResult as Outcome};
use std::ffi::c_char;

const ALL: &[&[EntryPoint]] = &[
    ENTRY_POINTS,
    crate::context::ENTRY_POINTS,
    crate::copy::ENTRY_POINTS,
    crate::device::ENTRY_POINTS,
    crate::error_texts::ENTRY_POINTS,
    crate::export_table::ENTRY_POINTS,
    crate::function::ENTRY_POINTS,
    crate::graph::ENTRY_POINTS,
    crate::launch::ENTRY_POINTS,
    crate::link::ENTRY_POINTS,
    crate::memory::ENTRY_POINTS,
    crate::module::ENTRY_POINTS,
    crate::stream::ENTRY_POINTS,
    crate::virtual_memory::ENTRY_POINTS,
];

fn is_per_thread(entry: &EntryPoint) -> bool {
    entry.name.ends_with("_ptds") || entry.name.ends_with("_ptsz")
}

fn find(symbol: &[u8], version: i32, flags: u64) -> Result<*const (), Outcome> {
    let per_thread = flags & u64::from(Flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM.0) != 0;
    let entries = ALL.iter().copied().flatten();
    let mut variants = entries
        .filter(|entry| entry.name.split('_').next().map(str::as_bytes) == Some(symbol))
        .filter(|entry| per_thread || !is_per_thread(entry))
        .peekable();
    variants
        .peek()
        .ok_or(Outcome::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)?;
    variants
        .filter(|entry| entry.since <= version)
        .max_by_key(|entry| (is_per_thread(entry), entry.since))
        .map(|entry| entry.address)
        .ok_or(Outcome::CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)
}

fn look_up(
    symbol: In<c_char>,
    address: Out<*const ()>,
    version: i32,
    flags: u64,
) -> Status<Outcome> {
    let found = find(symbol.text()?.to_bytes(), version, flags);
    address.set(found.unwrap_or(std::ptr::null()))?;
    Ok(found.err().unwrap_or(Outcome::CU_GET_PROC_ADDRESS_SUCCESS))
}

entry_points! {
    fn [cuGetProcAddress @ 11030] (
        symbol: In<c_char>, address: Out<*const ()>, version: i32, flags: u64,
    ) {
        match look_up(symbol, address, version, flags)? {
            Outcome::CU_GET_PROC_ADDRESS_SUCCESS => Ok(()),
            _ => Err(NOT_FOUND),
        }
    }
    // This version reports a missing function as success with a null address.
    fn [cuGetProcAddress_v2 @ 12000] (
        symbol: In<c_char>, address: Out<*const ()>, version: i32, flags: u64,
        outcome: Out<Outcome>,
    ) {
        outcome.set_optional(look_up(symbol, address, version, flags)?);
        Ok(())
    }
}
