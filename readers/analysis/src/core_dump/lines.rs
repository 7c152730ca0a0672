//! Looks an address up in a cubin's `.debug_line`, which NVIDIA extends to describe inlined calls.
//!
//! The extended opcode 0x90 has two operands, which hold for the rows that follow. The first is the
//! row of the inlined call, counted from 1 in its sequence, or 0 for code that is not inlined. The
//! second is where the function's name is in `.debug_str`, from a base that ends the unit's header.

use super::limits;
use addr2line::gimli::{
    self, AttributeValue, DebugLine, DebugLineOffset, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};
use trace_format::varint::little_endian;

const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A line of source.
#[derive(Debug)]
pub struct Line {
    pub file: String,
    pub line: u64,
    /// For inlined code, the offset of its function's name in `.debug_str`, if that is known.
    pub name_at: Option<u64>,
    pub is_inlined: bool,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u64,
    line: u64,
    caller: u64,
    name: u64,
}

/// For each address, its line and then those of the calls that it was inlined at. Damage ends the search.
pub fn find(section: &[u8], addresses: &[u64]) -> Vec<Vec<Line>> {
    let mut found: Vec<_> = addresses.iter().map(|_| Vec::new()).collect();
    let (lines, mut offset) = (DebugLine::new(section, LittleEndian), 0);
    while let Ok(program) = lines.program(DebugLineOffset(offset), 8, None, None) {
        let header = program.header();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        if search_unit(section, program, addresses, &mut found).is_err() {
            break;
        }
    }
    found
}

fn search_unit<'a>(
    section: &'a [u8],
    mut program: IncompleteLineProgram<Bytes<'a>>,
    addresses: &[u64],
    found: &mut [Vec<Line>],
) -> gimli::Result<()> {
    let mut instructions = program.header().instructions();
    let (mut state, mut rows) = (LineRow::new(program.header()), Vec::<Row>::new());
    let (mut caller, mut name) = (0, 0);
    while let Some(instruction) = instructions.next_instruction(program.header())? {
        if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
            (caller, name) = (operands.read_uleb128()?, operands.read_uleb128()?);
        }
        if !state.execute(instruction, &mut program)? {
            continue;
        }
        if state.end_sequence() {
            let covered = rows.first().map_or(0, |row| row.address)..state.address();
            for (address, found) in addresses.iter().zip(&mut *found) {
                if found.is_empty() && covered.contains(address) {
                    *found = chain(section, program.header(), &rows, *address);
                }
            }
            (caller, name) = (0, 0);
            rows.clear();
        } else {
            rows.push(Row {
                address: state.address(),
                file: state.file_index(),
                line: state.line().map_or(0, u64::from),
                caller,
                name,
            });
        }
        state.reset(program.header());
    }
    Ok(())
}

fn chain(
    section: &[u8],
    header: &LineProgramHeader<Bytes>,
    rows: &[Row],
    address: u64,
) -> Vec<Line> {
    let start = header
        .raw_program_buf()
        .offset_from(Bytes::new(section, LittleEndian));
    let base = little_endian(&section[start.saturating_sub(4)..start]);
    // nvlink leaves the base of every unit at 0, which is right only for the first.
    let base = (base != 0 || header.offset().0 == 0).then_some(base);
    let innermost = rows
        .partition_point(|row| row.address <= address)
        .checked_sub(1);
    let caller = |&index: &usize| {
        let caller = usize::try_from(rows[index].caller).ok()?.checked_sub(1)?;
        (caller < index).then_some(caller)
    };
    let line = |index: usize| {
        let row = rows[index];
        Some(Line {
            file: path(header, row.file)?,
            line: row.line,
            name_at: base.and_then(|base| base.checked_add(row.name)),
            is_inlined: row.caller != 0,
        })
    };
    let indexes = std::iter::successors(innermost, caller).take(limits::FRAMES);
    indexes.map_while(line).collect()
}

fn path(header: &LineProgramHeader<Bytes>, file: u64) -> Option<String> {
    let text = |value: AttributeValue<Bytes>| match value {
        AttributeValue::String(text) if text.len() <= limits::NAME_BYTES => {
            Some(text.to_string_lossy().into_owned())
        }
        _ => None,
    };
    let file = header.file(file)?;
    let folder = file.directory(header).and_then(text).unwrap_or_default();
    let path = std::path::Path::new(&folder).join(text(file.path_name())?);
    Some(path.to_string_lossy().into_owned())
}
