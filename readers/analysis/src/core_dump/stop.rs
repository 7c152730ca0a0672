//! Finds the exception in a dump's tables, and as much of its thread as the GPU still had.
//!
//! A bad access is reported some instructions late. By then its warp, or its whole grid, may have
//! ended, and only the multiprocessor still has the exception and its address.

use super::sections::{Kind, Row, Sections};
use super::{Error, Exception, Threads, limits};
use object::ReadRef;

// Offsets in the rows of each table.
const MULTIPROCESSOR_EXCEPTION: usize = 8;
const MULTIPROCESSOR_HAS_ADDRESS: usize = 12;
const MULTIPROCESSOR_ADDRESS: usize = 16;
const BLOCK_GRID: usize = 0;
const BLOCK_INDEX: usize = 8;
const WARP_ADDRESS: usize = 0;
const WARP_ACTIVE_LANES: usize = 16;
const WARP_HAS_TRAPPED: usize = 20;
const WARP_HAS_ADDRESS: usize = 24;
const THREAD_ADDRESS: usize = 0;
const THREAD_LANE: usize = 16;
const THREAD_INDEX: usize = 20;
const THREAD_EXCEPTION: usize = 32;
const RETURN_ADDRESS: usize = 8;
/// From Volta on.
const INSTRUCTION_BYTES: u64 = 16;

#[derive(Default)]
pub struct Stop {
    pub exception: Option<Exception>,
    /// Of the instruction.
    pub address: Option<u64>,
    pub is_exact: bool,
    /// The grid's id.
    pub grid: Option<u64>,
    pub threads: Option<Threads>,
    /// Where the first of them had got to.
    pub thread_address: Option<u64>,
    /// The calls that it was in, innermost first.
    pub returns: Vec<u64>,
}

/// Some threads of a warp.
struct Group<'a> {
    exception: Option<Exception>,
    block: Row<'a>,
    warp: Row<'a>,
    first: Row<'a>,
    last: Row<'a>,
}

fn exception_at(row: &Row, at: usize) -> Option<Exception> {
    Some(row.u32(at))
        .filter(|number| *number != 0)
        .map(Exception::Numbered)
}

fn address_at(row: &Row, has_address: usize, at: usize) -> Option<u64> {
    (row.u32(has_address) != 0).then(|| row.u64(at))
}

impl<'a> Group<'a> {
    /// The threads that have an exception, or else the active ones.
    fn of(block: Row<'a>, warp: Row<'a>, mut threads: Vec<Row<'a>>) -> Option<Self> {
        let raised = (threads.iter()).find_map(|thread| exception_at(thread, THREAD_EXCEPTION));
        let active = warp.u32(WARP_ACTIVE_LANES);
        threads.retain(|thread| match raised {
            Some(_) => exception_at(thread, THREAD_EXCEPTION) == raised,
            None => (active.checked_shr(thread.u32(THREAD_LANE))).is_some_and(|bits| bits & 1 == 1),
        });
        Some(Self {
            exception: raised.or((warp.u32(WARP_HAS_TRAPPED) != 0).then_some(Exception::Trap)),
            block,
            warp,
            first: *threads.first()?,
            last: *threads.last()?,
        })
    }

    fn stop<R: ReadRef<'a>>(&self, sections: &Sections<'a, R>) -> Result<Stop, Error> {
        let before = |address: u64| address.saturating_sub(INSTRUCTION_BYTES);
        let thread_address = self.first.u64(THREAD_ADDRESS);
        let halts = self.exception.is_some_and(Exception::halts_its_thread);
        let exact = address_at(&self.warp, WARP_HAS_ADDRESS, WARP_ADDRESS);
        let exact = exact.or(halts.then(|| before(thread_address)));
        let returns = sections.rows_of(&self.first, Kind::Returns)?;
        let returns = returns.iter().take(limits::FRAMES);
        Ok(Stop {
            exception: self.exception,
            address: exact.or(Some(thread_address)),
            is_exact: exact.is_some(),
            grid: Some(self.block.u64(BLOCK_GRID)),
            threads: Some(Threads {
                block: self.block.triple(BLOCK_INDEX),
                first: self.first.triple(THREAD_INDEX),
                last: self.last.triple(THREAD_INDEX),
            }),
            thread_address: Some(thread_address),
            returns: returns.map(|row| before(row.u64(RETURN_ADDRESS))).collect(),
        })
    }
}

/// The first exception or, if there is none, the first threads that were running.
pub fn find<'a, R: ReadRef<'a>>(sections: &Sections<'a, R>) -> Result<Option<Stop>, Error> {
    let multiprocessors = sections.all_rows(Kind::Multiprocessors)?;
    if multiprocessors.is_empty() {
        return Err(Error::Damaged("it lists no multiprocessor"));
    }
    let mut running = None;
    for multiprocessor in &multiprocessors {
        for block in sections.rows_of(multiprocessor, Kind::Blocks)? {
            for warp in sections.rows_of(&block, Kind::Warps)? {
                match Group::of(block, warp, sections.rows_of(&warp, Kind::Threads)?) {
                    Some(group) if group.exception.is_some() => {
                        return group.stop(sections).map(Some);
                    }
                    group => running = running.or(group),
                }
            }
        }
    }
    let left_behind = multiprocessors.iter().find_map(|row| {
        let address = address_at(row, MULTIPROCESSOR_HAS_ADDRESS, MULTIPROCESSOR_ADDRESS);
        Some(Stop {
            exception: Some(exception_at(row, MULTIPROCESSOR_EXCEPTION)?),
            address,
            is_exact: address.is_some(),
            ..Stop::default()
        })
    });
    match left_behind {
        None => running.map(|group| group.stop(sections)).transpose(),
        stop => Ok(stop),
    }
}
