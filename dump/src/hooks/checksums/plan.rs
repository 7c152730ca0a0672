//! Chooses the scans of one launch or copy, and makes their results into what the trace holds.

use super::cell::Cell;
use super::regions::{Bounds, Region, Use};
use super::table::{CHUNK_BYTES, Row, mode};
use std::collections::HashMap;
use std::ops::Range;
use trace_format::checksums::{Floats, HASH_MASK, History, Lack, Specials, Tensor, Work};

/// A block up to this size is always compared word by word.
const SMALL_BYTES: u32 = 64 << 10;
/// PyTorch rounds a block up by less than 512 bytes, and a block above this size by up to this size.
const LARGE_BYTES: u32 = 1 << 20;
/// So much of a piece is compared word by word.
const PIECE_BYTES: u32 = 8 << 20;

/// A launch or copy that is to be scanned.
#[derive(Clone, Default)]
pub struct Request {
    /// As yet without tensors.
    pub work: Work,
    pub regions: Vec<Region>,
    /// The bits of a row's mode for fp8.
    pub fp8: u16,
    /// Where in a lane it may save bytes and digests.
    pub shadows: Range<u32>,
    /// It is only noted as a possible writer.
    pub is_skipped: bool,
}

pub struct Scanned {
    pub region: Region,
    history: History,
    /// The cells of its results.
    before: Option<u32>,
    after: Option<u32>,
    exact: Range<u32>,
}

/// The rows to scan before some work, and after it.
pub type Rows = [Vec<Row>; 2];

pub struct Plan {
    pub work: Work,
    pub tensors: Vec<Scanned>,
    pub cells: Range<u32>,
}

/// The part of a region in which its array may end, or as much of that as there is room for.
fn exact_part(region: &Region, history: History, room: u32) -> Range<u32> {
    let whole = region.bytes.next_multiple_of(CHUNK_BYTES);
    let room = whole.min(room / CHUNK_BYTES * CHUNK_BYTES);
    let tail = match region.bytes {
        _ if region.is_piece() => return 0..room.min(PIECE_BYTES),
        SMALL_BYTES..=LARGE_BYTES if history == History::Unchanged => 0,
        _ => LARGE_BYTES,
    };
    whole - room.min(tail + 2 * CHUNK_BYTES)..whole
}

impl Plan {
    /// Takes cells from `first_cell` on, at most two for each region.
    pub fn new(request: &Request, regions: &[(Region, History)], first_cell: u32) -> (Self, Rows) {
        let ([mut before, mut after], mut tensors) =
            (Rows::default(), Vec::with_capacity(regions.len()));
        let (mut next_cell, mut shadows) = (first_cell, request.shadows.clone());
        let mut writable =
            (regions.iter().filter(|one| one.0.used == Use::MayWrite)).count() as u32;
        for &(region, history) in regions {
            let mut row = Row {
                address: region.address,
                bytes: region.bytes,
                mode: request.fp8,
                ..Row::default()
            };
            let mut add = |rows: &mut Vec<Row>, row: Row, more: u16| {
                let (cell, mode) = (next_cell, row.mode | more);
                rows.push(Row { cell, mode, ..row });
                next_cell += 1;
                Some(cell)
            };
            let is_known = history == History::Unchanged && region.bounds != Bounds::Copy;
            let cells = match region.used {
                Use::Passes => [None; 2],
                Use::Reads if is_known => [None; 2],
                Use::Reads => [add(&mut before, row, 0), None],
                Use::Fills => [None, add(&mut after, row, 0)],
                Use::MayWrite => {
                    let mut room = shadows.len() as u32 / writable;
                    let digests = (region.bytes.div_ceil(CHUNK_BYTES) * 4).next_multiple_of(16);
                    row.shadow = shadows.start;
                    if !is_known && digests <= room {
                        row.mode |= mode::DIGESTS;
                        (room, shadows.start) = (room - digests, shadows.start + digests);
                    }
                    let exact = exact_part(&region, history, room);
                    (row.exact_from, row.exact_to) = (exact.start, exact.end);
                    (writable, shadows.start) = (writable - 1, shadows.start + exact.len() as u32);
                    let first = match is_known {
                        true => {
                            before.extend(saving_of_exact_part(row));
                            None
                        }
                        false => add(&mut before, row, mode::SAVE),
                    };
                    [first, add(&mut after, row, mode::COMPARE)]
                }
            };
            tensors.push(Scanned {
                region,
                history,
                before: cells[0],
                after: cells[1],
                exact: row.exact_from..row.exact_to,
            });
        }
        let plan = Self {
            work: request.work.clone(),
            tensors,
            cells: first_cell..next_cell,
        };
        (plan, [before, after])
    }

