//! Looks return addresses up in an ELF file's symbols and debug information.

use super::debug_files::{self, Elf};
use addr2line::gimli::{self, EndianSlice, LittleEndian};
use object::{Object, ObjectSymbol, SymbolKind};
use std::borrow::Cow;
use std::path::Path;
use trace_format::catalog;

/// The most functions that are shown as inlined at one address.
const INLINED: usize = 16;

type Lines<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

#[derive(Clone, Default)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// At least one place for each of the sorted offsets. Nothing if the file is gone or has changed.
pub fn resolve(object: &catalog::Object, offsets: &[u64]) -> Option<Vec<Vec<Place>>> {
    let path = Path::new(&object.path);
    let contents = debug_files::open(path, object.build_id.as_deref())?;
    let elf = Elf::parse(&contents).ok()?;
    let separate = debug_files::separate(path, &elf);
    let separate =
        (separate.as_ref()).and_then(|(path, found)| Some((path, Elf::parse(found).ok()?)));
    let (path, debug) = separate
        .as_ref()
        .map_or((path, &elf), |(path, elf)| (path.as_path(), elf));
    let supplement = debug_files::supplement(path, debug);
    let supplement = supplement.as_ref().and_then(|found| Elf::parse(found).ok());
    let (own, shared) = (sections(debug)?, supplement.as_ref().and_then(sections));
    let dwarf = own.borrow_with_sup(shared.as_ref(), |bytes| {
        EndianSlice::new(bytes, LittleEndian)
    });
    // The call lies just before the address that it returns to.
    let calls: Vec<_> = offsets
        .iter()
        .map(|offset| offset.saturating_sub(1))
        .collect();
    let lines = Lines::from_dwarf(dwarf).ok();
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
            .zip(symbols(&elf, debug, &calls))
            .map(places)
            .collect(),
    )
}

/// Only a symbol that spans an address names it: in a stripped library the nearest one is wrong.
fn symbols<'a>(elf: &Elf<'a>, debug: &Elf<'a>, addresses: &[u64]) -> Vec<Option<String>> {
    let mut names = vec![None; addresses.len()];
    let all = elf.dynamic_symbols().chain(debug.symbols());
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

fn sections<'a>(elf: &Elf<'a>) -> Option<gimli::DwarfSections<Cow<'a, [u8]>>> {
    let section = |id: gimli::SectionId| {
        Ok::<_, gimli::Error>(debug_files::section(elf, id.name()).unwrap_or_default())
    };
    gimli::DwarfSections::load(section).ok()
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
