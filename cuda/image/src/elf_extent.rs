//! Works out where an ELF file ends, since it has no length field.

use crate::memory::{probe_end, read_elf_header};
use crate::{Error, Memory, limits};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};

const HEADER_BYTES: u64 = 64;
const SECTION_BYTES: u64 = 64;
const PROCESSOR_SPECIFIC: u32 = 0x7000_0000;
/// The one writable NVIDIA section type with bytes in the file: initialised globals.
const GLOBAL_INIT: u32 = 0x7000_0008;

/// Refuses the ELF files that no supported platform uses.
pub(crate) fn check_class(ident: &[u8]) -> Result<(), Error> {
    match ident {
        [_, _, _, _, 2, 1, ..] => Ok(()),
        _ => Err(Error::invalid(
            "the ELF header",
            "it is not 64-bit little-endian",
        )),
    }
}

/// The size of the ELF file at `address`: the furthest end of a table or a section.
///
/// `tables_end` is set once the end of the header tables has proved readable. It is the best
/// guess at the size if an error follows.
pub(crate) fn elf_size(
    memory: &impl Memory,
    address: u64,
    tables_end: &mut u64,
) -> Result<u64, Error> {
    let header: FileHeader64<LE> = read_elf_header(memory, address, "the ELF header")?;
    check_class(object::bytes_of(&header))?;
    let sections_at = header.e_shoff.get(LE);
    if sections_at < HEADER_BYTES || u64::from(header.e_shentsize.get(LE)) != SECTION_BYTES {
        return Err(Error::invalid(
            "the ELF header",
            "it gives no usable section table",
        ));
    }
    let within_limit = |end| Error::check_limit("the ELF file's size", end, limits::MEMBER_BYTES);
    within_limit(sections_at)?;
    let section = |index: u64| -> Result<SectionHeader64<LE>, Error> {
        let at = address.saturating_add(sections_at + index * SECTION_BYTES);
        read_elf_header(memory, at, "the section table")
    };
    let count = match header.e_shnum.get(LE) {
        // A count that does not fit the header is kept in the first section.
        0 => section(0)?.sh_size.get(LE).max(1),
        count => count.into(),
    };
    Error::check_limit("the count of sections", count, limits::SECTIONS)?;

    let mut end = sections_at + count * SECTION_BYTES;
    let segments = u64::from(header.e_phnum.get(LE)) * u64::from(header.e_phentsize.get(LE));
    if segments != 0 {
        end = end.max(header.e_phoff.get(LE).saturating_add(segments));
    }
    within_limit(end)?;
    probe_end(memory, address, end, "the end of the ELF tables")?;
    *tables_end = end;

    for index in 1..count {
        let section = section(index)?;
        let size = section.sh_size.get(LE);
        if size != 0 && has_bytes(&section) {
            end = end.max(section.sh_offset.get(LE).saturating_add(size));
            within_limit(end)?;
        }
    }
    Ok(end)
}

/// In a relocatable cubin, global, shared and local variables have section types of NVIDIA's own
/// which, like `NOBITS`, state a size but take no room in the file.
fn has_bytes(section: &SectionHeader64<LE>) -> bool {
    let kind = section.sh_type.get(LE);
    let writable = section.sh_flags.get(LE).0 & elf::SHF_WRITE.0 != 0;
    let variables = writable && kind.0 >= PROCESSOR_SPECIFIC && kind.0 != GLOBAL_INIT;
    kind != elf::SHT_NOBITS && kind != elf::SHT_NULL && !variables
}
