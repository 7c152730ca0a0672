//! The linker, whose result here is a fatbin of its inputs.

use crate::arguments::{In, Out};
use crate::entry_point::Status;
use crate::handles::Handle;
use crate::image::{self, ELF_MAGIC, FATBIN_HEADER, FATBIN_MAGIC};
use crate::jit_log::JitLog;
use crate::objects::Link;
use crate::state::{state, state_in_context};
use cuda_types::CUjit_option;
use std::ffi::c_char;

/// `image` as entries of a fatbin.
fn as_entries(image: &[u8]) -> Vec<u8> {
    const ENTRY_HEADER: usize = 64;
    const PLAIN_64_BIT_LINUX: u64 = 0x11;
    if image.starts_with(&FATBIN_MAGIC) {
        return image[FATBIN_HEADER..].to_vec();
    }
    let (kind, terminator) = if image.starts_with(&ELF_MAGIC) {
        (2u16, 0)
    } else {
        (1, 1)
    };
    let padded = (image.len() + terminator).next_multiple_of(8);
    let mut entry = vec![0; ENTRY_HEADER + padded];
    let mut put =
        |offset: usize, bytes: &[u8]| entry[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, &kind.to_le_bytes());
    put(2, &[1, 1]);
    put(4, &(ENTRY_HEADER as u32).to_le_bytes());
    put(8, &padded.to_le_bytes());
    put(28, &90u32.to_le_bytes());
    put(40, &PLAIN_64_BIT_LINUX.to_le_bytes());
    put(ENTRY_HEADER, image);
    entry
}

fn add(link: Handle, image: &[u8]) -> Status {
    let log = state()?.links.get(link)?.log;
    image::contents(image, &log)?;
    state()?.links.get(link)?.entries.extend(as_entries(image));
    Ok(())
}

entry_points! {
    fn [cuLinkCreate @ 5050, cuLinkCreate_v2 @ 6050] (
        count: u32, options: In<CUjit_option>, values: In<usize>, link: Out<Handle>,
    ) {
        let log = JitLog::new(count, options, values)?;
        link.set_with(|| {
            Ok(state_in_context()?.links.add(Link { log, entries: Vec::new(), result: Vec::new() }))
        })
    }
    fn [cuLinkAddData @ 5050, cuLinkAddData_v2 @ 6050] (
        link: Handle, _kind: u32, data: In<u8>, size: usize, _name: usize, _count: u32,
        _options: usize, _values: usize,
    ) {
        add(link, data.slice(size)?)
    }
    fn [cuLinkAddFile @ 5050, cuLinkAddFile_v2 @ 6050] (
        link: Handle, _kind: u32, path: In<c_char>, _count: u32, _options: usize, _values: usize,
    ) {
        add(link, &path.read_file()?)
    }
    fn [cuLinkComplete @ 5050] (link: Handle, data: Out<*const u8>, size: Out<usize>) {
        let mut state = state()?;
        let link = state.links.get(link)?;
        let version_and_size = [1, 0, FATBIN_HEADER as u8, 0];
        let length = link.entries.len().to_le_bytes();
        link.result = [&FATBIN_MAGIC[..], &version_and_size, &length, &link.entries].concat();
        size.set_optional(link.result.len());
        data.set(link.result.as_ptr())
    }
    fn [cuLinkDestroy @ 5050] (link: Handle) {
        state()?.links.remove(link).map(drop)
    }
}
