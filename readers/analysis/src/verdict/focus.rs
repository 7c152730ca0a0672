//! Foresees the verdict's call while calls are read, for a reader that keeps the calls around it.

use crate::summary::failure::Purpose;
use cuda_types::CUresult;
use trace_model::Event;

#[derive(Default)]
pub(crate) struct FocusSoFar {
    rank: u8,
}

const UNFINISHED: u8 = 1;
const DIFFERS: u8 = 2;
const FAILED: u8 = 3;
const FAULT: u8 = 4;

impl FocusSoFar {
    /// Whether this call is likely to be the focus if the trace ends with it.
    #[inline]
    pub fn moves_to(&mut self, event: &Event) -> bool {
        let purpose = || event.function.map(Purpose::of);
        let is_not_found = event
            .status
            .is_some_and(|status| status.is(CUresult::CUDA_ERROR_NOT_FOUND));
        let rank = match () {
            _ if event.shows_fault() || event.pinned_error().is_some() => FAULT,
            _ if event.failed_really() || (is_not_found && purpose() == Some(Purpose::Find)) => {
                FAILED
            }
            _ if event.differs_side_by_side() => DIFFERS,
            _ if event.is_unfinished() => UNFINISHED,
            _ => {
                // The program went on, so any later trouble matters more.
                if self.rank == FAILED && event.concerns.launches {
                    self.rank = 0;
                }
                return false;
            }
        };
        let moves = rank > self.rank || self.rank == UNFINISHED;
        self.rank = self.rank.max(rank);
        moves
    }
}
