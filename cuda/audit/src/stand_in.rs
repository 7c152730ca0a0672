//! A 32-bit auditor that declines, so that the loader of a 32-bit child has nothing to complain of.

use crate::processor::stand_in::{CODE_MARK, FLAGS, MACHINE, PAGE, RETURN_ZERO};
pub use crate::processor::stand_in::{PLATFORMS, PLATFORMS_32};

const DYNAMIC: u32 = 180;
const HASH: u32 = 228;
const SYMBOLS: u32 = 248;
const STRINGS: u32 = 280;
const CODE: u32 = 292;
const END: u32 = 296;
/// The file is mapped a second time here, writable, for the dynamic section.
const DATA: u32 = PAGE;

const fn text(bytes: &[u8; 4]) -> u32 {
    u32::from_le_bytes(*bytes)
}

/// The library's file, as little-endian words.
#[rustfmt::skip]
pub const WORDS: [u32; END as usize / 4] = [
    // The header of a 32-bit shared object, with four segments.
    text(b"\x7fELF"), 0x01_01_01, 0, 0, MACHINE << 16 | 3, 1, 0, 52, 0, FLAGS, 32 << 16 | 52, 4, 0,
    // PT_LOAD twice, PT_DYNAMIC and PT_GNU_STACK: type, offset, two addresses, two sizes, flags, alignment.
    1, 0, 0, 0, END, END, 5, PAGE,
    1, 0, DATA, DATA, END, END, 6, PAGE,
    2, DYNAMIC, DATA + DYNAMIC, DATA + DYNAMIC, HASH - DYNAMIC, HASH - DYNAMIC, 6, 4,
    0x6474_e551, 0, 0, 0, 0, 0, 6, 16,
    // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and the end.
    4, HASH, 5, STRINGS, 6, SYMBOLS, 10, CODE - STRINGS, 11, 16, 0, 0,
    // One bucket, which leads to symbol 1.
    1, 2, 1, 0, 0,
    // The null symbol, and a global function.
    0, 0, 0, 0, 1, CODE | CODE_MARK, 4, 1 << 16 | 0x12,
    text(b"\0la_"), text(b"vers"), text(b"ion\0"),
    text(RETURN_ZERO),
];
