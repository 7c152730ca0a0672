//! One thing that went wrong, in words.

use super::next::Next;
use super::streams::Stalled;
use crate::core_fault::CoreFault;
use crate::ending::Ending;
use crate::notable::Notable;
use crate::summary::Summary;
use crate::suspects::Suspects;
use serde::Serialize;
use trace_format::read::Process;

/// What sort of answer a verdict is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Nothing went wrong.
    Ok,
    /// A call failed, and the program did not get over that.
    FailedCall,
    /// Code on the GPU faulted.
    GpuFault,
    /// A NaN was made, and spread. Only with `--checksums`.
    Nan,
    /// The program waits, and nothing moves.
    Hang,
    /// A signal ended a process.
    Signal,
    /// The program exited with a failing code, and the trace shows no cause.
    ExitCode,
    /// The trace shows nothing wrong, but lacks calls that might.
    Unknown,
}

/// How likely a trouble is to be the cause of the others, the likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    /// It stopped a process. Among these, the earliest comes first.
    Fatal,
    /// The program went on, without some of its work.
    Harmful,
    /// It is often harmless, but nothing else explains a bad end.
    Suggestive,
    /// Something outside stopped a process, or it left, before any other.
    Stopped,
    /// A process waits, perhaps for another.
    Stalled,
    /// A process ended badly after another had, or together with it.
    Followed,
    /// A call failed, but the process lived on until something else stopped or stalled it.
    Incidental,
}

/// One thing that went wrong. Its strings are not escaped, except for the call's lines.
#[derive(Debug)]
pub struct Trouble<'a> {
    /// Its sort.
    pub kind: Kind,
    /// The index of its process, unless it is of the program as a whole.
    pub process: Option<usize>,
    /// What happened, in a few words.
    pub title: String,
    /// Why, in a sentence or two.
    pub cause: String,
    /// The call that shows it.
    pub call: Option<&'a Notable>,
    /// The name of the error.
    pub status: Option<&'a str>,
    /// The number of the module that it is about.
    pub module: Option<u32>,
    /// Further facts, one a line. A line that starts with spaces belongs to the one before.
    pub evidence: Vec<String>,
    /// The kernels that may be to blame.
    pub suspects: Option<&'a Suspects>,
    /// What to try next.
    pub next: Option<Next>,
    /// For a hang, the streams with unfinished launches.
    pub(super) streams: Vec<Stalled>,
    /// The core dump that shows it.
    pub(super) core: Option<&'a CoreFault>,
    pub(super) weight: Weight,
    pub(super) at_ns: u64,
}

impl<'a> Trouble<'a> {
    pub(super) fn new(kind: Kind, weight: Weight, title: String, cause: String) -> Self {
        Self {
            kind,
            process: None,
            title,
            cause,
            call: None,
            status: None,
            module: None,
            evidence: Vec::new(),
            suspects: None,
            next: None,
            streams: Vec::new(),
            core: None,
            weight,
            at_ns: u64::MAX,
        }
    }

    pub(super) fn shown_by(self, call: &'a Notable) -> Self {
        Self {
            process: Some(call.key.0),
            call: Some(call),
            status: call.status_name.as_deref(),
            at_ns: call.wall_ns,
            ..self
        }
    }
}

/// One process, as a verdict sees it.
#[derive(Clone, Copy)]
pub(super) struct Witness<'a> {
    pub index: usize,
    pub process: &'a Process,
    pub summary: &'a Summary,
    /// Whether calls were lost by accident, so that the last one here may not be the last one made.
    pub is_torn: bool,
    /// Whether the trace has no other process.
    pub is_alone: bool,
    /// How the process itself ended, if that is known.
    pub own_ending: Option<Ending>,
}

impl Witness<'_> {
    /// How the process ended or, if that is unknown, the program that it was part of.
    pub fn ending(&self) -> Option<Ending> {
        let endings = self.summary.endings;
        endings
            .own
            .or(endings.program.filter(|_| !self.summary.running))
    }

    /// When it ended or, if that is unknown, its last call did.
    pub fn ended_ns(&self) -> u64 {
        (self.summary.endings.ended_ns).unwrap_or(self.last_call_ns())
    }

    /// Whether the driver stopped it for a core dump, which takes seconds and ends in an abort.
    pub fn is_dumped(&self) -> bool {
        (self.summary.core.as_ref()).is_some_and(CoreFault::shows_fault)
    }

    pub fn last_call_ns(&self) -> u64 {
        (self.process.header.start.wall_ns).saturating_add(self.summary.span_ns)
    }

    /// When it was last known to be there, if more than its calls tell that.
    pub fn until_ns(&self, now_ns: u64) -> Option<u64> {
        let sampled_ns = self.summary.in_flight.sampled_ns;
        (self.summary.running.then_some(now_ns))
            .or(self.summary.endings.ended_ns)
            .or(sampled_ns.map(|ns| ns.max(self.last_call_ns())))
    }

    /// When a call last got something done, or the GPU last passed a mark.
    pub fn moved_ns(&self) -> u64 {
        let marked_ns = self.summary.in_flight.moved_ns.unwrap_or(0);
        self.summary.course.moved_ns.max(marked_ns)
    }
}
