//! Reads what the auditor needs of a library, from its file and from the loader's description.

use crate::processor::{ELF_MACHINE, UNFLAGGED_TLS_RELOCATION};
use crate::system::File;
use core::ffi::{CStr, c_char};

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_FLAGS: u64 = 30;
const DT_RELACOUNT: u64 = 0x6fff_fff9;

/// The public start of the loader's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub(crate) bias: u64,
    pub(crate) name: *const c_char,
    dynamic: *mut [u64; 2],
}

impl LinkMap {
    pub(crate) fn name(&self) -> &CStr {
        // SAFETY: only the loader makes a `LinkMap`, and it gives each a name.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// The entry of the dynamic section with this tag, and its value.
    pub(crate) fn entry(&self, tag: u64) -> Option<(*mut [u64; 2], u64)> {
        let mut entry = self.dynamic;
        loop {
            // SAFETY: the section is mapped, and a zero tag ends it.
            match unsafe { *entry.as_ref()? } {
                [0, _] => return None,
                [found, value] if found == tag => return Some((entry, value)),
                _ => entry = entry.wrapping_add(1),
            }
        }
    }

    pub(crate) fn needs_static_tls(&self) -> bool {
        const DF_STATIC_TLS: u64 = 0x10;
        (self.entry(DT_FLAGS)).is_some_and(|(_, flags)| flags & DF_STATIC_TLS != 0)
            || UNFLAGGED_TLS_RELOCATION.and_then(|kind| self.has_relocation(kind)) == Some(true)
    }

    /// The address that an entry gives.
    pub(crate) fn address(&self, tag: u64) -> Option<u64> {
        let value = self.entry(tag)?.1;
        // The loader adds the bias in place, unless the section is read-only.
        Some(value + if value < self.bias { self.bias } else { 0 })
    }

    fn has_relocation(&self, kind: u32) -> Option<bool> {
        let count = self.entry(DT_RELASZ)?.1 as usize / size_of::<[u64; 3]>();
        // SAFETY: the table is mapped, and each row is a place, a symbol with a kind, and an addend.
        let table: &[[u64; 3]] =
            unsafe { core::slice::from_raw_parts(self.address(DT_RELA)? as _, count) };
        let relative = self.entry(DT_RELACOUNT).map_or(0, |entry| entry.1);
        Some((table.get(relative as usize..)?.iter()).any(|row| row[1] as u32 == kind))
    }

    pub(crate) fn run_path(&self) -> Option<&CStr> {
        self.text(self.entry(DT_RPATH)?.1)
    }

    pub(crate) fn soname(&self) -> Option<&CStr> {
        self.text(self.entry(DT_SONAME)?.1)
    }

    /// The string at an offset that the library gives. It lasts until the library is unloaded.
    pub(crate) fn text(&self, offset: u64) -> Option<&'static CStr> {
        let text = self.address(DT_STRTAB)? + offset;
        // SAFETY: that is a string of the library's string table.
        Some(unsafe { CStr::from_ptr(text as *const c_char) })
    }

    /// Drops the first letter of the library's soname, so that a request for that name is searched for.
    ///
    /// # Safety
    /// As for [`Self::depend_on_run_path`].
    pub(crate) unsafe fn hide_soname(&mut self) {
        if let Some((entry, offset)) = self.entry(DT_SONAME) {
            // SAFETY: the caller's obligation.
            unsafe { entry.write([DT_SONAME, offset + 1]) };
        }
    }

    /// Has the loader take the library's `DT_RPATH` for the name of a dependency.
    ///
    /// # Safety
    /// The dynamic section must be writable, as the recorder's is until it has been relocated.
    pub(crate) unsafe fn depend_on_run_path(&mut self) {
        if let Some((entry, offset)) = self.entry(DT_RPATH) {
            // SAFETY: the caller's obligation.
            unsafe { entry.write([DT_NEEDED, offset]) };
        }
    }
}

/// What follows a path's last slash.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// The file's header, if it is that of a library for this processor.
fn header(file: &File) -> Option<[u64; 8]> {
    const SHARED_OBJECT: u32 = ELF_MACHINE << 16 | 3;
    let header: [u64; 8] = file.words_at(0)?;
    (header[0].to_le_bytes().starts_with(b"\x7fELF\x02") && header[2] as u32 == SHARED_OBJECT)
        .then_some(header)
}

pub fn is_library(path: &CStr) -> bool {
    File::open(path).is_ok_and(|file| header(&file).is_some())
}

/// The size and alignment of a library's thread storage.
pub fn thread_storage(path: &CStr) -> Option<(u64, u64)> {
    const PT_TLS: u32 = 7;
    let file = File::open(path).ok()?;
    let [_, _, _, _, first, _, _, counts] = header(&file)?;
    let mut segments = (0..counts & 0xffff).map_while(|index| file.words_at(first + 56 * index));
    let [_, _, _, _, _, size, alignment] = segments.find(|words| words[0] as u32 == PT_TLS)?;
    Some((size, alignment))
}
