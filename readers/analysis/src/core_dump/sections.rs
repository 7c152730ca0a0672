//! The sections of a core dump. Most are tables, and each belongs to one row of another.

use super::{Error, limits};
use foldhash::HashMap;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};
use std::cell::Cell;
use trace_format::size;
use trace_format::varint::little_endian;

/// A 64-bit, little-endian ELF file.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
/// The type `ET_CORE` and the machine `EM_CUDA`, at byte 16.
const GPU_CORE: &[u8] = &[4, 0, 0xbe, 0];
/// How many bytes [`is_a_dump`] needs.
pub const START_BYTES: u64 = 20;
const HEADER_BYTES: u64 = 64;
/// ELF's `SHT_LOUSER`.
const FIRST_KIND: u32 = 0x8000_0000;

/// The types of section that are read, with the numbers that `cudacoredump.h` gives them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Code = 7,
    Returns = 8,
    Contexts = 10,
    Multiprocessors = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Threads = 15,
    Modules = 16,
    Parameters = 18,
}

impl Kind {
    const ALL: [Self; 10] = [
        Self::Contexts,
        Self::Code,
        Self::Returns,
        Self::Multiprocessors,
        Self::Grids,
        Self::Blocks,
        Self::Warps,
        Self::Threads,
        Self::Modules,
        Self::Parameters,
    ];

    /// The size of a row in the first driver that wrote dumps. Later ones append fields.
    fn least_row_bytes(self) -> u64 {
        match self {
            Self::Code | Self::Parameters => 1,
            Self::Multiprocessors | Self::Modules => 8,
            Self::Returns | Self::Blocks => 24,
            Self::Warps => 32,
            Self::Contexts => 40,
            Self::Threads => 48,
            Self::Grids => 104,
        }
    }
}

/// Whether a file that starts with these bytes is a GPU's core dump.
pub fn is_a_dump(start: &[u8]) -> bool {
    start.starts_with(MAGIC) && start.get(16..20) == Some(GPU_CORE)
}

/// A table's section and a row's index in it. Sections name their owner so.
type Owner = (u32, u32);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    id: Owner,
    bytes: &'a [u8],
}

impl Row<'_> {
    /// A field that this driver does not write is 0.
    fn field(&self, at: usize, size: usize) -> u64 {
        self.bytes.get(at..at + size).map_or(0, little_endian)
    }

    pub fn u64(&self, at: usize) -> u64 {
        self.field(at, 8)
    }

    pub fn u32(&self, at: usize) -> u32 {
        self.field(at, 4) as u32
    }

    pub fn triple(&self, at: usize) -> [u32; 3] {
        [0, 4, 8].map(|axis| self.u32(at + axis))
    }
}

pub struct Sections<'a, R> {
    file: R,
    headers: &'a [SectionHeader64<LE>],
    /// Each section's index, by its type and its owner.
    owned: HashMap<(u32, Owner), u32>,
    /// Sections do not overlap, so together they are no longer than the file.
    bytes_left: Cell<u64>,
}

fn owner_of(header: &SectionHeader64<LE>) -> Owner {
    (header.sh_link(LE), header.sh_info(LE))
}

impl<'a, R: ReadRef<'a>> Sections<'a, R> {
    pub fn read(file: R) -> Result<Self, Error> {
        let length = file.len().unwrap_or(0);
        let cut_off = |()| Error::CutOff(length);
        let start = file
            .read_bytes_at(0, length.min(START_BYTES))
            .map_err(cut_off)?;
        let may_be_one = match length < START_BYTES {
            true => start.iter().zip(MAGIC).all(|(byte, wanted)| byte == wanted),
            false => is_a_dump(start),
        };
        if !may_be_one {
            return Err(Error::Foreign);
        }
        let header = file.read_at::<FileHeader64<LE>>(0).map_err(cut_off)?;
        let offset = header.e_shoff(LE);
        if offset == 0 {
            return Err(Error::CutOff(length));
        }
        if u64::from(header.e_shentsize(LE)) != HEADER_BYTES {
            return Err(Error::Damaged("its section headers have the wrong size"));
        }
        // ELF keeps a count that needs more than 16 bits in the first section's header.
        let count = match header.e_shnum(LE) {
            0 => (file
                .read_at::<SectionHeader64<LE>>(offset)
                .map_err(cut_off)?)
            .sh_size(LE),
            count => count.into(),
        };
        if count > limits::SECTIONS {
            return Err(Error::TooLarge(format!("{count} sections")));
        }
        let headers: &[SectionHeader64<LE>] = file
            .read_slice_at(offset, count as usize)
            .map_err(cut_off)?;
        let mut owned = HashMap::default();
        for (index, header) in (0..).zip(headers) {
            let kind = header.sh_type(LE).0.wrapping_sub(FIRST_KIND);
            let (offset, size) = (header.sh_offset(LE), header.sh_size(LE));
            if index > 0 && offset.saturating_add(size) > length {
                return Err(Error::CutOff(length));
            }
            if Kind::ALL.iter().any(|known| *known as u32 == kind) {
                owned.insert((kind, owner_of(header)), index);
            }
        }
        Ok(Self {
            file,
            headers,
            owned,
            bytes_left: Cell::new(length),
        })
    }

    /// Call it once for each section.
    fn contents(&self, index: u32) -> Result<&'a [u8], Error> {
        let header = &self.headers[index as usize];
        let bytes = header.sh_size(LE);
        if bytes > limits::SECTION_BYTES {
            return Err(Error::TooLarge(format!(
                "a section of {}",
                size::format(bytes)
            )));
        }
        let left = self.bytes_left.get().checked_sub(bytes);
        (self.bytes_left).set(left.ok_or(Error::Damaged("its sections overlap"))?);
        (self.file.read_bytes_at(header.sh_offset(LE), bytes))
            .map_err(|()| Error::Damaged("a section cannot be read"))
    }

    fn rows(&self, kind: Kind, index: u32) -> Result<Vec<Row<'a>>, Error> {
        let header = &self.headers[index as usize];
        let (contents, row_bytes) = (self.contents(index)?, header.sh_entsize(LE));
        if contents.is_empty() {
            return Ok(Vec::new());
        }
        if row_bytes < kind.least_row_bytes() || !(contents.len() as u64).is_multiple_of(row_bytes)
        {
            return Err(Error::Damaged("a table's rows have the wrong size"));
        }
        let row = |(row, bytes)| Row {
            id: (index, row),
            bytes,
        };
        Ok((0..)
            .zip(contents.chunks(row_bytes as usize))
            .map(row)
            .collect())
    }

    /// The rows of every table of a kind.
    pub fn all_rows(&self, kind: Kind) -> Result<Vec<Row<'a>>, Error> {
        let mut rows = Vec::new();
        for (index, header) in (0..).zip(self.headers) {
            if header.sh_type(LE).0 == FIRST_KIND + kind as u32 {
                rows.append(&mut self.rows(kind, index)?);
            }
        }
        Ok(rows)
    }

    /// The rows of the table that belongs to a row. There are none if it has no such table.
    pub fn rows_of(&self, owner: &Row, kind: Kind) -> Result<Vec<Row<'a>>, Error> {
        let index = self.owned.get(&(kind as u32, owner.id));
        index.map_or(Ok(Vec::new()), |index| self.rows(kind, *index))
    }

    /// The bytes that belong to a row, if the dump has them.
    pub fn bytes_of(&self, owner: &Row, kind: Kind) -> Result<Option<&'a [u8]>, Error> {
        let index = self.owned.get(&(kind as u32, owner.id));
        index.map(|index| self.contents(*index)).transpose()
    }
}
