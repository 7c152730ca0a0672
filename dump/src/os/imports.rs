//! Leads one library's calls of another library's function to a function of ours.
//!
//! Only that library's table of addresses changes. So this works whenever and however we were
//! loaded, and the function's other callers pay nothing.

use crate::os::loader::{each, segments};
use libc::dl_phdr_info;
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

/// How many libraries have been loaded so far.
pub fn loads() -> u64 {
    let mut count = 0;
    each(&mut |info| {
        count = info.dlpi_adds;
        false
    });
    count
}

/// A library that is ready for use, and stays loaded.
pub struct Library {
    handle: *mut c_void,
    bias: usize,
    dynamic: Range<usize>,
    /// Its code and data.
    segments: Vec<Range<usize>>,
    /// What the loader makes read-only once it has filled it in.
    sealed: Range<usize>,
}

/// Where a library keeps the address of a function that it calls.
pub struct Import {
    /// Each place, and whether its page is read-only.
    slots: Vec<(usize, bool)>,
    /// The function that its calls reach.
    pub target: usize,
}

fn page_start(address: usize) -> usize {
    // SAFETY: it takes no pointer.
    address - address % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize
}

fn name(info: &dl_phdr_info) -> &CStr {
    // SAFETY: the loader keeps the name for as long as the walk lasts.
    unsafe { CStr::from_ptr(info.dlpi_name) }
}

impl Library {
    /// The first whose file name starts so. If there is one, this waits for the loader's lock.
    pub fn find(prefix: &str) -> Option<Self> {
        let mut path = None::<CString>;
        each(&mut |info| {
            let file = name(info).to_bytes().rsplit(|byte| *byte == b'/').next();
            path = (file.filter(|file| file.starts_with(prefix.as_bytes())))
                .map(|_| name(info).to_owned());
            path.is_none()
        });
        // Another thread may still be relocating it. This waits for that.
        // SAFETY: the name is a C string, and nothing is loaded.
        let handle =
            unsafe { libc::dlopen(path.as_ref()?.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let mut found = None;
        each(&mut |info| {
            if !handle.is_null() && Some(name(info)) == path.as_deref() {
                let first = |kind| segments(info, kind).next().unwrap_or_default();
                let sealed = first(libc::PT_GNU_RELRO);
                found = Some(Self {
                    handle,
                    bias: info.dlpi_addr as usize,
                    dynamic: first(libc::PT_DYNAMIC),
                    segments: segments(info, libc::PT_LOAD).collect(),
                    sealed: page_start(sealed.start)..page_start(sealed.end),
                });
            }
            found.is_none()
        });
        found
    }

    fn entry(&self, tag: usize) -> Option<usize> {
        let mut entries = self.dynamic.clone().step_by(16).map(|at| {
            // SAFETY: the segment is mapped, and holds tags with their values.
            unsafe { *(at as *const [usize; 2]) }
        });
        let [found, value] = entries.find(|entry| entry[0] == tag || entry[0] == 0)?;
        (found == tag).then_some(value)
    }

    fn table(&self, tag: usize) -> Option<usize> {
        // The loader adds the bias in place, unless the segment is read-only.
        (self.entry(tag)).map(|at| if at < self.bias { at + self.bias } else { at })
    }

    /// Gives nothing if it does not call that function, or has it itself.
    pub fn import(&self, symbol: &CStr) -> Option<Import> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        /// `DT_JMPREL` and `DT_RELA`, each with the tag of its size.
        const RELOCATIONS: [[usize; 2]; 2] = [[23, 2], [7, 8]];
        let strings = self.table(DT_STRTAB)?;
        let symbols = self.table(DT_SYMTAB)? as *const libc::Elf64_Sym;
        let tables = (RELOCATIONS.iter())
            .filter_map(|&[start, size]| self.table(start).zip(self.entry(size)));
        let relocations = tables.flat_map(|(start, size)| (start..start + size).step_by(24));
        let slot = |at: usize| {
            // SAFETY: the loader has read these tables in the same way.
            let (offset, is_wanted) = unsafe {
                let [offset, info, addend] = *(at as *const [usize; 3]);
                let named = &*symbols.add(info >> 32);
                let name = CStr::from_ptr((strings + named.st_name as usize) as *const _);
                (offset, name == symbol && named.st_shndx == 0 && addend == 0)
            };
            let slot = self.bias.wrapping_add(offset);
            is_wanted.then(|| (slot, self.sealed.contains(&slot)))
        };
        let slots: Vec<_> = relocations.filter_map(slot).collect();
        // SAFETY: a slot is an aligned word of the library's.
        let mut target = unsafe { (slots.first()?.0 as *const usize).read_volatile() };
        // Until its first use, a lazily bound slot leads to the library's own call of the loader.
        if self.segments.iter().any(|own| own.contains(&target)) {
            // SAFETY: both handles are open, and the name is a C string.
            let look_up = |handle| unsafe { libc::dlsym(handle, symbol.as_ptr()) } as usize;
            let mut found = [libc::RTLD_DEFAULT, self.handle].into_iter().map(look_up);
            target = found.find(|address| *address != 0)?;
        }
        (target != 0).then_some(Import { slots, target })
    }
}

impl Import {
    /// Has the library's calls go to `ours`. Gives nothing if the system forbids that.
    ///
    /// # Safety
    /// `ours` must be a function that can stand in for the target. No other thread may be here.
    pub unsafe fn redirect(&self, ours: usize) -> Option<()> {
        for &(slot, is_sealed) in &self.slots {
            // SAFETY: the page is the library's, and stays readable.
            let protect = |access| unsafe {
                !is_sealed || libc::mprotect(page_start(slot) as *mut _, 1, access) == 0
            };
            protect(libc::PROT_READ | libc::PROT_WRITE).then_some(())?;
            // SAFETY: the slot is an aligned word that is writable now.
            unsafe { std::sync::atomic::AtomicUsize::from_ptr(slot as *mut usize) }
                .store(ours, std::sync::atomic::Ordering::Release);
            protect(libc::PROT_READ);
        }
        Some(())
    }
}
