//! Turns evidence into a verdict on each fence, with its reason.

use crate::evidence::{Doubt, Evidence, Seen, Witness, Word};
use crate::place::{Line, Place};
use crate::sites::{Access, Fence};
use crate::survey::Survey;

/// What to make of a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It orders accesses between blocks.
    Needed,
    /// Variant 1: blocks communicate around it only through volatile or atomic accesses.
    OnlyStrongAccesses,
    /// Variant 2: a barrier next to it does its work.
    Remove,
    /// Variant 3: block scope is enough.
    Narrow,
    /// It is at system scope, of which the GPU shows only a part.
    SystemScope,
    /// Something that it may order could not be tracked.
    Withheld,
    /// It never ran.
    NotExercised,
}

impl Verdict {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Needed => "needed",
            Self::OnlyStrongAccesses => "not-guaranteed",
            Self::Remove => "remove",
            Self::Narrow => "block-scope",
            Self::SystemScope => "system-scope",
            Self::Withheld => "withheld",
            Self::NotExercised => "not-exercised",
        }
    }

    /// Whether a fence with this verdict must not be changed as `advice` says.
    pub fn forbids(self, advice: Self) -> bool {
        match advice {
            Self::Remove => self != Self::Remove,
            Self::Narrow => !matches!(self, Self::Remove | Self::Narrow),
            Self::OnlyStrongAccesses => self.variant().is_none(),
            _ => false,
        }
    }

    /// The variant of over-synchronisation, if this is advice.
    pub fn variant(self) -> Option<u8> {
        match self {
            Self::OnlyStrongAccesses => Some(1),
            Self::Remove => Some(2),
            Self::Narrow => Some(3),
            _ => None,
        }
    }
}

/// An access that a verdict names.
#[derive(Clone, Debug)]
pub struct Named {
    /// Its instruction.
    pub access: Access,
    /// The buffer and the offset of the word, if they are known.
    pub word: Option<(String, u64)>,
}

/// The verdict on one fence.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What to make of it.
    pub verdict: Verdict,
    /// Why, in a sentence or two.
    pub reason: String,
    /// Counted for each thread, over all launches.
    pub executions: u64,
    /// The line to which the verdict applies. That is the fence's own, unless the advice holds
    /// only for one call of the function around it: then it is the line of that call.
    pub line: Option<Line>,
    /// The accesses that the reason names.
    pub accesses: Vec<Named>,
}

/// One finding for each fence of the survey.
pub fn judge(survey: &Survey, evidence: &Evidence) -> Vec<Finding> {
    let unseen = Seen::default();
    let each = survey.fences.iter().enumerate().map(|(index, fence)| {
        let seen = evidence.fences.get(index).unwrap_or(&unseen);
        let mut reasons = Reasons {
            survey,
            named: Vec::new(),
        };
        let (verdict, reason) = reasons.verdict(fence, seen, evidence.doubt.as_ref());
        Finding {
            verdict,
            reason,
            executions: seen.executions,
            line: fence.place.lines.first().cloned(),
            accesses: reasons.named,
        }
    });
    let mut findings: Vec<_> = each.collect();
    allow_for_missed_flags(survey, &mut findings);
    tell_copies_apart(survey, &mut findings);
    findings
}

/// A block that polls a flag without waiting may miss it in every replay. Then it never reads the
/// data, and the sender's fence looks needless. Which fence is the sender's cannot be told.
fn allow_for_missed_flags(survey: &Survey, findings: &mut [Finding]) {
    let is_idle = |fence: &usize| findings[*fence].executions == 0;
    let idle = (0..findings.len()).find(is_idle);
    let idle = idle.filter(|_| survey.uses.timing).map(|fence| {
        let place = &survey.fences[fence].place;
        format!("the fence at {place} never ran, perhaps because its thread missed a flag")
    });
    let mut polls = survey.uses.polls.iter();
    let poll = polls.find(|poll| poll.fences.iter().all(is_idle));
    let unseen = poll
        .and_then(|poll| survey.access(poll.access))
        .map(|access| {
            let (instruction, place) = (&access.instruction, &access.place);
            format!("{instruction} at {place} depends on a flag that every run may have missed")
        });
    for finding in findings {
        let sign = match finding.verdict {
            Verdict::Remove | Verdict::Narrow => idle.as_ref().or(unseen.as_ref()),
            Verdict::OnlyStrongAccesses => idle.as_ref(),
            _ => None,
        };
        if let Some(sign) = sign {
            finding.verdict = Verdict::Withheld;
            finding.reason = format!("{sign}, so this fence may pass data that no run read");
            finding.accesses.clear();
        }
    }
}

/// An edit to a line changes every copy that was inlined from it, so advice stays off a line that
/// another copy forbids.
fn tell_copies_apart(survey: &Survey, findings: &mut [Finding]) {
    let verdicts: Vec<_> = findings.iter().map(|finding| finding.verdict).collect();
    for (fence, finding) in survey.fences.iter().zip(findings) {
        let lines = &fence.place.lines;
        let common = |other: &Place| {
            lines
                .iter()
                .zip(&other.lines)
                .take_while(|(a, b)| a == b)
                .count()
        };
        let others = survey.fences.iter().zip(&verdicts);
        let shared = (others.filter(|(_, verdict)| verdict.forbids(finding.verdict)))
            .map(|(other, _)| common(&other.place))
            .max();
        let Some(shared @ 1..) = shared else { continue };
        if let Some(call) = lines.get(shared) {
            finding.line = Some(call.clone());
            finding.reason += &format!(
                ". This holds for the call on this line only: leave the fence at {} as it is for other calls",
                lines[0]
            );
        } else {
            finding.reason += &format!(
                ". This holds for the fence at PTX line {} only, and not for every fence of its source line",
                fence.place.ptx_line
            );
        }
    }
}