    /// `cells` are its results, in their order.
    pub fn settle(mut self, cells: &[Cell], latest: &mut Latest) -> Work {
        let cell = |index: Option<u32>| cells.get((index? - self.cells.start) as usize);
        self.work.tensors.reserve(self.tensors.len());
        for scanned in &self.tensors {
            let tensor = scanned.settle([cell(scanned.before), cell(scanned.after)], latest);
            let is_cut = scanned.region.bounds == Bounds::CutPiece;
            if is_cut
                && tensor
                    .change
                    .is_some_and(|change| change.end + CHUNK_BYTES > scanned.region.bytes)
            {
                self.work.lack.get_or_insert(Lack::Budget);
            }
            self.work.tensors.push(tensor);
        }
        self.work
    }

    /// For work whose results will not come.
    pub fn give_up(&self, latest: &mut Latest) -> Work {
        (self.tensors.iter()).for_each(|one| _ = latest.0.remove(&one.region.address));
        Work {
            lack: Some(Lack::Results),
            ..self.work.clone()
        }
    }
}

/// Saves what a comparison needs of a block whose hash is known.
fn saving_of_exact_part(row: Row) -> Option<Row> {
    (row.exact_from < row.exact_to).then(|| Row {
        address: row.address + u64::from(row.exact_from),
        bytes: row.bytes - row.exact_from,
        exact_from: 0,
        exact_to: row.exact_to - row.exact_from,
        mode: mode::SAVE | mode::QUIET,
        ..row
    })
}

/// The last result for each block, by its address: its id, its hash and what it held.
#[derive(Default)]
pub struct Latest(HashMap<u64, (u64, u32, Specials<Floats>)>);

impl Scanned {
    fn settle(&self, [before, after]: [Option<&Cell>; 2], latest: &mut Latest) -> Tensor {
        let region = &self.region;
        let mut tensor = Tensor {
            word: region.word,
            address: region.address,
            bytes: region.bytes.into(),
            is_piece: region.is_piece(),
            history: self.history,
            before: before.map(|cell| cell.hash() & HASH_MASK),
            ..Tensor::default()
        };
        let mut earlier = before.map(|cell| (cell.hash(), cell.held()));
        if let Bounds::Block(block) = region.bounds {
            let known = match after.or(before) {
                Some(cell) => latest
                    .0
                    .insert(region.address, (block, cell.hash(), cell.held())),
                None => latest.0.get(&region.address).copied(),
            };
            earlier = earlier.or(known
                .filter(|known| known.0 == block)
                .map(|known| (known.1, known.2)));
        }
        tensor.held = earlier.map(|earlier| earlier.1).unwrap_or_default();
        let Some(after) = after else {
            return tensor;
        };
        let is_all_compared = self.exact.start == 0 && self.exact.end >= region.bytes;
        let differs = earlier.is_none_or(|earlier| earlier.0 != after.hash());
        if region.used == Use::Fills
            || after.end() > 0
            || (differs && earlier.is_some() && !is_all_compared)
        {
            let is_exact = self.exact.contains(&after.end().wrapping_sub(1));
            let mut change = after.change(is_exact);
            // A workspace is written up to some point inside a chunk, and stale from there on.
            for float in tensor.held.nans.iter().filter(|_| change.is_rough) {
                let counts = &mut change.counts[float as usize];
                if counts.written.nans > 0 && counts.first + CHUNK_BYTES >= change.end {
                    counts.kept.nans += std::mem::take(&mut counts.written.nans);
                    counts.first = 0;
                }
            }
            change.end = match change.end {
                _ if !tensor.is_piece => 0,
                0 => region.bytes,
                end => end,
            };
            tensor.change = Some(change);
            if self.history == History::New {
                tensor.held = Specials::default();
            }
        } else if differs {
            // Something else has written it, or its last result was lost.
            tensor.history = History::Unseen;
            (tensor.before, tensor.held) = (Some(after.hash() & HASH_MASK), after.held());
        }
        tensor
    }
}
