//! Counts what differs, keeps the first few of each kind, and sets aside what a gap could explain.

use crate::diff::comparison::{Ambiguity, Kind};
use crate::diff::limits::{CHANGED_CALLS, DESCRIBED};
use crate::diff::pairing::Mismatch;
use crate::diff::step::{KERNEL, MODULE, Position, Site, Step};
use foldhash::HashSet;
use std::collections::BTreeMap;

/// Whether each run's trace lacks calls that the other's may hold.
pub type Gaps = [bool; 2];

/// A difference that has not been put into words yet.
#[derive(Debug)]
pub struct Finding {
    pub kind: Kind,
    pub position: Position,
    /// Remarks are ordered by it, and only then by position.
    pub reason: Option<Ambiguity>,
    /// Tells the function and kernel.
    topic: u64,
    pub sites: [Option<Site>; 2],
    pub mismatches: Vec<Mismatch>,
}

#[derive(Default)]
pub struct Findings {
    /// How many there are of each kind, and the first few.
    pub by_kind: BTreeMap<Kind, (u64, Vec<Finding>)>,
    /// The first run's calls that have a counterpart and differ from it, by thread and number.
    pub changed: HashSet<(u32, u64)>,
    /// Steps that the other run made elsewhere.
    pub moved: u64,
    /// Queries beyond the limit.
    pub uncompared: u64,
    /// Remarks that could also be differences.
    pub ambiguous: u64,
    /// Differences that a gap could explain.
    pub unjudged: u64,
    gaps: Gaps,
    /// Where a gap first showed. From there on, the steps that are set side by side may not belong together.
    first_gap: Option<Position>,
}

fn kind<'a>(steps: [Option<&'a Step>; 2], mismatches: &[Mismatch]) -> Option<(Kind, &'a Step)> {
    let counting = || mismatches.iter().filter(|mismatch| mismatch.counts());
    let is_in = |group| counting().any(|mismatch| mismatch.group == group);
    Some(match steps {
        [None, None] => return None,
        [Some(a), None] => (Kind::OnlyInA, a),
        [None, Some(b)] => (Kind::OnlyInB, b),
        [Some(a), Some(b)] if !a.returned_as(b) => (Kind::Status, a),
        _ if mismatches.is_empty() => return None,
        [Some(a), _] if counting().next().is_none() => (Kind::Remark, a),
        [Some(a), _] if a.asks_device => (Kind::DeviceAttribute, a),
        [Some(a), _] if is_in(MODULE) => (Kind::Module, a),
        [Some(a), _] if is_in(KERNEL) => (Kind::Kernel, a),
        [Some(a), _] => (Kind::Argument, a),
    })
}

impl Findings {
    pub fn new(gaps: Gaps) -> Self {
        Self {
            gaps,
            ..Self::default()
        }
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps != [false; 2]
    }

    /// Whether a trace with a gap lacks this call, its return or its kernel.
    fn is_missing(&self, steps: [Option<&Step>; 2]) -> bool {
        let lacks = |side: usize| match (steps[side], steps[1 - side]) {
            (Some(own), _) if own.lacks_kernel => true,
            (Some(own), Some(other)) => own.status.is_none() && other.status.is_some(),
            (own, _) => own.is_none(),
        };
        (0..2).any(|side| self.gaps[side] && lacks(side))
    }

    /// Looks at steps that are about to be added, in any order.
    pub fn notice_gap(&mut self, steps: [Option<&Step>; 2]) {
        if self.is_missing(steps) {
            let positions = steps.into_iter().flatten().map(|step| step.position);
            self.first_gap = positions.chain(self.first_gap).min();
        }
    }

    fn may_come_from_gap(&self, steps: [Option<&Step>; 2], first: &Step) -> bool {
        // Where calls were dropped, only their numbers show that two are the same call.
        let may_be_shifted = match steps {
            [Some(a), Some(b)] => {
                (a.is_past_gap || b.is_past_gap) && a.site.number != b.site.number
            }
            _ => first.is_past_gap,
        };
        may_be_shifted
            || self.is_missing(steps)
            || self.first_gap.is_some_and(|gap| first.position >= gap)
    }

    pub fn add(&mut self, steps: [Option<&Step>; 2], mut mismatches: Vec<Mismatch>) {
        let Some((kind, first)) = kind(steps, &mismatches) else {
            return;
        };
        if kind != Kind::DeviceAttribute && self.may_come_from_gap(steps, first) {
            self.unjudged += u64::from(kind != Kind::Remark);
            return;
        }
        if let [Some(a), Some(_)] = steps
            && kind != Kind::Remark
            && self.changed.len() < CHANGED_CALLS
        {
            self.changed.insert((a.site.thread, a.site.number));
        }
        let (count, kept) = self.by_kind.entry(kind).or_default();
        *count += 1;
        mismatches.retain(|mismatch| mismatch.counts() || kind == Kind::Remark);
        mismatches.sort_by_key(Mismatch::reason);
        let reason = mismatches.first().and_then(Mismatch::reason);
        self.ambiguous += u64::from(reason.is_some_and(|reason| reason != Ambiguity::Volatile));
        let (topic, position) = (first.keys.coarse, first.position);
        let place =
            kept.partition_point(|other| (other.reason, other.position) <= (reason, position));
        let repeats =
            || kind == Kind::Remark && kept[..place].iter().any(|other| other.topic == topic);
        if place < DESCRIBED && !repeats() {
            let finding = Finding {
                kind,
                position,
                reason,
                topic,
                sites: steps.map(|step| step.map(|step| step.site)),
                mismatches,
            };
            kept.insert(place, finding);
            kept.truncate(DESCRIBED);
        }
    }
}
