//! Reads and replaces the symbol table of a library that has been mapped.

use crate::elf::LinkMap;
use crate::system;
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const DT_HASH: u64 = 4;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// The offset of the name with the kind and the section, then the value and the size.
type Symbol = [u64; 3];

/// The offset of its name, if it is a function that the library defines.
fn function_name([head, value, _]: Symbol) -> Option<u64> {
    const STT_FUNC: u64 = 2;
    (head >> 32 & 0xf == STT_FUNC && head >> 48 != 0 && value != 0).then_some(head & 0xffff_ffff)
}

/// Room that is never freed. Tools that read a dynamic section take an address below the library
/// for an offset. So this is our own memory, which was mapped before any library, if that lies higher.
///
/// # Safety
/// The loader must be holding its lock.
unsafe fn room_above(address: u64, count: usize) -> Option<&'static mut [Symbol]> {
    const ROOM: usize = 1 << 16;
    static mut OURS: [Symbol; ROOM] = [[0; 3]; ROOM];
    static USED: AtomicUsize = AtomicUsize::new(0);
    let (ours, used) = ((&raw mut OURS).cast::<Symbol>(), USED.load(Relaxed));
    if used + count > ROOM || (ours as u64) < address {
        // SAFETY: zeros are a symbol.
        return unsafe { system::zeros(count) };
    }
    USED.store(used + count, Relaxed);
    // SAFETY: that part is given out only this once.
    Some(unsafe { core::slice::from_raw_parts_mut(ours.add(used), count) })
}

impl LinkMap {
    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: a hash table is mapped, and the indexes are its own.
        let word = |table: u64, index: usize| unsafe { *(table as *const u32).add(index) } as usize;
        let Some(table) = self.address(DT_GNU_HASH) else {
            return Some(word(self.address(DT_HASH)?, 1));
        };
        let (buckets, first) = (word(table, 0), word(table, 1));
        let buckets_at = 4 + 2 * word(table, 2);
        let last_chain = (0..buckets)
            .map(|index| word(table, buckets_at + index))
            .max()?;
        if last_chain < first {
            return Some(first);
        }
        let ends_chain = |index: &usize| word(table, buckets_at + buckets + index - first) & 1 == 1;
        Some((last_chain..).find(ends_chain)? + 1)
    }

    fn symbols(&self) -> Option<&[Symbol]> {
        let (start, count) = (self.address(DT_SYMTAB)?, self.symbol_count()?);
        // SAFETY: the table is mapped, and has that many rows.
        Some(unsafe { core::slice::from_raw_parts(start as *const Symbol, count) })
    }

    /// The address of a function that it defines.
    pub(crate) fn function(&self, name: &CStr) -> Option<usize> {
        let is_it = |one: &&Symbol| function_name(**one).and_then(|at| self.text(at)) == Some(name);
        Some(self.symbols()?.iter().find(is_it)?[1].wrapping_add(self.bias) as usize)
    }

    /// Has look-ups of its functions give what `replace` makes of each one's name and address.
    ///
    /// # Safety
    /// The loader must not have relocated the library yet: that makes the dynamic section read-only.
    /// It must be holding its lock.
    pub(crate) unsafe fn replace_functions(
        &mut self,
        mut replace: impl FnMut(&'static CStr, usize) -> Option<usize>,
    ) -> Option<()> {
        // The loader adds the bias in place only where the section is writable.
        let (entry, _) = self
            .entry(DT_SYMTAB)
            .filter(|(_, value)| *value >= self.bias)?;
        let symbols = self.symbols()?;
        // SAFETY: the caller's obligation.
        let copy = unsafe { room_above(self.bias, symbols.len()) }?;
        for (new, &old) in copy.iter_mut().zip(symbols) {
            let [head, value, _] = old;
            let name = function_name(old).and_then(|at| self.text(at));
            *new = match name.and_then(|name| replace(name, value.wrapping_add(self.bias) as usize))
            {
                Some(address) => [head, (address as u64).wrapping_sub(self.bias), 0],
                None => old,
            };
        }
        // SAFETY: the caller's obligation. The copy is never freed.
        unsafe { entry.write([DT_SYMTAB, copy.as_ptr() as u64]) };
        Some(())
    }
}
