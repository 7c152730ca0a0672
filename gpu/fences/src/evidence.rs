//! What instrumented runs found, in a form that passes between processes and adds up over capsules.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One access that bears on a fence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    /// The number of its instruction: see [`Survey::access`](crate::Survey::access).
    pub access: u32,
    /// What is known of the word that it touched.
    pub word: Word,
}

/// A word of memory, as far as it is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Word {
    /// It is written, and touched by more than one block.
    Contested {
        /// The buffer, such as `allocation 3`.
        buffer: String,
        /// In bytes.
        offset: u64,
        /// The instructions by which two blocks met there. 0 is one that is not known.
        between: [u32; 2],
    },
    /// It lies in this buffer, in which each run found other words contested.
    Varying(String),
    /// It has no shadow.
    Untracked,
}

impl Witness {
    pub(crate) fn is_certain(&self) -> bool {
        matches!(self.word, Word::Contested { .. })
    }
}

/// What was seen around one fence. "Before" and "after" include what barriers order with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// Counted for each thread.
    pub executions: u64,
    /// A store whose next fence this is.
    pub store_before: Option<Witness>,
    /// A plain load whose previous fence this is, or a plain store after `before`.
    pub plain_after: Option<Witness>,
    /// A plain load whose next fence this is.
    pub load_before: Option<Witness>,
    /// Any access whose next fence this is.
    pub before: Option<Witness>,
    /// Any access that followed the fence when `before` preceded it.
    pub after: Option<Witness>,
}

/// Why no advice can be given for any fence of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Doubt {
    /// The instruction with this number ran, and may have touched any word.
    UnknownTarget(u32),
    /// The instruction with this number reaches the shared memory of other blocks.
    ClusterMemory(u32),
    /// The instrumented kernel gave other results, and timing cannot explain that.
    OtherResults,
}

/// All that was seen of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// One for each fence of the survey.
    pub fences: Vec<Seen>,
    /// What withholds all advice.
    pub doubt: Option<Doubt>,
}

impl Evidence {
    /// Adds what another launch of the same kernel showed.
    pub fn add(&mut self, other: &Self) {
        self.doubt = self.doubt.take().or_else(|| other.doubt.clone());
        self.fences
            .resize(self.fences.len().max(other.fences.len()), Seen::default());
        for (mine, theirs) in self.fences.iter_mut().zip(&other.fences) {
            mine.executions = mine.executions.saturating_add(theirs.executions);
            for (mine, theirs) in [
                (&mut mine.store_before, &theirs.store_before),
                (&mut mine.plain_after, &theirs.plain_after),
                (&mut mine.load_before, &theirs.load_before),
                (&mut mine.before, &theirs.before),
                (&mut mine.after, &theirs.after),
            ] {
                let weight = |found: &Option<Witness>| found.as_ref().map(Witness::is_certain);
                if weight(theirs) > weight(mine) {
                    mine.clone_from(theirs);
                }
            }
        }
    }
}

/// How the results of a changed kernel compare with those of the original.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outputs {
    /// Bit for bit the same, in every run.
    Identical,
    /// These buffers differ only as runs of the original do. The others are the same.
    Vary(Vec<String>),
    /// These buffers differ where every run of the original agrees.
    Differ(Vec<String>),
}

/// The result of instrumenting one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    /// What was seen.
    pub evidence: Evidence,
    /// The GPU's name.
    pub device: String,
    /// Of the instrumented kernel.
    pub outputs: Outputs,
    /// The shortest of a few runs of the recorded code.
    pub original_time: Duration,
    /// Of each instrumented run.
    pub instrumented_times: Vec<Duration>,
    /// The size of the memory whose accesses are followed.
    pub tracked_bytes: u64,
    /// The size of its shadow.
    pub shadow_bytes: u64,
    /// The size of the results and of the blocks' boards.
    pub bookkeeping_bytes: u64,
}

impl Observation {
    /// All instrumented runs together, against one of the original.
    pub fn slowdown(&self) -> Option<f64> {
        ratio(self.instrumented_times.iter().sum(), self.original_time)
    }
}

pub fn ratio(time: Duration, base: Duration) -> Option<f64> {
    Some(time.div_duration_f64(base)).filter(|ratio| ratio.is_finite())
}
