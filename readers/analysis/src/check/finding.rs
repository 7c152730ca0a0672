//! Findings, and their collection with repeats counted once.

use crate::limits::FINDINGS;
use foldhash::HashMap;
use serde::{Serialize, Serializer};
use std::collections::hash_map::Entry;
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{Allocation, Block, Cause, Model, PythonStack, Site};

/// A kind of misuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A copy or a kernel is given memory that was freed.
    UseAfterFree,
    /// Memory is freed again.
    DoubleFree,
    /// A copy or a memset runs past the end of its allocation or block.
    OutOfBounds,
    /// A pointer lies in no allocation.
    InvalidPointer,
    /// A handle is used after its end.
    StaleHandle,
    /// Memory that nothing can have written is copied to the host.
    UninitializedRead,
    /// Memory was never freed.
    Leak,
}

impl Kind {
    pub(super) const ALL: [Self; 7] = [
        Self::UseAfterFree,
        Self::DoubleFree,
        Self::OutOfBounds,
        Self::InvalidPointer,
        Self::StaleHandle,
        Self::UninitializedRead,
        Self::Leak,
    ];

    /// Its name in text and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::UseAfterFree => "use-after-free",
            Self::DoubleFree => "double-free",
            Self::OutOfBounds => "out-of-bounds",
            Self::InvalidPointer => "invalid-pointer",
            Self::StaleHandle => "stale-handle",
            Self::UninitializedRead => "uninitialized-read",
            Self::Leak => "leak",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One misuse. This is a line of `check --json`.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// Its kind.
    pub kind: Kind,
    /// The function that was misused. For a leak, the one that allocated.
    pub function: &'static str,
    /// What is wrong. Not escaped.
    pub message: String,
    /// The name of the process's folder.
    pub process: String,
    /// The process's rank in a job.
    pub rank: Option<u32>,
    /// The call's id, as `show --json` gives it. A leak has none.
    pub id: Option<String>,
    /// The call's thread.
    pub tid: u32,
    /// When it began, since the start of recording.
    pub start_ns: u64,
    /// How many calls made the same mistake. This is the first.
    pub count: u64,
    /// The allocation in question.
    pub allocation: Option<AllocationRow>,
    /// The allocator's block in question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<BlockRow>,
    /// Where in a Python program the call was made, or for a leak the allocation.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// The calls that made and ended the allocation, or ended the handle.
    pub history: Vec<HistoryRow>,
    /// The call and its remarks as text that is safe to print.
    pub lines: Vec<String>,
}

/// An allocation in a finding.
#[derive(Debug, Serialize)]
pub struct AllocationRow {
    /// Its id.
    pub id: u64,
    /// Its kind.
    pub kind: &'static str,
    /// Its first byte.
    pub address: String,
    /// Its size, if known.
    pub size: Option<u64>,
    /// A global's symbol.
    pub name: Option<String>,
}

/// A block in a finding.
#[derive(Debug, Serialize)]
pub struct BlockRow {
    /// Its id.
    pub id: u64,
    /// Its first byte.
    pub address: String,
    /// Its size.
    pub size: u64,
    /// Where it was allocated.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
}

/// An earlier call that explains a finding.
#[derive(Debug, Serialize)]
pub struct HistoryRow {
    /// What it did, such as `allocated` or `freed`.
    pub what: &'static str,
    /// Its function, or for a block its allocator.
    pub function: &'static str,
    /// Its thread.
    pub tid: u32,
    /// When it began, since the start of recording.
    pub start_ns: u64,
}

/// What tells one mistake from another of the same kind and function.
pub(super) type Subject = (u64, u64);

/// What a rule has to say about a call.
#[derive(Clone)]
pub(super) struct Problem {
    pub kind: Kind,
    pub message: String,
    pub subject: Subject,
    pub allocation: Option<Allocation>,
    pub block: Option<Block>,
    pub python: StackId,
    pub history: Vec<(&'static str, Site)>,
    /// For a kernel argument that may be right: its value, and how it may be.
    pub doubt: Option<(u64, Innocence)>,
}

/// How a kernel argument that lies in no live allocation may be right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Innocence {
    /// The kernel does not use it, or it is memory that the trace does not show.
    UnseenMemory,
    /// It is one past the end of a live allocation.
    EndPointer,
    /// The same, and another argument points into that allocation. No fault makes this a finding.
    EndOfRange,
}

