//! Leads calls of a library's function to a function of ours.
//!
//! Only the loader's tables change. So this works whenever and however we were loaded.

use crate::os::exports;
use crate::os::loader::{access_at, each, segments};
use libc::dl_phdr_info;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;

const DT_STRTAB: usize = 5;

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

/// The path of the first library whose file name starts so.
pub fn path_of(prefix: &str) -> Option<CString> {
    let mut path = None;
    each(&mut |info| {
        let file = name(info).to_bytes().rsplit(|byte| *byte == b'/').next();
        path = (file.filter(|file| file.starts_with(prefix.as_bytes())))
            .map(|_| name(info).to_owned());
        path.is_none()
    });
    path
}

/// The loader's counterpart of `dl_phdr_info`, as far as it is public.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

impl Library {
    /// The first whose file name starts so. If there is one, this waits for the loader's lock.
    pub fn find(prefix: &str) -> Option<Self> {
        // Another thread may still be relocating it. This waits for that.
        Self::opened(&path_of(prefix)?, libc::RTLD_NOLOAD)
    }

    /// Loads one, by its path or by a name for the loader to find.
    pub fn load(path: &CStr) -> Option<Self> {
        Self::opened(path, 0)
    }

    fn opened(path: &CStr, flags: c_int) -> Option<Self> {
        let mut map = std::ptr::null::<LinkMap>();
        // SAFETY: the name is a C string, and the loader gives a map that lasts with the handle. A
        // failure's message is taken, or the program would find it.
        let (handle, loaded) = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags);
            if handle.is_null()
                || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0
            {
                libc::dlerror();
                return None;
            }
            (handle, &*map)
        };
        let mut found = None;
        each(&mut |info| {
            if (info.dlpi_addr as usize, info.dlpi_name) == (loaded.bias, loaded.name) {
                found = Some(Self::of(info, handle));
            }
            found.is_none()
        });
        found
    }

    fn of(info: &dl_phdr_info, handle: *mut c_void) -> Self {
        let first = |kind| segments(info, kind).next().unwrap_or_default();
        let sealed = first(libc::PT_GNU_RELRO);
        Self {
            handle,
            bias: info.dlpi_addr as usize,
            dynamic: first(libc::PT_DYNAMIC),
            segments: segments(info, libc::PT_LOAD).collect(),
            sealed: page_start(sealed.start)..page_start(sealed.end),
        }
    }

    /// The program and the libraries that were linked to one whose name starts so.
    pub fn users_of(prefix: &str) -> Vec<Self> {
        const DT_NEEDED: usize = 1;
        let mut paths = Vec::new();
        each(&mut |info| {
            let library = Self::of(info, std::ptr::null_mut());
            let is_wanted = |[tag, at]: [usize; 2]| {
                let strings = library.table(DT_STRTAB).filter(|_| tag == DT_NEEDED);
                // SAFETY: the loader has read this name, and keeps it while the walk lasts.
                let needed = strings.map(|strings| unsafe { CStr::from_ptr((strings + at) as _) });
                needed.is_some_and(|needed| needed.to_bytes().starts_with(prefix.as_bytes()))
            };
            paths.extend(
                library
                    .entries()
                    .any(is_wanted)
                    .then(|| name(info).to_owned()),
            );
            true
        });
        let open = |path: &CString| Self::opened(path, libc::RTLD_NOLOAD);
        paths.iter().filter_map(open).collect()
    }

    /// The address of one of its functions.
    pub fn function(&self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        unsafe { exports::look_up(self.handle, symbol) }
    }

    /// Has every later look-up of the function at this address give `ours`.
    ///
    /// # Safety
    /// As for [`Import::redirect`].
    pub unsafe fn replace(&self, function: usize, ours: usize) -> Option<()> {
        const RTLD_DL_SYMENT: c_int = 1;
        let mut symbol = std::ptr::null_mut::<libc::Elf64_Sym>();
        // SAFETY: both pointers are to locals, and zeros are a `Dl_info`.
        unsafe {
            let mut about = std::mem::zeroed();
            libc::dladdr1(
                function as _,
                &mut about,
                (&raw mut symbol).cast(),
                RTLD_DL_SYMENT,
            )
        };
        (!symbol.is_null()).then_some(())?;
        let place = symbol as usize + std::mem::offset_of!(libc::Elf64_Sym, st_value);
        // SAFETY: it is an aligned word of the library's symbol table.
        unsafe { store(place, ours.wrapping_sub(self.bias), Some(access_at(place)?)) }
    }

    fn entries(&self) -> impl Iterator<Item = [usize; 2]> {
        let entries = self.dynamic.clone().step_by(16).map(|at| {
            // SAFETY: the segment is mapped, and holds tags with their values.
            unsafe { *(at as *const [usize; 2]) }
        });
        entries.take_while(|[tag, _]| *tag != 0)
    }

    fn entry(&self, tag: usize) -> Option<usize> {
        Some(self.entries().find(|entry| entry[0] == tag)?[1])
    }

    fn table(&self, tag: usize) -> Option<usize> {
        // The loader adds the bias in place, unless the segment is read-only.
        (self.entry(tag)).map(|at| if at < self.bias { at + self.bias } else { at })
    }

    /// Gives nothing if it does not call that function, or has it itself.
    pub fn import(&self, symbol: &CStr) -> Option<Import> {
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
        self.slots.iter().try_for_each(|&(slot, is_sealed)| {
            // SAFETY: a slot is an aligned word of the library's.
            unsafe { store(slot, ours, is_sealed.then_some(libc::PROT_READ)) }
        })
    }
}

/// Changes a word of a library. `access` is what its page allows, if that is not writable.
///
/// # Safety
/// The word must be aligned, and the value fit for all who read it.
unsafe fn store(place: usize, value: usize, access: Option<c_int>) -> Option<()> {
    let protect = |more| {
        // SAFETY: the page loses none of its access.
        access.is_none_or(|access| unsafe {
            libc::mprotect(page_start(place) as *mut _, 1, access | more) == 0
        })
    };
    protect(libc::PROT_WRITE).then_some(())?;
    // SAFETY: it is writable now.
    unsafe { std::sync::atomic::AtomicUsize::from_ptr(place as *mut usize) }
        .store(value, std::sync::atomic::Ordering::Release);
    protect(0);
    Some(())
}
