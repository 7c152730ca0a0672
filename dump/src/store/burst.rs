//! Holds back the log's lines while they come too fast for a system call each.
//!
//! Their calls are in `calls.bin` by then, so a kill loses nothing that `extract` cannot write.

use crate::os::clock;
use std::time::Duration;

/// No line is held for longer, while the process runs.
pub const PERIOD: Duration = Duration::from_millis(20);
/// So many lines within [`LONGEST_START`] begin a burst.
const STARTING_LINES: u32 = 1024;
const LONGEST_START: Duration = Duration::from_millis(200);
/// So many periods without a line end it.
const QUIET_PERIODS: u32 = 10;
const HELD_BYTES: usize = 8 << 10;

/// The successful calls whose lines may wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// Begins no burst. That starts a thread, and a query may come from a signal handler that interrupted `malloc`.
    Query,
    Launch,
}

pub struct Burst {
    /// The lines that are still to be written.
    pub held: Vec<u8>,
    phase: Phase,
}

enum Phase {
    Counting { lines: u32, since_ns: i64 },
    Holding { quiet_periods: u32 },
    Forbidden,
}

impl Phase {
    fn counting() -> Self {
        let (lines, since_ns) = (0, clock::now_ns());
        Self::Counting { lines, since_ns }
    }
}

impl Burst {
    pub fn new() -> Self {
        Self {
            held: Vec::with_capacity(HELD_BYTES),
            phase: Phase::counting(),
        }
    }

    /// Whether these lines can go behind those that are held.
    #[inline(always)]
    pub fn has_room(&self, lines: &[u8]) -> bool {
        self.held.len() + lines.len() <= HELD_BYTES
    }

    /// Takes note of a line that may wait, and says whether it is to. A burst begins only if `start`
    /// finds someone to call [`Self::goes_on`] each period.
    #[inline(always)]
    pub fn admits(&mut self, line: Line, start: impl FnOnce() -> bool) -> bool {
        match &mut self.phase {
            Phase::Holding { quiet_periods } => {
                *quiet_periods = 0;
                return true;
            }
            Phase::Counting { lines, .. } if *lines < STARTING_LINES => *lines += 1,
            Phase::Counting { .. } if line == Line::Query => {}
            Phase::Counting { since_ns, .. } => {
                let is_fast = clock::now_ns() - *since_ns < LONGEST_START.as_nanos() as i64;
                self.phase = match is_fast && start() {
                    true => Phase::Holding { quiet_periods: 0 },
                    false => Phase::counting(),
                };
            }
            Phase::Forbidden => {}
        }
        false
    }

    /// Ends a period, and says whether the burst lasts.
    pub fn goes_on(&mut self) -> bool {
        match &mut self.phase {
            Phase::Holding { quiet_periods } if *quiet_periods < QUIET_PERIODS => {
                *quiet_periods += 1;
                return true;
            }
            Phase::Holding { .. } => self.phase = Phase::counting(),
            _ => {}
        }
        false
    }

    /// Lets no further line wait.
    pub fn forbid(&mut self) {
        self.phase = Phase::Forbidden;
    }
}
