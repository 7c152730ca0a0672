//! A cubin's sections, true size and architecture.

use crate::elf_extent::{check_class, elf_size};
use crate::memory::{Slice, slice, tail};
use crate::{Error, ImageKind, classify, nv_info};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

/// Before this ABI version, the SM number is in the low byte of `e_flags`.
const NEW_ABI: u8 = 8;
const OLD_ABI_SUFFIX_A: u32 = 0x800;
const NEW_ABI_SUFFIX_A: u32 = 0x8;
/// The `.nv.compat` attribute that replaced that flag in CUDA 13.
const COMPAT_SUFFIX_A: u8 = 9;

/// A cubin whose section table has been found.
pub(crate) struct Cubin<'a> {
    bytes: &'a [u8],
    header: &'a FileHeader64<LE>,
    pub sections: &'a [SectionHeader64<LE>],
    pub section_names: &'a [u8],
}

pub(crate) fn invalid(reason: impl ToString) -> Error {
    Error::invalid("the cubin", reason)
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if classify(bytes) != ImageKind::Cubin {
            return Err(invalid("it is not an ELF file for a GPU"));
        }
        check_class(bytes)?;
        // `FileHeader::parse` would insist on ELF's own version number, which cubins may replace.
        let (header, _) = object::from_bytes::<FileHeader64<LE>>(bytes)
            .map_err(|()| invalid("its header is cut off"))?;
        let sections = header.section_headers(LE, bytes).map_err(invalid)?;
        let section_names = section_names(header, sections, bytes, "the cubin")?;
        Ok(Self {
            bytes,
            header,
            sections,
            section_names,
        })
    }

    pub fn data(&self, section: &SectionHeader64<LE>) -> Result<&'a [u8], Error> {
        let (offset, size) = (section.sh_offset(LE), section.sh_size(LE));
        slice(self.bytes, offset, size, "a section of the cubin")
    }

    /// The data of the first section called `name`; empty if there is none.
    pub fn data_by_name(&self, name: &str) -> Result<&'a [u8], Error> {
        let is_named = |section: &&SectionHeader64<LE>| {
            tail(self.section_names, section.sh_name(LE).into())
                .strip_prefix(name.as_bytes())
                .is_some_and(|rest| rest.first() == Some(&0))
        };
        self.sections
            .iter()
            .find(is_named)
            .map_or(Ok(&[]), |section| self.data(section))
    }
}

/// The string table that holds the names of an ELF file's sections.
pub(crate) fn section_names<'a>(
    header: &FileHeader64<LE>,
    sections: &[SectionHeader64<LE>],
    bytes: &'a [u8],
    file: &'static str,
) -> Result<&'a [u8], Error> {
    let invalid = |why| Error::invalid(file, why);
    let table = sections.get(header.shstrndx(LE, bytes).map_err(invalid)? as usize);
    let table = table.ok_or_else(|| Error::invalid(file, "its section names are missing"))?;
    table.data(LE, bytes).map_err(invalid)
}

fn stated_size(bytes: &[u8]) -> Result<u64, Error> {
    elf_size(&Slice(bytes), 0, &mut 0).map_err(|error| match error {
        Error::Unreadable { what, .. } => invalid(format!(
            "it is cut off at {} bytes, before {what}",
            bytes.len()
        )),
        other => other,
    })
}

/// Checks that `bytes` hold all that the cubin's headers speak of.
pub(crate) fn check_whole(bytes: &[u8]) -> Result<(), Error> {
    slice(bytes, 0, stated_size(bytes)?, "the cubin").map(drop)
}

/// The size of `bytes` less the zeros that pad the cubin. Anything else is left in place.
pub(crate) fn size_without_padding(bytes: &[u8]) -> usize {
    match stated_size(bytes) {
        Ok(size) if tail(bytes, size).iter().all(|&byte| byte == 0) => {
            bytes.len() - tail(bytes, size).len()
        }
        _ => bytes.len(),
    }
}

/// Such as `sm_90a`. A cubin does not record the suffix `f`.
pub(crate) fn architecture(bytes: &[u8]) -> Option<String> {
    let cubin = Cubin::parse(bytes).ok()?;
    let flags = cubin.header.e_flags.get(LE).0;
    let (sm, specific) = if cubin.header.e_ident.abi_version < NEW_ABI {
        (flags & 0xff, flags & OLD_ABI_SUFFIX_A != 0)
    } else {
        let compat = cubin.data_by_name(".nv.compat").unwrap_or_default();
        let recorded = nv_info::records(compat)
            .flatten()
            .any(|record| record.attribute == COMPAT_SUFFIX_A && record.value.first() == Some(&1));
        (
            (flags >> 8) & 0xff,
            recorded || flags & NEW_ABI_SUFFIX_A != 0,
        )
    };
    (sm != 0).then(|| format!("sm_{sm}{}", if specific { "a" } else { "" }))
}
