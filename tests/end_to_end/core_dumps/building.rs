//! Puts core dumps together byte by byte, in the layout of driver 580, with none of the product's code.

const CUBIN: &[u8] = include_bytes!("../../data/inlined.cubin");
/// Where the kernel `illegal` lies on the GPU.
const ENTRY: u64 = 0x7f12_3456_7800;

// Offsets in the kernel, from `cuobjdump -elf`.
/// The store in `put`, inlined in `put_thrice`.
pub const INLINED_STORE: u64 = 0x60;
/// The call of `put_later`.
pub const CALL: u64 = 0x70;
/// The store in `put_later`.
pub const LATER_STORE: u64 = 0xd0;

pub const ASSERT: u32 = 12;
pub const ILLEGAL_ADDRESS: u32 = 14;

/// How much of the faulting work the GPU still had.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Left {
    Nothing,
    Grid,
    Warp,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub exception: u32,
    pub has_trapped: bool,
    pub offset: u64,
    pub called_from: Option<u64>,
    pub left: Left,
    /// The second argument. The first is null.
    pub turn: u32,
    pub has_lines: bool,
    /// What a later driver appends to each row.
    pub more_row_bytes: usize,
}

pub const USUAL: Plan = Plan {
    exception: ILLEGAL_ADDRESS,
    has_trapped: false,
    offset: INLINED_STORE,
    called_from: None,
    left: Left::Warp,
    turn: 2,
    has_lines: true,
    more_row_bytes: 0,
};

fn put(bytes: &mut [u8], at: usize, value: u64, size: usize) {
    bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
}

fn get(bytes: &[u8], at: usize, size: usize) -> usize {
    (bytes[at..at + size].iter().rev()).fold(0, |high, byte| high << 8 | usize::from(*byte))
}

/// The cubin with the GPU's addresses in its symbols and its line table.
fn relocated(has_lines: bool) -> Vec<u8> {
    let mut bytes = CUBIN.to_vec();
    let mut headers = (0..get(CUBIN, 60, 2)).map(|index| get(CUBIN, 40, 8) + 64 * index);
    let table = headers.find(|at| get(CUBIN, at + 4, 4) == 2).unwrap();
    let start = get(CUBIN, table + 24, 8);
    for symbol in (start..start + get(CUBIN, table + 32, 8)).step_by(24) {
        if CUBIN[symbol + 4] & 15 == 2 {
            put(
                &mut bytes,
                symbol + 8,
                ENTRY + get(CUBIN, symbol + 8, 8) as u64,
                8,
            );
        }
    }
    let find = |text: &[u8]| CUBIN.windows(text.len()).position(|it| it == text).unwrap();
    put(
        &mut bytes,
        find(b"\0\x09\x02\0\0\0\0\0\0\0\0") + 3,
        ENTRY,
        8,
    );
    if !has_lines {
        bytes[find(b"\0.debug_line\0") + 2] = b'x';
    }
    bytes
}

struct File {
    bytes: Vec<u8>,
    headers: Vec<[u8; 64]>,
    more_row_bytes: usize,
}

/// A field's offset, value and size.
type Field = (usize, u64, usize);

impl File {
    /// Gives its index.
    fn section(
        &mut self,
        kind: u64,
        (link, row): (u64, u64),
        row_bytes: usize,
        contents: &[u8],
    ) -> u64 {
        let mut header = [0; 64];
        put(&mut header, 4, 0x8000_0000 + kind, 4);
        put(&mut header, 24, self.bytes.len() as u64, 8);
        put(&mut header, 32, contents.len() as u64, 8);
        put(&mut header, 40, link | row << 32, 8);
        put(&mut header, 56, row_bytes as u64, 8);
        self.bytes.extend(contents);
        self.headers.push(header);
        self.headers.len() as u64 - 1
    }

    fn table(
        &mut self,
        kind: u64,
        owner: (u64, u64),
        row_bytes: usize,
        rows: &[Vec<Field>],
    ) -> u64 {
        let row_bytes = row_bytes + self.more_row_bytes;
        let mut contents = vec![0; row_bytes * rows.len()];
        for (row, fields) in contents.chunks_mut(row_bytes).zip(rows) {
            (fields.iter()).for_each(|&(at, value, size)| put(row, at, value, size));
        }
        self.section(kind, owner, row_bytes, &contents)
    }
}

impl Plan {
    /// The grid is 2 blocks of 64 threads. The second warp of block 1 faults, or its thread 37.
    pub fn build(self) -> Vec<u8> {
        let mut file = File {
            bytes: vec![0; 64],
            headers: vec![[0; 64]],
            more_row_bytes: self.more_row_bytes,
        };
        let (address, exception) = (ENTRY + self.offset, u64::from(self.exception));
        let is_an_access = ![0, ASSERT].contains(&self.exception);
        let contexts = file.table(10, (0, 0), 40, &[vec![(0, 0xc0ffee, 8)]]);
        let modules = file.table(16, (contexts, 0), 8, &[vec![(0, 1, 8)], vec![(0, 2, 8)]]);
        file.section(7, (modules, 0), 0, &relocated(self.has_lines));
        file.section(7, (modules, 1), 0, CUBIN);
        let error = vec![
            (8, exception, 4),
            (12, is_an_access.into(), 4),
            (16, address, 8),
        ];
        let multiprocessors = file.table(11, (0, 0), 48, &[vec![], error]);
        if self.left >= Left::Grid {
            let shape = (0..)
                .zip([2, 1, 1, 64, 1, 1])
                .map(|(nth, size)| (72 + 4 * nth, size, 4));
            let grid = shape.chain([(0, 9, 8), (24, ENTRY, 8)]).collect();
            let grids = file.table(12, (0, 0), 136, &[grid]);
            file.section(
                18,
                (grids, 0),
                0,
                &[&[0; 8][..], &self.turn.to_le_bytes()].concat(),
            );
        }
        if self.left == Left::Warp {
            let blocks = file.table(13, (multiprocessors, 1), 56, &[vec![(0, 9, 8), (8, 1, 4)]]);
            let active = if is_an_access { 0xffff_ffff } else { 1 << 5 };
            let warp = vec![
                (0, address, 8),
                (16, active, 4),
                (20, self.has_trapped.into(), 4),
                (24, is_an_access.into(), 4),
            ];
            let warps = file.table(14, (blocks, 0), 64, &[warp]);
            let thread = |lane: u64| {
                let own = exception * (active >> lane & 1);
                vec![
                    (0, address + 16, 8),
                    (16, lane, 4),
                    (20, 32 + lane, 4),
                    (32, own, 4),
                ]
            };
            let threads = file.table(15, (warps, 0), 56, &Vec::from_iter((0..32).map(thread)));
            let calls =
                Vec::from_iter(self.called_from.map(|call| vec![(8, ENTRY + call + 16, 8)]));
            for lane in 0..32 {
                file.table(8, (threads, lane), 24, &calls);
            }
        }
        let (mut bytes, count) = (file.bytes, file.headers.len() as u64);
        bytes[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x33\x07");
        let table = bytes.len() as u64;
        for (at, value, size) in [
            (16, 4, 2),
            (18, 0xbe, 2),
            (20, 1, 4),
            (40, table, 8),
            (52, 64, 2),
            (58, 64, 2),
            (60, count, 2),
        ] {
            put(&mut bytes, at, value, size);
        }
        bytes.extend(file.headers.concat());
        bytes
    }
}
