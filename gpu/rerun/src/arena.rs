//! Backs a run's device allocations with memory at their recorded addresses.
//!
//! Small allocations share pages, so a run of pages stays mapped while any allocation lies in it.
//! That of a pool stays after that too, as the pool's own would, until the room is needed.

use crate::drivers::Drivers;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::{CUmemAccess_flags, CUmemAccessDesc, CUresult};
use foldhash::HashMap;
use replay::addresses::{self, Hold};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

type Result<T = ()> = std::result::Result<T, CallError>;

struct Run {
    end: u64,
    users: u64,
}

#[derive(Default)]
pub struct Arena {
    /// The spans to reserve, until the first allocation does that.
    wanted: Option<(Vec<Range<u64>>, Hold)>,
    spans: Vec<Range<u64>>,
    page: u64,
    runs: BTreeMap<u64, Run>,
    /// The end of each allocation, by its start. One may be made again before it is freed.
    live: HashMap<u64, VecDeque<u64>>,
    /// Whether the run lets devices reach each other's memory.
    has_peers: bool,
}

fn current_device(driver: &Driver) -> i32 {
    // SAFETY: the only pointer is the output.
    output(|device| unsafe { driver.cuCtxGetDevice(device) }).unwrap_or(0)
}

impl Arena {
    pub fn new(spans: Vec<Range<u64>>, hold: Hold, has_peers: bool) -> Self {
        Self {
            wanted: Some((spans, hold)),
            has_peers,
            ..Self::default()
        }
    }

    /// Reserves the spans, the first time. Gives false if the driver has then refused one.
    pub fn claim(&mut self, driver: &Driver) -> bool {
        let Some((spans, hold)) = self.wanted.take() else {
            return true;
        };
        let Some(page) = addresses::granularity(driver, current_device(driver)) else {
            return true;
        };
        let claim = addresses::reserve(driver, spans, hold);
        (self.spans, self.page) = (claim.spans, page);
        !claim.refused
    }

    pub fn holds(&self, address: u64) -> bool {
        addresses::holds(&self.spans, address)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn is_live(&self, address: u64) -> bool {
        self.live.contains_key(&address)
    }

    /// The starts of the runs that share an address with a range, the last first.
    fn runs_in(&self, range: &Range<u64>) -> Vec<u64> {
        let below = self.runs.range(..range.end).rev();
        below
            .take_while(|(_, run)| run.end > range.start)
            .map(|one| *one.0)
            .collect()
    }

    /// Makes a range usable. Says whether some of its pages were in use before.
    pub fn allocate(&mut self, drivers: &Drivers, range: Range<u64>) -> Result<bool> {
        let is_old = !self.runs_in(&range).is_empty();
        match self.back(drivers, &range) {
            Err(error) if error.status().is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                // SAFETY: it takes no arguments.
                unsafe { drivers.own.cuCtxSynchronize() }?;
                self.release(drivers, &(0..u64::MAX));
                self.back(drivers, &range)?;
            }
            result => result?,
        }
        self.count(&range, 1);
        self.live
            .entry(range.start)
            .or_default()
            .push_back(range.end);
        Ok(is_old)
    }

    fn count(&mut self, range: &Range<u64>, change: i64) {
        let below = self.runs.range_mut(..range.end).rev();
        (below.take_while(|(_, run)| run.end > range.start))
            .for_each(|(_, run)| run.users = run.users.saturating_add_signed(change));
    }

    /// Maps the pages of a range that are missing.
    fn back(&mut self, drivers: &Drivers, range: &Range<u64>) -> Result {
        let (first, mut end) = (
            range.start - range.start % self.page,
            range.end.next_multiple_of(self.page),
        );
        let taken = self
            .runs_in(range)
            .into_iter()
            .map(|start| start..self.runs[&start].end);
        for run in Vec::from_iter(taken)
            .into_iter()
            .chain(std::iter::once(first..first))
        {
            if run.end < end {
                self.map(drivers, run.end..end)?;
                self.runs.insert(run.end, Run { end, users: 0 });
            }
            end = run.start;
        }
        Ok(())
    }

    fn map(&self, drivers: &Drivers, pages: Range<u64>) -> Result {
        let (start, size) = (pages.start, (pages.end - pages.start) as usize);
        // SAFETY: the range is reserved and not yet mapped, and each list has the one entry that its count says.
        drivers.on_own_stream(|driver, stream| unsafe {
            let device = current_device(driver);
            let memory = output(|memory| {
                driver.cuMemCreate(memory, size, &addresses::memory_of(device), 0)
            })?;
            let mapped = driver.cuMemMap(start, size, 0, memory, 0);
            _ = driver.cuMemRelease(memory);
            mapped?;
            let open_to = |device| {
                let (location, flags) = (
                    addresses::memory_of(device).location,
                    CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                );
                driver.cuMemSetAccess(start, size, &CUmemAccessDesc { location, flags }, 1)
            };
            open_to(device)?;
            let peers = output(|count| driver.cuDeviceGetCount(count))
                .ok()
                .filter(|_| self.has_peers);
            (0..peers.unwrap_or(0)).for_each(|peer| _ = open_to(peer));
            // A kernel that reads unwritten memory should at least read the same in each replay.
            driver.cuMemsetD8Async(start, 0, size, stream)
        })
    }

    /// Ends an allocation, and gives its range. Its pages stay.
    pub fn free(&mut self, address: u64) -> Option<Range<u64>> {
        let ends = self.live.get_mut(&address)?;
        let range = address..ends.pop_front()?;
        if ends.is_empty() {
            self.live.remove(&address);
        }
        self.count(&range, -1);
        Some(range)
    }

    pub fn has_unused(&self, range: &Range<u64>) -> bool {
        self.runs_in(range)
            .iter()
            .any(|start| self.runs[start].users == 0)
    }

    /// Unmaps the runs in a range that no allocation uses. No work may be using them.
    pub fn release(&mut self, drivers: &Drivers, range: &Range<u64>) {
        for start in self.runs_in(range) {
            if let Run { end, users: 0 } = self.runs[&start] {
                self.runs.remove(&start);
                // SAFETY: this is a range that `map` mapped.
                _ = drivers
                    .aside(|driver| unsafe { driver.cuMemUnmap(start, (end - start) as usize) });
            }
        }
    }
}
