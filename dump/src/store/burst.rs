//! Decides which lines of the log may wait to share a write, while launches come too fast for one each.
//!
//! Their calls are in `calls.bin` by then, so `extract` can write them whatever ends the process.

use crate::os::clock;
use cuda_api::{Function, Role, id};
use std::time::Duration;
use trace_model::Concerns;

/// No line waits for longer, while the process runs.
pub const PERIOD: Duration = Duration::from_millis(10);
/// So many launches within [`LONGEST_START`] begin a burst.
const STARTING_LAUNCHES: u32 = 1024;
const LONGEST_START: Duration = Duration::from_millis(200);
/// So many periods without a launch end it.
const QUIET_PERIODS: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// That of a launch that succeeded.
    Launch,
    /// That of a query that succeeded. It waits only behind a launch.
    Query,
    /// Any other. It is written at once, and so is all that follows until the next launch.
    Urgent,
}

impl Line {
    #[inline]
    pub fn of(function: &Function, status: u32) -> Self {
        // cuBLAS asks for the text of `CUDA_SUCCESS` around each launch.
        let asks = function.does(Role::Query) || function.id == id::cuGetErrorString;
        match Concerns::of(function) {
            _ if status != 0 => Self::Urgent,
            concerns if concerns.launches => Self::Launch,
            concerns if asks && !concerns.waits => Self::Query,
            _ => Self::Urgent,
        }
    }
}

pub struct Burst {
    phase: Phase,
    follows_launch: bool,
}

enum Phase {
    Counting { launches: u32, since_ns: i64 },
    Lasting { quiet_periods: u32 },
    Forbidden,
}

impl Phase {
    fn counting() -> Self {
        let (launches, since_ns) = (0, clock::now_ns());
        Self::Counting { launches, since_ns }
    }
}

impl Default for Burst {
    fn default() -> Self {
        Self {
            phase: Phase::counting(),
            follows_launch: false,
        }
    }
}

impl Burst {
    /// Takes a line, and says whether it may wait. A burst begins only if `start` finds someone to
    /// call [`Self::goes_on`] each period.
    #[inline(always)]
    pub fn admits(&mut self, line: Line, start: impl FnOnce() -> bool) -> bool {
        if line == Line::Launch {
            self.count_launch(start);
        }
        self.follows_launch = line == Line::Launch || (line == Line::Query && self.follows_launch);
        self.follows_launch && matches!(self.phase, Phase::Lasting { .. })
    }

    #[inline(always)]
    fn count_launch(&mut self, start: impl FnOnce() -> bool) {
        match &mut self.phase {
            Phase::Lasting { quiet_periods } => *quiet_periods = 0,
            Phase::Counting { launches, .. } if *launches < STARTING_LAUNCHES => *launches += 1,
            Phase::Counting { since_ns, .. } => {
                let is_fast = clock::now_ns() - *since_ns < LONGEST_START.as_nanos() as i64;
                self.phase = match is_fast && start() {
                    true => Phase::Lasting { quiet_periods: 0 },
                    false => Phase::counting(),
                };
            }
            Phase::Forbidden => {}
        }
    }

    /// Ends a period, and says whether the burst lasts.
    pub fn goes_on(&mut self) -> bool {
        match &mut self.phase {
            Phase::Lasting { quiet_periods } if *quiet_periods < QUIET_PERIODS => {
                *quiet_periods += 1;
                return true;
            }
            Phase::Lasting { .. } => self.phase = Phase::counting(),
            _ => {}
        }
        false
    }

    /// Lets no further line wait.
    pub fn forbid(&mut self) {
        self.phase = Phase::Forbidden;
    }
}
