//! Finds who asked for the driver, since the search for the real one follows that one's run path.

use crate::os::loader::{each, segments};
use crate::os::unwind::return_addresses;
use libc::dl_phdr_info;
use std::ffi::CStr;
use std::ops::Range;

/// An address in the library or program that had the loader look for the driver.
///
/// That is the first to link to it. If none was loaded before us, we take our caller for the one
/// that opened it.
pub fn of_driver() -> Option<usize> {
    const MOST_OWN_FRAMES: usize = 64;
    let own = of_driver as *const () as usize;
    let holds = |info: &dl_phdr_info, address: &usize| {
        segments(info, libc::PT_LOAD).any(|segment| segment.contains(address))
    };
    let (mut linked, mut callers) = (None, return_addresses(MOST_OWN_FRAMES));
    each(&mut |info| {
        if holds(info, &own) {
            callers.retain(|address| !holds(info, address));
            return false;
        }
        let dynamic = segments(info, libc::PT_DYNAMIC).next();
        linked = dynamic.filter(|section| links_to_driver(info, section));
        linked.is_none()
    });
    (linked.map(|section| section.start)).or(callers.first().copied())
}

fn links_to_driver(info: &dl_phdr_info, dynamic: &Range<usize>) -> bool {
    const DT_NEEDED: usize = 1;
    const DT_STRTAB: usize = 5;
    // SAFETY: the segment is mapped for as long as the walk lasts, and holds tags with their values.
    let entries: &[[usize; 2]] =
        unsafe { std::slice::from_raw_parts(dynamic.start as _, dynamic.len() / 16) };
    let values = |tag| {
        let used = entries.iter().take_while(|entry| entry[0] != 0);
        used.filter_map(move |entry| (entry[0] == tag).then_some(entry[1]))
    };
    // The loader adds the bias in place, unless the segment is read-only.
    let bias = info.dlpi_addr as usize;
    let strings = values(DT_STRTAB).map(|at| if at < bias { at + bias } else { at });
    strings.take(1).any(|strings| {
        // SAFETY: each value is the offset of a string in that table.
        let name = |offset| unsafe { CStr::from_ptr((strings + offset) as *const _) };
        values(DT_NEEDED).any(|offset| name(offset).to_bytes().starts_with(b"libcuda.so"))
    })
}
