//! Acts out the recorder's scan kernel, one word after another.

use crate::entry_point::{Status, require};
use crate::errors::INVALID_VALUE;
use crate::state::state;

const CHUNK: usize = 2048;
const ROW_BYTES: usize = 32;
const CELLS: usize = 1 << 17;
const SAVE: usize = 1;
const COMPARE: usize = 2;
const DIGESTS: usize = 4;
const QUIET: usize = 8;
const E4M3: usize = 16;
const E5M2: usize = 32;

/// Reads memory as a kernel does.
pub fn load(address: usize, size: usize) -> Status<Vec<u8>> {
    let (state, mut bytes) = (state()?, Vec::with_capacity(size));
    for (host, length) in state.memory.pieces(address, size)? {
        // SAFETY: the lock keeps the memory from being freed.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(host as *const u8, length) });
    }
    Ok(bytes)
}

/// Writes memory as a kernel does.
pub fn store(address: usize, mut bytes: &[u8]) -> Status {
    let state = state()?;
    for (host, length) in state.memory.pieces(address, bytes.len())? {
        // SAFETY: the lock keeps the memory from being freed, and the pieces are as long as the bytes.
        unsafe { (host as *mut u8).copy_from(bytes.as_ptr(), length) };
        bytes = &bytes[length..];
    }
    Ok(())
}

/// A little-endian number. Bytes past the end count as zeros.
pub fn number(bytes: &[u8], at: usize, size: usize) -> usize {
    let own = &bytes[at.min(bytes.len())..(at + size).min(bytes.len())];
    own.iter()
        .rfold(0, |high, byte| high << 8 | usize::from(*byte))
}

fn mix(word: u32, offset: usize) -> u32 {
    let key = (offset as u32)
        .wrapping_mul(0x9e37_79b1)
        .wrapping_add(0x7f4a_7c15);
    let first = u64::from(word ^ key) * 0x85eb_ca6b;
    let second = u64::from((first ^ first >> 32) as u32) * 0xc2b2_ae35;
    (second ^ second >> 32) as u32
}

#[derive(Default)]
struct Cell([u32; 32]);

impl Cell {
    fn add(&mut self, index: usize, value: u32) {
        self.0[index] = self.0[index].wrapping_add(value);
    }

    /// Takes the half of a word that lies at an offset.
    fn classify(&mut self, word: u32, at: usize, is_changed: bool, mode: usize) {
        let (is_high, shift) = (at % 4 == 2, if is_changed { 0 } else { 8 });
        let (size, half) = (word & 0x7fff_ffff, (word >> (at % 4 * 8)) & 0xffff);
        let (small, mut odd) = (half & 0x7fff, u32::from(half == 0xffff) << 5);
        let mut count = |float: usize, size: u32, infinity: u32, least_nan: u32, at: usize| {
            let counts = if is_changed { 4 } else { 14 } + 2 * float;
            self.add(counts, u32::from(size >= least_nan));
            self.add(counts + 1, u32::from(size == infinity));
            if is_changed && size >= least_nan {
                self.0[24 + float] = self.0[24 + float].max(!(at as u32));
            }
        };
        for (float, bytes, infinity, quiet) in [
            (0, 8, 0x7ff0_0000, 0x7ff8_0000),
            (1, 4, 0x7f80_0000, 0x7fc0_0000),
        ] {
            if is_high && (at + 2).is_multiple_of(bytes) {
                count(float, size, infinity, infinity + 1, at + 2 - bytes);
                odd |= u32::from(size > infinity && size != quiet && word != 0x7fff_ffff) << float;
            }
        }
        for (float, infinity, quiet) in [(2, 0x7c00, 0x7e00), (3, 0x7f80, 0x7fc0)] {
            match small > infinity && small != quiet && small != 0x7fff {
                true => odd |= u32::from(![0x7f7f, 0x7f80, 0x7fc0].contains(&small)) << float,
                false => count(float, small, infinity, infinity + 1, at),
            }
        }
        for byte in (0..2).filter(|_| mode & (E4M3 | E5M2) != 0) {
            let (infinity, least_nan) = if mode & E5M2 != 0 {
                (0x7c, 0x7d)
            } else {
                (0x80, 0x7f)
            };
            count(
                4,
                (half >> (8 * byte)) & 0x7f,
                infinity,
                least_nan,
                at + byte,
            );
        }
        self.0[3] |= odd << shift;
    }
}

