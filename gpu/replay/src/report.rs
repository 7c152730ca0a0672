//! What a replay found, and the words for it.

use crate::compare::Difference;
use crate::contents::describe_device;
use cuda_api::Status;
use std::fmt;
use std::time::Duration;
use trace_format::capsule::{Device, Ending as Recorded, Launch};
use trace_format::duration;

/// The result of a replay.
#[derive(Clone, Debug)]
pub struct Report {
    /// What it ran on.
    pub device: Device,
    /// How the recorded launch ended.
    pub recorded: Option<Recorded>,
    /// Whether other code ran, or the launch had another shape.
    pub altered: bool,
    /// How the last launch ended.
    pub ending: Ending,
    /// One for each buffer that was restored, if the launch completed. Those that the arguments name
    /// come first.
    pub buffers: Vec<BufferReport>,
    /// How many launches were compared.
    pub tries: u32,
    /// How many allocations do not lie at their recorded addresses.
    pub relocated: usize,
    /// The durations of the timed launches, shortest first.
    pub times: Vec<Duration>,
    /// Where the replay departs from the recording.
    pub remarks: Vec<String>,
}

/// How a replayed launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It ran to its end.
    Completed,
    /// The launch, or the wait for it, returned this `CUresult`.
    Failed(u32),
    /// It passed this time limit, and is still running: only the end of the process stops it.
    Hung(Duration),
}

/// What became of one buffer.
#[derive(Clone, Debug)]
pub struct BufferReport {
    /// Its index in the capsule.
    pub index: usize,
    /// Whether the first replay wrote to it.
    pub changed: bool,
    /// How the first replay differs from the recording.
    pub difference: Option<Difference>,
    /// Whether replays differ from one another.
    pub varies: bool,
    /// If they do, the first difference from the recording that this does not explain.
    pub steady_offset: Option<u64>,
    /// What to make of that.
    pub verdict: Verdict,
}

/// What to make of a buffer or of a whole replay. Later ones outweigh earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Bit for bit as recorded.
    Identical,
    /// Bytes differ, but every number is within the tolerance.
    WithinTolerance,
    /// It differs from the recording only as replays differ from one another.
    NonDeterministic,
    /// The capsule holds no results.
    NotCompared,
    /// A real difference.
    Differs,
    /// The launch failed.
    Failed,
    /// The launch did not end.
    Hung,
}

impl Verdict {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::WithinTolerance => "within-tolerance",
            Self::NonDeterministic => "non-deterministic",
            Self::NotCompared => "not-compared",
            Self::Differs => "differs",
            Self::Failed => "failed",
            Self::Hung => "hung",
        }
    }

    /// Whether something is wrong.
    pub fn is_finding(self) -> bool {
        self >= Self::Differs
    }
}

impl Report {
    /// The verdict on the whole.
    pub fn verdict(&self) -> Verdict {
        match (self.ending, self.recorded) {
            (Ending::Hung(_), _) => Verdict::Hung,
            (Ending::Failed(_), _) => Verdict::Failed,
            // With other code or another shape, the end of a fault is what the user hoped for.
            (_, Some(Recorded::Failed(_))) if !self.altered => Verdict::Differs,
            (_, Some(Recorded::Failed(_)) | None) => Verdict::NotCompared,
            (_, Some(Recorded::Completed)) => {
                let verdicts = self.buffers.iter().map(|buffer| buffer.verdict);
                verdicts.max().unwrap_or(Verdict::Identical)
            }
        }
    }

    /// The shortest, the median and the longest of the timed launches, in nanoseconds.
    pub fn spread(&self) -> Option<[u64; 3]> {
        let times = &self.times;
        Some(
            [times.first()?, &times[times.len() / 2], times.last()?]
                .map(|time| time.as_nanos() as u64),
        )
    }

    /// Its remarks, after those of the capture and one on a change of GPU.
    pub fn all_remarks(&self, launch: &Launch) -> Vec<String> {
        let captured = launch
            .remarks
            .iter()
            .map(|remark| format!("at capture: {remark}"));
        let elsewhere = (launch.device != self.device)
            .then(|| format!("it was recorded on {}", describe_device(&launch.device)));
        captured
            .chain(elsewhere)
            .chain(self.remarks.iter().cloned())
            .collect()
    }

    /// The verdict in a sentence. A recorded fault that does not recur is a difference.
    pub fn conclusion(&self) -> String {
        match (self.verdict(), self.recorded) {
            (Verdict::Differs, Some(Recorded::Failed(status))) => format!(
                "differs: it completed, but the recorded launch failed with {}",
                Status(status)
            ),
            _ => self.what_happened(),
        }
    }

    pub(crate) fn what_happened(&self) -> String {
        let then = match self.recorded {
            Some(Recorded::Completed) => "the recorded launch completed".into(),
            Some(Recorded::Failed(status)) => {
                format!("the recorded launch failed with {}", Status(status))
            }
            None => "the recorded launch was not seen to end".to_owned(),
        };
        let count = |verdict| self.buffers.iter().filter(|b| b.verdict == verdict).count();
        let (all, tries) = (self.buffers.len(), self.tries);
        match (self.ending, self.verdict()) {
            (Ending::Hung(limit), _) => {
                let limit = duration::format(limit.as_nanos() as u64);
                format!("hung: the kernel was still running after {limit}; {then}")
            }
            (Ending::Failed(status), _) if self.recorded == Some(Recorded::Failed(status)) => {
                format!("failed with {}, as the recorded launch did", Status(status))
            }
            (Ending::Failed(status), _) => format!("failed with {}; {then}", Status(status)),
            _ if self.recorded != Some(Recorded::Completed) => {
                format!("completed, with nothing to compare: {then}")
            }
            (_, Verdict::Identical) => "identical: every buffer is as recorded, bit for bit".into(),
            (_, Verdict::WithinTolerance) => {
                "within tolerance: bytes differ, but no number by too much".into()
            }
            (_, verdict @ Verdict::NonDeterministic) => format!(
                "non-deterministic: in {} of {all} buffers, replays also differ from one another",
                count(verdict)
            ),
            (_, verdict) if tries > 1 => {
                format!(
                    "differs in {} of {all} buffers, in each of {tries} replays",
                    count(verdict)
                )
            }
            (_, verdict) => format!("differs in {} of {all} buffers", count(verdict)),
        }
    }
}

impl fmt::Display for BufferReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(difference) = self.difference else {
            return f.write_str(&self.verdict.name().replace('-', " "));
        };
        let Difference {
            first_offset,
            bytes,
            errors,
        } = difference;
        let plural = if bytes == 1 { "" } else { "s" };
        write!(
            f,
            "differs in {bytes} byte{plural}, first at offset {first_offset}"
        )?;
        if let Some(errors) = errors {
            write!(
                f,
                "; largest error {:.3e} (relative {:.3e}), {} outside the tolerance",
                errors.absolute, errors.relative, errors.outside
            )?;
        }
        if self.varies {
            f.write_str("; varies between replays")?;
        }
        if let Some(offset) = self.steady_offset {
            write!(f, ", but not at offset {offset}")?;
        }
        Ok(())
    }
}
