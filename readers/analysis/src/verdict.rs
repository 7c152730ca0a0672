//! Decides what went wrong in a run. `run`'s closing lines, `summary`, `report` and `bundle` only word it.

use crate::ending::Ending;
use crate::fault::Fault;
use crate::notable::Notable;
use crate::summary::{SideBySide, Summary};
use std::cmp::Reverse;
use trace_model::Event;

/// What went wrong in some processes.
#[derive(Debug)]
pub struct Verdict<'a> {
    /// The likeliest cause first. Empty if nothing went wrong.
    pub troubles: Vec<Trouble<'a>>,
    /// Whether calls are missing or still to come, so that more may have gone wrong.
    pub is_partial: bool,
}

/// One thing that went wrong.
#[derive(Debug)]
pub struct Trouble<'a> {
    /// What it is.
    pub kind: Kind<'a>,
    /// The call that shows it, if the trace has one, with the index of its summary.
    pub call: Option<(usize, &'a Notable)>,
}

/// The kinds of trouble, in their order in a verdict.
#[derive(Debug)]
pub enum Kind<'a> {
    /// The first call that failed.
    FailedCall(Blame),
    /// The first GPU fault, or the first that `--sync` pinned on a launch.
    Fault(&'a Fault),
    /// Launches gave other results on a second driver. The counts are of all processes.
    OtherResults(SideBySide),
    /// A call had not returned. The latest comes first, since a thread that has been waiting all
    /// along is the least likely cause of the end.
    Unfinished(Fate),
    /// The program ended by a signal, or with a failing exit code.
    BadEnding(Ending),
}

/// How far the first failed call is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// No GPU fault came before it.
    Cause,
    /// It reports a GPU fault whose launch is not known, or comes after one.
    ReportsFault,
    /// It comes after the launch that is known to have faulted. Innocent calls then fail.
    Innocent,
    /// Working programs get its error too, but it is the only failure of a program that ended badly.
    Routine,
}

/// What became of the process of an unfinished call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is still running.
    Running,
    /// It is of another host, and left no word of its end.
    Unknown,
    /// It crashed, was killed or exited.
    Ended,
}

impl<'a> Verdict<'a> {
    /// The verdict on a whole run, or on one process of it.
    pub fn of(summaries: &'a [Summary]) -> Self {
        let each = || summaries.iter().enumerate();
        let mut troubles = Vec::new();
        let mut add = |kind, call| troubles.push(Trouble { kind, call });
        let ending = summaries
            .iter()
            .filter_map(|one| one.ending)
            .find(Ending::is_failure);

        let faults = each().filter_map(|(process, one)| Some((process, one.fault.as_ref()?)));
        let fault = faults.min_by_key(|(_, fault)| (!fault.pinned, fault.call.wall_ns));
        let failures =
            each().filter_map(|(process, one)| Some((process, one.first_failure.as_ref()?)));
        if let Some((process, call)) = failures.min_by_key(|(_, call)| (call.routine, call.wall_ns))
            && let Some(blame) = blame(call, fault.map(|(_, fault)| fault), ending.is_some())
        {
            add(Kind::FailedCall(blame), Some((process, call)));
        }
        if let Some((process, fault)) = fault {
            add(Kind::Fault(fault), Some((process, &fault.call)));
        }

        let compared =
            || each().filter_map(|(process, one)| Some((process, one.side_by_side.as_ref()?)));
        let total = SideBySide {
            compared: compared().map(|(_, one)| one.compared).sum(),
            differed: compared().map(|(_, one)| one.differed).sum(),
            first: None,
        };
        if total.differed > 0 {
            let firsts =
                compared().filter_map(|(process, one)| Some((process, one.first.as_ref()?)));
            add(
                Kind::OtherResults(total),
                firsts.min_by_key(|(_, call)| call.wall_ns),
            );
        }

        let mut unfinished: Vec<_> = each()
            .flat_map(|(process, one)| one.unfinished.iter().map(move |call| (process, call)))
            .collect();
        unfinished.sort_by_key(|(_, call)| Reverse(call.wall_ns));
        for (process, call) in unfinished {
            let fate = match &summaries[process] {
                one if one.running => Fate::Running,
                one if one.end_unknown => Fate::Unknown,
                _ => Fate::Ended,
            };
            add(Kind::Unfinished(fate), Some((process, call)));
        }
        if let Some(ending) = ending {
            add(Kind::BadEnding(ending), None);
        }
        let is_partial = summaries.iter().any(|one| one.lacks_calls() || one.running);
        Self {
            troubles,
            is_partial,
        }
    }

    /// The call to look at first.
    pub fn focus(&self) -> Option<&'a Notable> {
        let mut causes = self
            .troubles
            .iter()
            .filter(|trouble| trouble.may_be_cause());
        causes.find_map(|trouble| Some(trouble.call?.1))
    }
}

impl Trouble<'_> {
    /// False for a failed call that is routine, or that another trouble explains.
    pub fn may_be_cause(&self) -> bool {
        !matches!(self.kind, Kind::FailedCall(blame) if blame != Blame::Cause)
    }
}

/// Gives nothing if the call is not worth mentioning.
fn blame(call: &Notable, fault: Option<&Fault>, ended_badly: bool) -> Option<Blame> {
    let is_pinned = fault.is_some_and(|fault| fault.pinned);
    match fault.filter(|fault| fault.call.wall_ns <= call.wall_ns) {
        _ if call.routine => (ended_badly && !is_pinned).then_some(Blame::Routine),
        Some(_) if is_pinned => Some(Blame::Innocent),
        Some(_) => Some(Blame::ReportsFault),
        None => Some(Blame::Cause),
    }
}

/// Foresees [`Verdict::focus`] while calls are read, for a reader that keeps the calls around it.
#[derive(Default)]
pub(crate) struct FocusSoFar {
    rank: u8,
}

impl FocusSoFar {
    /// Whether this call would be the focus if the trace ended with it.
    #[inline]
    pub fn moves_to(&mut self, event: &Event) -> bool {
        let rank = match () {
            _ if event.failed_really() || event.pinned_error().is_some() => 3,
            _ if event.differs_side_by_side() => 2,
            _ if event.is_unfinished() => 1,
            _ => return false,
        };
        let moves = rank > self.rank || self.rank == 1;
        self.rank = self.rank.max(rank);
        moves
    }
}
