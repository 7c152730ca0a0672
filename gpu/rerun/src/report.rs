//! What a replay of a run found.

use crate::CallId;
use cuda_api::text::{counted, escape};
use cuda_api::{FUNCTIONS, Status};
use replay::Verdict;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_format::replayable::Digest;
use trace_model::{Event, PythonStack};

/// The most differences that are kept.
const DIFFERENCES: usize = 10_000;

/// A result up to this size takes few values, so replays that vary can agree on it by chance.
const FEW_BYTES: u64 = 64;

/// A call of the trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Its id.
    pub call: CallId,
    function: u16,
    python: StackId,
}

impl Place {
    pub(crate) fn of(event: &Event) -> Self {
        Self {
            call: CallId::of(event),
            function: event.function.map_or(0, |function| function.id),
            python: event.raw.python,
        }
    }

    /// Its function's name.
    pub fn function(&self) -> &'static str {
        FUNCTIONS
            .get(usize::from(self.function))
            .map_or("", |function| function.name)
    }

    /// Its id, as `show --json` gives it.
    pub fn id(&self, process: &Process) -> String {
        format!("{}.{}.{}", process.name, self.call.thread, self.call.number)
    }

    /// Where in a Python program it was made.
    pub fn python(&self, process: &Process) -> Option<PythonStack> {
        PythonStack::of(process, self.python)
    }

    /// Such as `cuMemcpyDtoH_v2 (train.py:40 in step, call python3.1.88)`.
    pub fn describe(&self, process: &Process) -> String {
        let stack = self.python(process);
        let line = stack
            .as_ref()
            .and_then(PythonStack::leading)
            .map(|frame| format!("{frame}, "));
        let text = format!(
            "{} ({}call {})",
            self.function(),
            line.unwrap_or_default(),
            self.id(process)
        );
        escape(&text).into_owned()
    }
}

/// How a call differs from its recording.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// It returned something else.
    Status {
        /// What the trace has.
        recorded: u32,
        /// What it returned now.
        found: u32,
    },
    /// It left other bytes in the host's memory.
    Data {
        /// Counts all comparisons from 1.
        comparison: u64,
        /// How many bytes were compared.
        bytes: u64,
        /// Of what it left now.
        digest: Digest,
    },
    /// It never returned in the recording, and now all work ends.
    NoHang,
}

/// A call that differs from its recording.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// The call.
    pub place: Place,
    /// How.
    pub kind: Kind,
    /// Whether replays differ from one another here.
    pub varies: bool,
}

/// The calls of one function that could not be made, or that the driver refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unsupported {
    /// How many.
    pub count: u64,
    /// The cause, for the first.
    pub why: String,
}

/// How a replay ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// All calls were made.
    #[default]
    Completed,
    /// A call's status differed, and the calls after it were not made.
    Stopped,
    /// A call reported a fault of the GPU.
    Fault {
        /// That call.
        place: Place,
        /// What it returned.
        status: u32,
        /// Whether the recording has the same one.
        recurs: bool,
    },
    /// A call passed the time limit. Only the end of the process stops its kernel.
    Hung {
        /// That call.
        place: Place,
        /// The limit.
        limit: Duration,
        /// Whether the recording ends in a wait too.
        recurs: bool,
    },
}

/// The result of a replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The name of the first GPU.
    pub device: String,
    /// The calls that were made.
    pub calls: u64,
    /// Those that ran a kernel.
    pub launches: u64,
    /// Those that ran a graph.
    pub graph_launches: u64,
    /// The results in host memory that were compared.
    pub copies_compared: u64,
    /// Those that differ.
    pub copies_differing: u64,
    /// The first differences, in order.
    pub differences: Vec<Difference>,
    /// By function.
    pub unsupported: BTreeMap<String, Unsupported>,
    /// How it ended.
    pub ending: Ending,
    /// How many device allocations did not lie at their recorded addresses.
    pub relocated: u64,
    /// From the first launch to the end.
    pub duration: Duration,
    /// Whether the program ran host functions, which a replay cannot.
    pub skips_host_functions: bool,
    /// Whether any result differs between replays.
    pub varies: bool,
    /// How many replays were compared.
    pub tries: u32,
    /// Where the replay departs from the recording.
    pub remarks: Vec<String>,
}

impl Report {
    pub(crate) fn differ(&mut self, place: Place, kind: Kind) {
        if self.differences.len() < DIFFERENCES {
            let varies = false;
            self.differences.push(Difference {
                place,
                kind,
                varies,
            });
        }
    }

    pub(crate) fn pass_over(&mut self, function: &str, why: impl ToString) {
        let (count, why) = (0, why.to_string());
        self.unsupported
            .entry(function.to_owned())
            .or_insert(Unsupported { count, why })
            .count += 1;
    }

    pub(crate) fn remark(&mut self, text: &str) {
        if !self.remarks.iter().any(|known| known == text) {
            self.remarks.push(text.to_owned());
        }
    }

    /// Whether a difference is no more than what replays show among themselves.
    fn explains(&self, one: &Difference) -> bool {
        one.varies
            || (self.varies
                && matches!(
                    one.kind,
                    Kind::Data {
                        bytes: ..=FEW_BYTES,
                        ..
                    }
                ))
    }

    /// Whether another try could explain some difference.
    pub fn has_steady_data(&self) -> bool {
        let is_data = |one: &&Difference| matches!(one.kind, Kind::Data { .. });
        self.differences
            .iter()
            .filter(is_data)
            .any(|one| !self.explains(one))
    }

