//! Reads the symbols and relocations of loaded objects, without the loader's help.
//!
//! Asking the loader about a library that is not yet initialised would run its constructors early.

use std::ffi::{CStr, c_int, c_void};
use std::slice;

// Tags of the dynamic section.
const HASH: u64 = 4;
const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const RELOCATIONS: u64 = 7;
const RELOCATION_BYTES: u64 = 8;
const GNU_HASH: u64 = 0x6fff_fef5;
/// So many relocations at the start name no symbol.
const RELATIVE_COUNT: u64 = 0x6fff_fff9;

/// `R_X86_64_64` and `R_X86_64_GLOB_DAT`, which put a symbol's address in a word.
const ADDRESS_KINDS: [u32; 2] = [1, 6];
const WEAK: u8 = 2;
const PAGE: usize = 4096;

/// An object, for as long as the loader keeps it.
pub struct Loaded<'a> {
    base: usize,
    headers: &'a [libc::Elf64_Phdr],
}

/// Whether `test` holds for some loaded object.
pub fn any(mut test: impl FnMut(&Loaded) -> bool) -> bool {
    type Test<'a> = &'a mut dyn FnMut(&Loaded) -> bool;
    unsafe extern "C" fn each(
        about: *mut libc::dl_phdr_info,
        _: usize,
        test: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes one object, and `test` is the reference below.
        unsafe {
            let about = &*about;
            let object = Loaded {
                base: about.dlpi_addr as usize,
                headers: slice::from_raw_parts(about.dlpi_phdr, about.dlpi_phnum.into()),
            };
            (*test.cast::<Test>())(&object).into()
        }
    }
    let mut test: Test = &mut test;
    // SAFETY: the callback expects this reference.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut test).cast()) != 0 }
}

/// Whether an object other than this library defines the name.
pub fn is_defined_elsewhere(name: &[u8]) -> bool {
    let ours = (&raw const ADDRESS_HERE) as usize;
    any(|object| !object.holds(ours) && object.defines(name))
}

static ADDRESS_HERE: u8 = 0;

impl Loaded<'_> {
    fn segment_at(&self, kind: u32, address: usize) -> Option<&libc::Elf64_Phdr> {
        let offset = address.wrapping_sub(self.base) as u64;
        (self.headers.iter())
            .find(|it| it.p_type == kind && offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment_at(libc::PT_LOAD, address).is_some()
    }

    fn value(&self, tag: u64) -> Option<usize> {
        let dynamic = (self.headers.iter()).find(|it| it.p_type == libc::PT_DYNAMIC)?;
        let start = self.base.wrapping_add(dynamic.p_vaddr as usize) as *const [u64; 2];
        // SAFETY: the segment is mapped, and is an array of tags and values.
        let entries = unsafe { slice::from_raw_parts(start, dynamic.p_memsz as usize / 16) };
        let mut used = entries.iter().take_while(|entry| entry[0] != 0);
        Some(used.find(|entry| entry[0] == tag)?[1] as usize)
    }

    /// The loader adds the base to these in place, unless the section is read-only.
    fn table<T>(&self, tag: u64) -> Option<*const T> {
        let value = self.value(tag)?;
        let places = [value, self.base.wrapping_add(value)];
        Some(places.into_iter().find(|at| self.holds(*at))? as *const T)
    }

    fn symbols(&self) -> Option<Symbols> {
        Some(Symbols(self.table(SYMBOLS)?, self.table(STRINGS)?))
    }

    fn defines(&self, name: &[u8]) -> bool {
        let Some(symbols) = self.symbols() else {
            return false;
        };
        // SAFETY: the loader follows the same tables in the same way.
        unsafe {
            let is_it =
                |index: u32| symbols.get(index).st_shndx != 0 && symbols.name(index) == name;
            let Some(table) = self.table::<u32>(GNU_HASH) else {
                return (self.table::<u32>(HASH))
                    .is_some_and(|table| (0..*table.add(1)).any(is_it));
            };
            let [count, first, filter_words] = *table.cast::<[u32; 3]>();
            let hash = (name.iter()).fold(5381u32, |hash, byte| {
                hash.wrapping_mul(33).wrapping_add((*byte).into())
            });
            let buckets = table.add(4 + 2 * filter_words as usize);
            let bucket = hash.checked_rem(count);
            let mut index = bucket.map_or(0, |bucket| *buckets.add(bucket as usize));
            while index != 0 && !is_it(index) {
                let is_last = *buckets.add((count + index - first) as usize) & 1 == 1;
                index = if is_last { 0 } else { index + 1 };
            }
            index != 0
        }
    }

    /// Gives each weak reference to a name that `is_absent` the value that it has without a definition.
    ///
    /// # Safety
    /// The loader must have relocated the object, and no other thread may be running its code.
    pub unsafe fn clear_weak_references(&self, is_absent: impl Fn(&[u8]) -> bool) {
        let (Some(symbols), Some(table)) = (self.symbols(), self.table::<[u64; 3]>(RELOCATIONS))
        else {
            return;
        };
        let count = self.value(RELOCATION_BYTES).unwrap_or(0) / size_of::<[u64; 3]>();
        // SAFETY: the loader has read this table, and has written the words that it names.
        unsafe {
            let all = slice::from_raw_parts(table, count).iter();
            for &[offset, about, addend] in all.skip(self.value(RELATIVE_COUNT).unwrap_or(0)) {
                let index = (about >> 32) as u32;
                let symbol = symbols.get(index);
                if ADDRESS_KINDS.contains(&(about as u32))
                    && (symbol.st_info >> 4, symbol.st_shndx) == (WEAK, 0)
                    && is_absent(symbols.name(index))
                {
                    self.overwrite(self.base.wrapping_add(offset as usize), addend);
                }
            }
        }
    }

    /// # Safety
    /// The word must be one that the loader relocates.
    unsafe fn overwrite(&self, address: usize, value: u64) {
        let segment = self.segment_at(libc::PT_LOAD, address);
        if segment.is_none_or(|it| it.p_flags & libc::PF_W == 0) {
            return;
        }
        // The loader makes the whole pages of this segment read-only once it has relocated them.
        let is_sealed = (self.segment_at(libc::PT_GNU_RELRO, address)).is_some_and(|it| {
            it.p_vaddr + it.p_memsz > ((address - self.base) | (PAGE - 1)) as u64
        });
        let page = (address & !(PAGE - 1)) as *mut c_void;
        // SAFETY: the page is the object's data, and gets its protection back.
        unsafe {
            if is_sealed && libc::mprotect(page, PAGE, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return;
            }
            (address as *mut u64).write_unaligned(value);
            if is_sealed {
                libc::mprotect(page, PAGE, libc::PROT_READ);
            }
        }
    }
}

/// An object's symbols and their names.
struct Symbols(*const libc::Elf64_Sym, *const libc::c_char);

impl Symbols {
    /// # Safety
    /// The index must come from one of the object's tables.
    unsafe fn get(&self, index: u32) -> &libc::Elf64_Sym {
        // SAFETY: so there is such a symbol.
        unsafe { &*self.0.add(index as usize) }
    }

    /// # Safety
    /// As for `get`.
    unsafe fn name(&self, index: u32) -> &[u8] {
        // SAFETY: a symbol's name is a C string in the table of strings.
        unsafe { CStr::from_ptr(self.1.add(self.get(index).st_name as usize)).to_bytes() }
    }
}