impl Problem {
    pub fn new(kind: Kind, message: String, subject: Subject) -> Self {
        Self {
            kind,
            message,
            subject,
            allocation: None,
            block: None,
            python: StackId::NONE,
            history: Vec::new(),
            doubt: None,
        }
    }

    /// A loop makes the same mistake with a new block each time, so its line tells mistakes apart.
    pub fn about_block(kind: Kind, message: String, block: &Block, model: &Model) -> Self {
        let origin = match block.stack {
            0 => block.address,
            stack => stack.into(),
        };
        Self {
            allocation: model.find(block.address).map(|found| found.0.clone()),
            block: Some(*block),
            ..Self::new(kind, message, (!origin, 0))
        }
    }

    pub fn about(kind: Kind, message: String, allocation: &Allocation) -> Self {
        let end = allocation.ended.map(|end| {
            let what = match end.cause {
                Cause::Freed | Cause::Replaced => "freed",
                Cause::Context => "ended with its context",
                Cause::Unloaded => "ended with its module",
            };
            (what, end.site)
        });
        Self {
            allocation: Some(allocation.clone()),
            history: [("allocated", allocation.made)]
                .into_iter()
                .chain(end)
                .collect(),
            ..Self::new(kind, message, (allocation.id, 0))
        }
    }
}

pub(super) struct Findings {
    origin_ns: u64,
    all: Vec<Finding>,
    index: HashMap<(Kind, &'static str, Subject), usize>,
    omitted: u64,
}

impl Findings {
    pub fn new(origin_ns: u64) -> Self {
        Self {
            origin_ns,
            all: Vec::new(),
            index: HashMap::default(),
            omitted: 0,
        }
    }

    /// Adds a problem, or counts it if it is a repeat or there is no room. `lines` describes its call.
    pub fn add(
        &mut self,
        problem: Problem,
        site: Site,
        id: Option<String>,
        process: &Process,
        lines: impl FnOnce() -> Vec<String>,
    ) {
        match self
            .index
            .entry((problem.kind, site.function_name(), problem.subject))
        {
            Entry::Occupied(known) => return self.all[*known.get()].count += 1,
            Entry::Vacant(_) if self.all.len() >= FINDINGS => return self.omitted += 1,
            Entry::Vacant(place) => place.insert(self.all.len()),
        };
        let since_start = |site: Site| site.at.saturating_sub(self.origin_ns);
        let history = problem.history.into_iter().map(|(what, site)| HistoryRow {
            what,
            function: site.function_name(),
            tid: site.tid,
            start_ns: since_start(site),
        });
        let of_block = problem.block.iter().flat_map(|block| {
            let stamps = [("allocated", Some(block.made)), ("freed", block.freed)];
            stamps.into_iter().filter_map(|(what, stamp)| {
                Some(HistoryRow {
                    what,
                    function: block.source.name(),
                    tid: stamp?.tid,
                    start_ns: stamp?.at.saturating_sub(self.origin_ns),
                })
            })
        });
        let history = history.chain(of_block).collect();
        self.all.push(Finding {
            kind: problem.kind,
            function: site.function_name(),
            message: problem.message,
            process: process.name.clone(),
            rank: process.meta.rank,
            id,
            tid: site.tid,
            start_ns: since_start(site),
            count: 1,
            allocation: problem.allocation.map(|allocation| AllocationRow {
                id: allocation.id,
                kind: allocation.kind_name(),
                address: format!("{:#x}", allocation.address),
                size: allocation.size,
                name: allocation.name,
            }),
            block: problem.block.map(|block| BlockRow {
                id: block.id,
                address: format!("{:#x}", block.address),
                size: block.size,
                python: PythonStack::of(process, StackId(block.stack)),
            }),
            history,
            python: PythonStack::of(process, problem.python),
            lines: lines(),
        });
    }

    pub fn finish(mut self) -> (Vec<Finding>, u64) {
        self.all
            .sort_by_key(|finding| (finding.kind == Kind::Leak, finding.start_ns));
        (self.all, self.omitted)
    }
}