struct Reasons<'s> {
    survey: &'s Survey<'s>,
    named: Vec<Named>,
}

impl Reasons<'_> {
    fn verdict(&mut self, fence: &Fence, seen: &Seen, doubt: Option<&Doubt>) -> (Verdict, String) {
        // A plain access before the fence needs it once another access follows.
        let is_plain = |w: &&Witness| self.survey.access(w.access).is_some_and(|a| a.is_plain);
        let is_followed = seen.after.as_ref().is_some_and(Witness::is_certain);
        let demands = [
            (seen.store_before.as_ref(), "follows"),
            (seen.plain_after.as_ref(), "precedes"),
            (seen.load_before.as_ref().filter(|_| is_followed), "follows"),
            (
                seen.before.as_ref().filter(|w| is_followed && is_plain(w)),
                "follows",
            ),
        ];
        let mut demands = demands
            .into_iter()
            .filter_map(|(found, side)| Some((found?, side)));
        if seen.executions == 0 {
            return (Verdict::NotExercised, "no thread executed it".into());
        }
        if let Some((witness, side)) = demands.clone().find(|(witness, _)| witness.is_certain()) {
            return (
                Verdict::Needed,
                format!("it {side} {}", self.conflict(witness)),
            );
        }
        if fence.is_system {
            let reason = "the host or another GPU may rely on it, which a replay cannot show";
            return (Verdict::SystemScope, reason.into());
        }
        if let Some(doubt) = doubt {
            return (Verdict::Withheld, self.doubt(doubt));
        }
        if let Some((witness, side)) = demands.next() {
            return (
                Verdict::Withheld,
                format!("it {side} {}", self.unknown(witness)),
            );
        }
        match (&seen.before, &seen.after) {
            (Some(one), _) | (_, Some(one)) if self.survey.uses.system_scope => {
                let reason = format!(
                    "the kernel synchronises at system scope, and with {} this fence may pass data \
                     to or from the host",
                    self.name(one.access, None)
                );
                (Verdict::Withheld, reason)
            }
            (Some(before), Some(_)) if !before.is_certain() => (
                Verdict::Withheld,
                format!("it follows {}", self.unknown(before)),
            ),
            (_, Some(after)) if !after.is_certain() => (
                Verdict::Withheld,
                format!("it precedes {}", self.unknown(after)),
            ),
            (before, Some(after)) => (
                Verdict::OnlyStrongAccesses,
                self.strong(before.as_ref(), after),
            ),
            _ if fence.is_beside_barrier => {
                let reason = "it orders nothing between blocks, and the barrier next to it does its \
                              work within the block";
                (Verdict::Remove, reason.into())
            }
            _ => {
                let reason = "it orders nothing between blocks, so block scope is enough";
                (Verdict::Narrow, reason.into())
            }
        }
    }

    fn name(&mut self, number: u32, word: Option<&Word>) -> String {
        let Some(access) = self.survey.access(number) else {
            return "an access".into();
        };
        let word = word.and_then(|word| match word {
            Word::Contested { buffer, offset, .. } => Some((buffer.clone(), *offset)),
            _ => None,
        });
        self.named.push(Named {
            access: access.clone(),
            word,
        });
        format!("{} at {}", access.instruction, access.place)
    }

    /// The access, and one that conflicts with it.
    fn conflict(&mut self, witness: &Witness) -> String {
        let word = Some(&witness.word);
        let own = self.name(witness.access, word);
        let Word::Contested {
            buffer,
            offset,
            between,
        } = &witness.word
        else {
            return own;
        };
        let writes = |number| {
            self.survey
                .access(number)
                .is_some_and(|access| access.writes)
        };
        let is_writer = writes(witness.access);
        let fitness = |&number: &u32| {
            (
                number != 0,
                is_writer || writes(number),
                number != witness.access,
                writes(number) != is_writer,
            )
        };
        let other = between.iter().copied().max_by_key(fitness).unwrap_or(0);
        let other = self.name(other, word);
        format!("{own}, whose word ({buffer} + {offset}) another block shares through {other}")
    }

    fn strong(&mut self, before: Option<&Witness>, after: &Witness) -> String {
        let first = before.map_or("an access".into(), |w| self.name(w.access, Some(&w.word)));
        let is_reduction = self
            .named
            .last()
            .is_some_and(|named| named.access.may_be_reduction);
        let second = self.name(after.access, Some(&after.word));
        let reduction = "; the first has an unused result and may run as `red`, for which the paper \
                         keeps the fence too";
        format!(
            "blocks communicate around it only through volatile or atomic accesses, such as {first} \
             and {second}. The ScopeAdvice paper narrows such a fence to block scope, but the PTX \
             memory model does not guarantee that this is safe{}",
            if is_reduction { reduction } else { "" }
        )
    }

    fn unknown(&mut self, witness: &Witness) -> String {
        let name = self.name(witness.access, None);
        match &witness.word {
            Word::Varying(buffer) => {
                format!("{name}, and which words of {buffer} blocks share changes from run to run")
            }
            _ => format!("{name}, whose memory cannot be tracked"),
        }
    }

    fn doubt(&mut self, doubt: &Doubt) -> String {
        match *doubt {
            Doubt::UnknownTarget(number) => {
                format!(
                    "{} cannot be tracked, and may touch any word",
                    self.name(number, None)
                )
            }
            Doubt::ClusterMemory(number) => format!(
                "{} may reach other blocks' shared memory, which cannot be tracked",
                self.name(number, None)
            ),
            Doubt::OtherResults => {
                "the instrumented kernel gave other results than the original".into()
            }
        }
    }
}