fn scan_row(row: &[u8], lane: usize) -> Status<Option<Cell>> {
    let [bytes, exact_from, exact_to, shadow] = [8, 12, 16, 20].map(|at| number(row, at, 4));
    let (address, mode, shadow) = (number(row, 0, 8), number(row, 30, 2), lane + shadow);
    let mut data = load(address, bytes)?;
    data.resize(bytes.next_multiple_of(CHUNK), 0);
    let exact = exact_from..exact_to;
    if mode & SAVE != 0 {
        store(shadow, &data[exact.clone()])?;
    }
    if mode & QUIET != 0 {
        return Ok(None);
    }
    let mut cell = Cell::default();
    for (start, chunk) in (0..).step_by(CHUNK).zip(data.chunks(CHUNK)) {
        let words = || {
            (start..).step_by(4).zip(
                chunk
                    .as_chunks()
                    .0
                    .iter()
                    .map(|word| u32::from_le_bytes(*word)),
            )
        };
        let digest = words().fold(0, |sum: u32, (at, word)| sum.wrapping_add(mix(word, at)));
        let place = shadow + exact.len() + start / CHUNK * 4;
        let (mut saved, mut flipped) = (None, u32::MAX);
        if mode & COMPARE != 0 && exact.contains(&start) {
            saved = Some(load(shadow + start - exact_from, CHUNK)?);
        } else if mode & DIGESTS != 0 && mode & SAVE != 0 {
            store(place, &digest.to_le_bytes())?;
        } else if mode & DIGESTS != 0 && load(place, 4)? == digest.to_le_bytes() {
            flipped = 0;
        } else if mode & DIGESTS != 0 {
            (0..32).for_each(|thread| cell.add(2, mix(1, start + 16 * thread)));
            cell.0[29] = bytes.min(start + CHUNK) as u32;
        }
        cell.add(0, digest);
        for (at, word) in words() {
            let flipped = saved
                .as_ref()
                .map_or(flipped, |saved| word ^ number(saved, at - start, 4) as u32);
            if flipped != 0 {
                cell.add(1, mix(word, at));
            }
            if flipped != 0 && saved.is_some() {
                cell.add(2, mix(0, at));
                cell.0[29] = at as u32 + flipped.ilog2() / 8 + 1;
            }
            if at < 512 && at % 8 == 4 && word.abs_diff((address >> 32) as u32) <= 64 {
                cell.0[3] |= 1 << 16;
            }
            if word != 0 {
                cell.classify(word, at, flipped & 0xffff != 0, mode);
                cell.classify(word, at + 2, flipped >> 16 != 0, mode);
            }
        }
    }
    if let Some(last) = cell.0[29].checked_sub(1) {
        cell.0[30] = number(&data, last as usize & !3, 4) as u32;
    }
    Ok(Some(cell))
}

pub fn scan(arguments: &[Vec<u8>]) -> Status {
    let [ring, table, control, rows] = arguments else {
        return Err(INVALID_VALUE);
    };
    let [ring, table, mut control] = [ring, table, control].map(|value| number(value, 0, 8));
    if table != 0 {
        control = number(&load(control, 8)?, 0, 8);
    }
    let mut blocks = 0;
    for at in (0..)
        .step_by(ROW_BYTES)
        .take_while(|at| control != 0 && (table != 0 || *at < rows.len()))
    {
        let row = match table {
            0 => rows[at..][..ROW_BYTES].to_vec(),
            _ => load(table + at, ROW_BYTES)?,
        };
        if number(&row, 8, 4) == 0 {
            break;
        }
        // A row without thread blocks would never be scanned.
        require(
            std::mem::replace(&mut blocks, number(&row, 28, 2)) < blocks,
            INVALID_VALUE,
        )?;
        if let Some(Cell(mut words)) = scan_row(&row, control >> 32 << 16)? {
            let sequence = (control as u32).wrapping_add(number(&row, 24, 4) as u32);
            words[31] = words
                .iter()
                .fold(sequence ^ 0x5ea1_ed00, |sum, word| sum.wrapping_add(*word));
            store(
                ring + sequence as usize % CELLS * 128,
                words.map(u32::to_le_bytes).as_flattened(),
            )?;
        }
    }
    Ok(())
}
