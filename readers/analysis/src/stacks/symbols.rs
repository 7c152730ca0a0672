//! Looks return addresses up in an ELF file's symbols and debug information.

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};
use std::borrow::Cow;
use std::fs::File;
use trace_format::catalog;

/// A larger section of debug information is not read. Symbols still name the functions.
const SECTION_BYTES: u64 = 512 << 20;
/// The most functions that are shown as inlined at one address.
const INLINED: usize = 16;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;
type Lines<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

#[derive(Clone, Default)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// At least one place for each of the sorted offsets. Nothing if the file is gone or has changed.
pub fn resolve(object: &catalog::Object, offsets: &[u64]) -> Option<Vec<Vec<Place>>> {
    // The path comes from the trace, and opening a pipe would never return.
    std::fs::metadata(&object.path)
        .ok()
        .filter(|about| about.is_file())?;
    let cache = ReadCache::new(File::open(&object.path).ok()?);
    let elf = Elf::parse(&cache).ok()?;
    let digits = |id: &[u8]| {
        id.iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    if elf.build_id().ok().flatten().map(digits) != object.build_id {
        return None;
    }
    // The call lies just before the address that it returns to.
    let calls: Vec<_> = offsets
        .iter()
        .map(|offset| offset.saturating_sub(1))
        .collect();
    let lines = debug_information(&elf);
    let places = |(&call, symbol): (&u64, Option<String>)| {
        let mut places = lines
            .as_ref()
            .and_then(|lines| inlined(lines, call))
            .unwrap_or_default();
        let outermost = places.pop().unwrap_or_default();
        places.push(Place {
            function: symbol.or(outermost.function),
            ..outermost
        });
        places
    };
    Some(
        calls
            .iter()
            .zip(symbols(&elf, &calls))
            .map(places)
            .collect(),
    )
}

/// Only a symbol that spans an address names it: in a stripped library the nearest one is wrong.
fn symbols(elf: &Elf, addresses: &[u64]) -> Vec<Option<String>> {
    let mut names = vec![None; addresses.len()];
    let all = elf.dynamic_symbols().chain(elf.symbols());
    for symbol in all.filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let place = |bound| addresses.partition_point(|&address| address < bound);
        let (start, end) = (
            symbol.address(),
            symbol.address().saturating_add(symbol.size()),
        );
        for name in names[place(start)..place(end)]
            .iter_mut()
            .filter(|name| name.is_none())
        {
            // The static runtime's inner functions are named by hashes.
            let is_telling = |name: &&str| !name.starts_with("libcudart_static_");
            *name = symbol
                .name()
                .ok()
                .filter(is_telling)
                .map(cuda_api::demangle);
        }
    }
    names
}

fn debug_information<'a>(elf: &Elf<'a>) -> Option<Lines<'a>> {
    let section = |id: gimli::SectionId| {
        let found = elf
            .section_by_name(id.name())
            .filter(|section| section.size() <= SECTION_BYTES);
        let bytes = match found.map(|section| section.uncompressed_data()) {
            Some(Ok(Cow::Borrowed(bytes))) => bytes,
            _ => &[],
        };
        Ok::<_, gimli::Error>(EndianSlice::new(bytes, LittleEndian))
    };
    Lines::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
}

/// Innermost first.
fn inlined(lines: &Lines, address: u64) -> Option<Vec<Place>> {
    let mut frames = lines.find_frames(address).skip_all_loads().ok()?;
    let mut places = Vec::new();
    while let Some(frame) = frames.next().ok()? {
        let name = frame
            .function
            .as_ref()
            .and_then(|name| name.raw_name().ok());
        let location = frame.location.as_ref();
        places.truncate(INLINED);
        places.push(Place {
            function: name.map(|name| cuda_api::demangle(&name)),
            file: location
                .and_then(|location| location.file)
                .map(str::to_owned),
            line: location.and_then(|location| location.line),
        });
    }
    Some(places)
}
