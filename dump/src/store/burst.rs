//! Decides which lines of the log may wait to share a write, while launches come too fast for one each.
//!
//! Their calls are in `calls.bin` by then, so `extract` can write them whatever ends the process.

use crate::os::clock;
use cuda_api::{Function, Role, id};
use std::time::Duration;
use trace_model::Concerns;

/// No line waits for longer, while the process runs.
pub const PERIOD: Duration = Duration::from_millis(10);
/// So many launches within a [`WINDOW`] begin a burst, and a window with fewer ends it.
const MANY_LAUNCHES: u32 = 1024;
const WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// That of a launch that succeeded.
    Launch,
    /// That of a query that succeeded. It waits only behind a launch.
    Query,
    /// Any other. It is written at once, and so is all that follows until the next launch. The lines
    /// before it are written when its call begins, since the call may crash.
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
    /// The launches since a time.
    count: (u32, i64),
    follows_launch: bool,
}

#[derive(PartialEq)]
enum Phase {
    Awaited,
    Lasting,
    Forbidden,
}

impl Default for Burst {
    fn default() -> Self {
        Self {
            phase: Phase::Awaited,
            count: (0, clock::now_ns()),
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
            self.count.0 = self.count.0.saturating_add(1);
            if self.phase == Phase::Awaited && self.count.0 == MANY_LAUNCHES {
                if !self.window_is_over() && start() {
                    self.phase = Phase::Lasting;
                }
                self.count = (0, clock::now_ns());
            }
        }
        self.follows_launch = line == Line::Launch || (line == Line::Query && self.follows_launch);
        self.follows_launch && self.phase == Phase::Lasting
    }

    fn window_is_over(&self) -> bool {
        clock::now_ns() - self.count.1 >= WINDOW.as_nanos() as i64
    }

    /// Ends a period, and says whether the burst lasts.
    pub fn goes_on(&mut self) -> bool {
        if self.phase == Phase::Lasting && self.window_is_over() {
            if self.count.0 < MANY_LAUNCHES {
                self.phase = Phase::Awaited;
            }
            self.count = (0, clock::now_ns());
        }
        self.phase == Phase::Lasting
    }

    /// Lets no further line wait.
    pub fn forbid(&mut self) {
        self.phase = Phase::Forbidden;
    }
}
