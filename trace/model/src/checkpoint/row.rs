//! An allocation of the usual sort, in seven words.

use crate::allocation::Division;
use crate::{Allocation, Cause, End, MemoryKind, Site};

/// The kinds that a row can hold. A row stores its kind's position, so add only at the end.
pub const KINDS: [MemoryKind; 5] = {
    use MemoryKind::*;
    [Plain, Async, Pooled, Managed, Pinned]
};
/// The same for the ways in which one ends.
const CAUSES: [Cause; 2] = [Cause::Freed, Cause::Context];

/// In a row's origin: it is a segment of PyTorch's.
const SEGMENT: u64 = 1 << 56;

/// An allocation that has a size, and no name, alias, module or physical memory.
#[derive(Clone, Copy)]
pub struct Row {
    pub id: u64,
    pub address: u64,
    /// 0 marks the place of one that has ended.
    pub size: u64,
    pub context: u64,
    /// Its kind, and the function and thread that made it.
    origin: u64,
    at: u64,
    pub ready: u64,
}

fn pack(number: usize, site: Site) -> u64 {
    number as u64 | u64::from(site.function) << 8 | u64::from(site.tid) << 24
}

fn unpack(word: u64, at: u64) -> (usize, Site) {
    let (function, tid) = ((word >> 8) as u16, (word >> 24) as u32);
    (usize::from(word as u8), Site { function, tid, at })
}

impl Row {
    #[inline]
    pub fn of(allocation: &Allocation) -> Option<Self> {
        let kind = KINDS.iter().position(|kind| *kind == allocation.kind)?;
        Some(Self {
            id: allocation.id,
            address: allocation.address,
            size: allocation.size?,
            context: allocation.context,
            origin: pack(kind, allocation.made),
            at: allocation.made.at,
            ready: allocation.ready,
        })
    }

    #[inline]
    pub fn is_host(&self) -> bool {
        KINDS.get(unpack(self.origin, 0).0) == Some(&MemoryKind::Pinned)
    }

    #[inline]
    pub fn mark_as_segment(&mut self) {
        self.origin |= SEGMENT;
    }

    /// Gives nothing for a row that no recorder writes.
    pub fn allocation(&self) -> Option<Allocation> {
        let (kind, made) = unpack(self.origin, self.at);
        Some(Allocation {
            size: Some(Some(self.size).filter(|size| *size > 0)?),
            context: self.context,
            division: match self.origin & SEGMENT {
                0 => Division::None,
                _ => Division::Whole,
            },
            ..Allocation::new(self.id, *KINDS.get(kind)?, self.address, made, self.ready)
        })
    }

    pub fn words(&self) -> [u64; 7] {
        let duration = self.ready.wrapping_sub(self.at);
        [
            self.id,
            self.address,
            self.size,
            self.context,
            self.origin,
            self.at,
            duration,
        ]
    }

    pub fn from_words([id, address, size, context, origin, at, duration]: [u64; 7]) -> Self {
        let ready = at.wrapping_add(duration);
        Self {
            id,
            address,
            size,
            context,
            origin,
            at,
            ready,
        }
    }
}

/// The words of a row, followed by those of its end.
pub fn ended_words((row, end): &(Row, End)) -> [u64; 9] {
    let cause = CAUSES.iter().position(|cause| *cause == end.cause);
    let [a, b, c, d, e, f, g] = row.words();
    [
        a,
        b,
        c,
        d,
        e,
        f,
        g,
        pack(cause.unwrap_or(0), end.site),
        end.site.at,
    ]
}

pub fn ended_allocation([row @ .., origin, at]: [u64; 9]) -> Option<Allocation> {
    let (cause, site) = unpack(origin, at);
    let cause = *CAUSES.get(cause)?;
    Some(Allocation {
        ended: Some(End { cause, site }),
        ..Row::from_words(row).allocation()?
    })
}
