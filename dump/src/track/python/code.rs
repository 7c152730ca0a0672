//! Reads a code object's names and lines.
//!
//! Every `unsafe` function here takes an object that a running frame keeps alive.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::os::memory;
use crate::track::python::layout::{self, Layout};
use crate::track::python::lines::Lines;
use trace_format::limits::PYTHON_NAME_CHARACTERS;
use trace_format::varint::little_endian;

/// The file's name and the function's.
pub unsafe fn names(layout: &Layout, code: u64) -> Option<(String, String)> {
    let name = |offset| text(layout, memory::number(code + offset, 8)?);
    name(layout.file).zip(name(layout.name))
}

pub unsafe fn lines(layout: &Layout, code: u64) -> Option<Lines> {
    let first = memory::number(code + layout.first_line, 4)? as u32;
    let table = memory::number(code + layout.line_table, 8)?;
    let length = memory::number(table + layout::LENGTH, 8)? as usize;
    memory::has_room_for_record(length).then_some(())?;
    let table = memory::view(table + layout::BYTES, length)?;
    Some(match layout.inline {
        Some(_) => Lines::of_locations(first, table),
        None => Lines::of_pairs(first, table),
    })
}

unsafe fn text(layout: &Layout, string: u64) -> Option<String> {
    const IS_COMPACT: u64 = 1 << 5;
    const IS_ASCII: u64 = 1 << 6;
    let state = memory::number(string + layout::TEXT_STATE, 1)?;
    let [ascii_head, other_head] = layout.text_heads;
    let start = match (state & IS_COMPACT != 0, state & IS_ASCII != 0) {
        (true, true) => string + ascii_head,
        (true, false) => string + other_head,
        // A subclass keeps its characters elsewhere.
        (false, _) => memory::number(string + other_head, 8)?,
    };
    let width = Some(state as usize >> 2 & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
    let length = memory::number(string + layout::LENGTH, 8)? as usize;
    let units = memory::view(start, width * length.min(PYTHON_NAME_CHARACTERS))?.chunks(width);
    let character = |unit| char::from_u32(little_endian(unit) as u32);
    Some((units.map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER))).collect())
}
