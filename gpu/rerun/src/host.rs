//! The host's side of a replay: gives the GPU what the host gave it, and hashes what comes back.

use crate::places::Places;
use cuda_api::Call;
use memmap2::MmapMut;
use std::ops::Range;
use trace_format::replayable::{self, Data, Digest, Reader, Rows};
use trace_model::{Model, NodeWork};

/// A stand-in lies as far into such a page as the program's memory did.
const PAGE: u64 = 1 << 16;

type Result<T = ()> = std::result::Result<T, String>;

pub struct Host {
    pub chunks: Reader,
    /// Where the pageable memory of the call being made lies.
    pub temporary: Places,
    /// What holds that, and is used again.
    scratch: Option<MmapMut>,
    /// The stand-ins that graphs use.
    kept: Vec<MmapMut>,
}

/// Zeroed pages, and the address in them that stands for the start of a range.
pub fn pages_for(range: &Range<u64>) -> Result<(MmapMut, u64)> {
    let bytes = (range.end - range.start).saturating_add(2 * PAGE);
    let mut pages = MmapMut::map_anon(bytes as usize)
        .map_err(|cause| format!("cannot get {bytes} bytes of memory: {cause}"))?;
    let start = (pages.as_mut_ptr() as u64).next_multiple_of(PAGE) + range.start % PAGE;
    Ok((pages, start))
}

/// The pageable memory of a call's copies, from the address that it is given to the last byte.
fn pageable(call: &Call, model: &Model) -> Vec<Range<u64>> {
    let in_node = match trace_model::node_work(call) {
        Some(NodeWork::Transfers(all)) => all,
        _ => Vec::new(),
    };
    let mut ranges = Vec::new();
    for transfer in trace_model::transfers(call)
        .chain(in_node)
        .filter_map(|one| model.in_bytes(one))
    {
        for side in transfer
            .source
            .iter()
            .chain([&transfer.destination])
            .filter(|side| model.is_pageable(side))
        {
            let rows = transfer
                .rows(side)
                .filter(|rows| rows.bytes() > 0 && side.base <= rows.address);
            ranges.extend(rows.map(|rows| side.base..rows.range().end));
        }
    }
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start < kept.end;
        kept.end = if joins {
            kept.end.max(next.end)
        } else {
            kept.end
        };
        joins
    });
    ranges
}

impl Host {
    pub fn new(chunks: Reader) -> Self {
        Self {
            chunks,
            temporary: Places::default(),
            scratch: None,
            kept: Vec::new(),
        }
    }

    /// Makes stand-ins for a call's pageable memory. With `lasts`, a graph will use them later.
    pub fn stand_in(
        &mut self,
        call: &Call,
        model: &Model,
        places: &mut Places,
        lasts: bool,
    ) -> Result {
        let mut ranges = pageable(call, model);
        // A global of unknown size passes for the host's memory, but is known here.
        ranges.retain(|range| places.on_host(range).is_none() && !places.is_on_device(range.start));
        if lasts {
            return ranges.into_iter().try_for_each(|range| {
                let (pages, start) = pages_for(&range)?;
                self.kept.push(pages);
                places.add(range, start, true);
                Ok(())
            });
        }
        let room = |range: &Range<u64>| (range.end - range.start).saturating_add(64) & !63;
        let bytes = ranges.iter().map(room).fold(0, u64::saturating_add);
        if bytes
            > self
                .scratch
                .as_ref()
                .map_or(0, |scratch| scratch.len() as u64)
        {
            self.scratch = Some(pages_for(&(0..bytes))?.0);
        }
        let mut at = self
            .scratch
            .as_mut()
            .map_or(0, |scratch| scratch.as_mut_ptr() as u64);
        for range in ranges {
            at += room(&range);
            self.temporary.add(range.clone(), at - room(&range), true);
        }
        Ok(())
    }

    /// Some recorded rows, where they lie now.
    fn locate(&self, rows: Rows, places: &Places) -> Result<Rows> {
        let address = self
            .temporary
            .on_host(&rows.range())
            .or_else(|| places.on_host(&rows.range()));
        let address = address.ok_or_else(|| {
            format!(
                "its data at {:#x} lies in no memory of the run",
                rows.address
            )
        })?;
        Ok(Rows { address, ..rows })
    }

    /// Gives `take` each part of some saved bytes with its offset, with known pointers relocated.
    pub fn read<E: From<String>>(
        &mut self,
        (bytes, data): (u64, Data),
        places: &Places,
        mut take: impl FnMut(u64, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut give = |offset, part: &mut [u8]| {
            places.apply(part);
            take(offset, part)
        };
        match data {
            Data::Inline(bytes) => give(0, &mut bytes.to_vec()),
            Data::Chunks(first) => self.chunks.read(first, bytes, give),
        }
    }

    /// Puts saved bytes where the program had put them.
    pub fn write(&mut self, rows: Rows, data: Data, places: &Places) -> Result {
        let rows = self.locate(rows, places)?;
        self.read((rows.bytes(), data), places, |offset, bytes| {
            for (at, part) in rows.pieces(offset, bytes.len()) {
                // SAFETY: all of the rows lie in one live allocation or stand-in of this process.
                unsafe { std::ptr::copy(bytes[part.clone()].as_ptr(), at as *mut u8, part.len()) };
            }
            Ok(())
        })
    }

    /// The digest of some rows, if it is not the recorded one.
    pub fn difference(
        &self,
        rows: Rows,
        recorded: Digest,
        places: &Places,
    ) -> Result<Option<Digest>> {
        let rows = self.locate(rows, places)?;
        let digest = |moves: &Places| {
            let Ok(granules) = replayable::granules(rows.bytes(), |offset, into| {
                for (at, part) in rows.pieces(offset, into.len()) {
                    // SAFETY: all of the rows lie in one live allocation or stand-in of this process.
                    unsafe {
                        std::ptr::copy(at as *const u8, into[part.clone()].as_mut_ptr(), part.len())
                    };
                }
                moves.apply(into);
                Ok::<_, std::convert::Infallible>(())
            });
            replayable::digest_of(&granules)
        };
        // A result may hold relocated pointers.
        let is_same = digest(&Places::default()) == recorded;
        Ok((!is_same)
            .then(|| digest(&places.reversed()))
            .filter(|found| *found != recorded))
    }
}
