//! Asks the loader which executable or library holds an address.

use crate::os::uninterrupted;
use libc::dl_phdr_info;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use trace_format::varint::little_endian;

/// An executable or library in memory.
pub struct Loaded {
    /// As the loader has it. Empty for the executable.
    pub name: String,
    pub build_id: Option<String>,
    /// What was added to the addresses in its file.
    pub bias: usize,
    pub range: Range<usize>,
}

impl Loaded {
    pub fn path(&self) -> String {
        let path = uninterrupted(|| match self.name.as_str() {
            "" => std::env::current_exe(),
            name => std::path::absolute(name),
        });
        path.map_or_else(|_| self.name.clone(), |path| path.display().to_string())
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;

/// Goes on while `visit` gives true. Unlike `dladdr`, this does not wait for a `dlopen` to end.
pub(super) fn each(mut visit: Visitor) {
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the visitor that it was given below.
        c_int::from(!unsafe { (*data.cast::<Visitor>())(&*info) })
    }
    // SAFETY: the visitor outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// The loader's counts of loads and unloads. When either changes, an address may mean something else:
/// a `dlmopen` makes glibc miscount the unloads.
#[unsafe(link_section = "cutape_glances")]
pub fn changes() -> [u64; 2] {
    let mut counts = [0; 2];
    each(&mut |info| {
        counts = [info.dlpi_adds, info.dlpi_subs];
        false
    });
    counts
}

pub fn holding(addresses: &[usize]) -> Vec<Loaded> {
    let mut found = Vec::new();
    each(&mut |info| {
        found.extend(describe(info, addresses));
        true
    });
    found
}

/// The protection that the loader gave the segment at an address.
pub(super) fn access_at(address: usize) -> Option<c_int> {
    let mut flags = None;
    each(&mut |info| {
        let mut loaded = flagged_segments(info, libc::PT_LOAD);
        flags = loaded.find_map(|(range, flags)| range.contains(&address).then_some(flags));
        flags.is_none()
    });
    let (flags, rights) = (
        flags?,
        [
            (libc::PF_R, libc::PROT_READ),
            (libc::PF_W, libc::PROT_WRITE),
            (libc::PF_X, libc::PROT_EXEC),
        ],
    );
    Some(
        rights
            .iter()
            .filter(|right| flags & right.0 != 0)
            .map(|right| right.1)
            .sum(),
    )
}

pub(super) fn segments(info: &dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    flagged_segments(info, kind).map(|(range, _)| range)
}

fn flagged_segments(info: &dl_phdr_info, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
    // SAFETY: the loader keeps the headers for as long as the walk lasts.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let headers = headers.iter().filter(move |header| header.p_type == kind);
    headers.map(|header| {
        let start = (info.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
        (
            start..start.wrapping_add(header.p_memsz as usize),
            header.p_flags,
        )
    })
}

fn describe(info: &dl_phdr_info, addresses: &[usize]) -> Option<Loaded> {
    let bias = info.dlpi_addr as usize;
    // SAFETY: the loader keeps the name for as long as the walk lasts.
    let name = unsafe { CStr::from_ptr(info.dlpi_name) };
    let segments = |kind| segments(info, kind);
    let range = segments(libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    addresses.iter().find(|address| range.contains(address))?;
    let is_mapped = |notes: &Range<usize>| {
        segments(libc::PT_LOAD).any(|load| load.start <= notes.start && notes.end <= load.end)
    };
    let build_id = segments(libc::PT_NOTE).filter(is_mapped).find_map(|notes| {
        // SAFETY: they lie in a loaded segment of an object that has code on our stack.
        build_id(unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) })
    });
    Some(Loaded {
        name: name.to_string_lossy().into_owned(),
        build_id,
        bias,
        range,
    })
}

fn build_id(mut notes: &[u8]) -> Option<String> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let (head, rest) = notes.split_at_checked(12)?;
        let [name, value, kind] = [0, 4, 8].map(|at| little_endian(&head[at..at + 4]) as usize);
        let (name, rest) = rest.split_at_checked(name.next_multiple_of(4))?;
        if kind == GNU_BUILD_ID && name == b"GNU\0" {
            let digits = rest.get(..value)?.iter().map(|byte| format!("{byte:02x}"));
            return Some(digits.collect());
        }
        notes = rest.get(value.next_multiple_of(4)..)?;
    }
}