    /// Takes in another try, and so learns which results vary.
    pub fn add_try(&mut self, other: &Self) {
        let digests = other.differences.iter().filter_map(|one| match one.kind {
            Kind::Data {
                comparison, digest, ..
            } => Some((comparison, digest)),
            _ => None,
        });
        let digests: BTreeMap<_, _> = digests.collect();
        let reached = match other.differences.len() {
            DIFFERENCES => digests.keys().last().copied().unwrap_or(0),
            _ => other.copies_compared,
        };
        for one in &mut self.differences {
            if let Kind::Data {
                comparison, digest, ..
            } = one.kind
            {
                one.varies |= comparison <= reached && digests.get(&comparison) != Some(&digest);
            }
        }
        self.varies |= self.differences.iter().any(|one| one.varies)
            || other.copies_differing > self.copies_differing;
        self.tries += 1;
    }

    /// The first difference that no variation explains, or else the first.
    pub fn first_difference(&self) -> Option<&Difference> {
        (self.differences.iter().find(|one| !self.explains(one))).or(self.differences.first())
    }

    /// What to make of it.
    pub fn verdict(&self) -> Verdict {
        match (self.ending, self.first_difference()) {
            (Ending::Hung { .. }, _) => Verdict::Hung,
            (Ending::Fault { .. }, _) => Verdict::Failed,
            (_, Some(first)) if !self.explains(first) => Verdict::Differs,
            _ if !self.unsupported.is_empty() => Verdict::Differs,
            (_, Some(_)) => Verdict::NonDeterministic,
            _ if self.copies_compared == 0 => Verdict::NotCompared,
            _ => Verdict::Identical,
        }
    }

    /// Whether it went as the recording did, be that well or badly.
    pub fn is_faithful(&self) -> bool {
        let is_explained =
            self.unsupported.is_empty() && self.differences.iter().all(|one| self.explains(one));
        is_explained
            && match self.ending {
                Ending::Fault { recurs, .. } | Ending::Hung { recurs, .. } => recurs,
                ending => ending == Ending::Completed,
            }
    }

    /// Whether it ends as another replay does, wherever that is noticed.
    pub fn ends_as(&self, other: &Self) -> bool {
        match (self.ending, other.ending) {
            (Ending::Fault { status, .. }, Ending::Fault { status: other, .. }) => status == other,
            (own, other) => std::mem::discriminant(&own) == std::mem::discriminant(&other),
        }
    }

    /// Whether it departs from the recording only as a replay of more of the same calls does.
    pub fn has_results_of(&self, whole: &Self) -> bool {
        let is_same = |own: &Difference, other: &Difference| match (own.kind, other.kind) {
            (Kind::Data { digest, .. }, Kind::Data { digest: theirs, .. }) => {
                digest == theirs || whole.explains(other)
            }
            (own, other) => own == other,
        };
        let is_known = |own: &Difference| {
            whole
                .differences
                .iter()
                .any(|other| own.place == other.place && is_same(own, other))
        };
        self.differences.iter().all(is_known)
    }

    /// One sentence on the verdict.
    pub fn conclusion(&self, process: &Process) -> String {
        let as_recorded = |recurs| {
            if recurs {
                "as in the recording"
            } else {
                "unlike the recording"
            }
        };
        let copies = counted(self.copies_compared, "result");
        match (self.ending, self.first_difference()) {
            (
                Ending::Hung {
                    place,
                    limit,
                    recurs,
                },
                _,
            ) => format!(
                "hung, {}: {} had not returned after {}",
                as_recorded(recurs),
                place.describe(process),
                trace_format::duration::format(limit.as_nanos() as u64)
            ),
            (
                Ending::Fault {
                    place,
                    status,
                    recurs,
                },
                _,
            ) => format!(
                "failed, {}: a kernel faulted with {}, which {} reported",
                as_recorded(recurs),
                Status(status),
                place.describe(process)
            ),
            (_, Some(first)) if !self.explains(first) => {
                format!("differs: {}", first.describe(process, self.tries))
            }
            _ if !self.unsupported.is_empty() => "differs: some calls were not made".to_owned(),
            (_, Some(_)) => format!(
                "non-deterministic: {} of {copies} differ from the recording, and replays differ from one another too",
                self.copies_differing
            ),
            _ if self.copies_compared == 0 => {
                "not compared: every status is as recorded, but no result came back to the host"
                    .to_owned()
            }
            _ => format!("identical: every status and {copies} in host memory are as recorded"),
        }
    }
}

impl Difference {
    /// The call, and how it differs.
    pub fn describe(&self, process: &Process, tries: u32) -> String {
        let how = match self.kind {
            Kind::Status { recorded, found } => format!(
                "returned {}, and {} in the recording",
                Status(found),
                Status(recorded)
            ),
            Kind::NoHang => "returned, and never did in the recording".to_owned(),
            Kind::Data { bytes, .. } => {
                let others = match (self.varies, tries) {
                    (true, _) => ", and others again in another replay".to_owned(),
                    (false, ..=1) => "; whether replays vary was not tried".to_owned(),
                    (false, _) => format!(", the same in {tries} replays"),
                };
                format!(
                    "left other data in {} of host memory{others}",
                    trace_format::size::format(bytes)
                )
            }
        };
        format!("{} {how}", self.place.describe(process))
    }
}
