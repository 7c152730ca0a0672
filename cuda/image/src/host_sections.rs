//! Finds the sections that hold fatbins in an ELF or Windows binary.

use crate::Error;
use crate::classify::WINDOWS_MAGIC;
use crate::memory::tail;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::pe::{self, ImageDosHeader, ImageNtHeaders32, ImageNtHeaders64};
use object::read::elf::{FileHeader, SectionHeader};
use object::read::pe::{ImageNtHeaders, optional_header_magic};

/// The sections for linked and for relocatable code. The NUL makes a prefix test exact.
const SECTION_NAMES: [&[u8]; 2] = [b".nv_fatbin\0", b"__nv_relfatbin\0"];

const WHAT: &str = "the host binary";

fn invalid(error: object::Error) -> Error {
    Error::invalid(WHAT, error)
}

/// Gives the contents of each such section to `take`.
pub(crate) fn with_fatbins<'a>(
    bytes: &'a [u8],
    take: impl FnMut(&'a [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    if !bytes.starts_with(&WINDOWS_MAGIC) {
        return elf(bytes, take);
    }
    match optional_header_magic(bytes).map_err(invalid)? {
        pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => windows::<ImageNtHeaders32>(bytes, take),
        _ => windows::<ImageNtHeaders64>(bytes, take),
    }
}

fn elf<'a>(
    bytes: &'a [u8],
    mut take: impl FnMut(&'a [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    crate::elf_extent::check_class(bytes)?;
    let header = FileHeader64::<LE>::parse(bytes).map_err(invalid)?;
    let sections = (header.section_headers(LE, bytes))
        .map_err(|_| Error::invalid(WHAT, "its section table is cut off or damaged"))?;
    if sections.is_empty() {
        return Err(Error::invalid(WHAT, "it has no section table"));
    }
    let names = crate::cubin::section_names(header, sections, bytes, WHAT)?;
    for section in sections {
        let name = tail(names, section.sh_name(LE).into());
        if SECTION_NAMES.iter().any(|wanted| name.starts_with(wanted)) {
            take(section.data(LE, bytes).map_err(invalid)?)?;
        }
    }
    Ok(())
}

fn windows<'a, Headers: ImageNtHeaders>(
    bytes: &'a [u8],
    mut take: impl FnMut(&'a [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let start = ImageDosHeader::parse(bytes).map_err(invalid)?;
    let mut offset = start.nt_headers_offset().into();
    let (headers, _) = Headers::parse(bytes, &mut offset).map_err(invalid)?;
    for section in headers.sections(bytes, offset).map_err(invalid)?.iter() {
        // The linker cuts a name to eight bytes: `.nv_fatb`.
        if (SECTION_NAMES.iter()).any(|wanted| wanted.starts_with(&section.name)) {
            take(section.pe_data(bytes).map_err(invalid)?)?;
        }
    }
    Ok(())
}
