//! What a comparison finds.

use crate::caveats::Shortfall;
use crate::diff::limits::DESCRIBED;
use serde::Serialize;
use std::collections::BTreeMap;

/// What differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// What a call returned.
    Status,
    /// What the driver said about itself or a device.
    DeviceAttribute,
    /// The image that a call loads.
    Module,
    /// The kernel that a call launches.
    Kernel,
    /// Any other input or output of a call, or a kernel's argument.
    Argument,
    /// A call that the second run lacks.
    OnlyInA,
    /// A call that the first run lacks.
    OnlyInB,
    /// A process that one run lacks.
    Process,
    /// How a process or the program ended.
    Ending,
    /// The contents of a buffer that both saved.
    Buffer,
    /// What a launch wrote, although its inputs were equal.
    Output,
    /// Something that equal runs may differ in. It is no difference.
    Remark,
}

/// Why something that differs is only a remark. Those likeliest to matter come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ambiguity {
    /// A tensor's place differs in a way that a caching allocator could explain.
    Placement,
    /// Both runs change the bytes between launches that are otherwise equal.
    Erratic,
    /// The bytes lie among unused slots of a table.
    UnusedSlot,
    /// The bytes follow a one-byte member that is the same.
    AfterFlag,
    /// The bytes look like the random word that guards the host's stack.
    StackGuard,
    /// The bytes look like parts of host addresses.
    LikeAddress,
    /// In other launches the bytes held host addresses.
    HeldAddress,
    /// A pointer lies where its struct holds old ones.
    StalePointer,
    /// A saved buffer differs in bytes that no call is known to have written.
    Unwritten,
    /// A worker was stopped in one run, and both programs succeeded.
    Stopped,
    /// A gauge, a serial number or a path.
    Volatile,
    /// The one byte that an empty class takes.
    EmptyClass,
}

impl Ambiguity {
    /// The two readings, as a clause.
    pub fn readings(self) -> &'static str {
        match self {
            Self::Placement => "other data, or a tensor that the allocator put elsewhere",
            Self::Erratic => "data, or padding: both runs change it between equal launches",
            Self::UnusedSlot => "data, or an unused slot of a table",
            Self::AfterFlag => "data, or the padding after a flag",
            Self::StackGuard => "data, or padding that holds the host's stack guard",
            Self::LikeAddress => "data, or padding that holds part of an address",
            Self::HeldAddress => "data, or padding: it held addresses in other launches",
            Self::StalePointer => "other data, or an old pointer in padding",
            Self::Unwritten => "data, or addresses, unwritten memory or a neighbouring tensor",
            Self::Stopped => "a kill from outside, or the program stopping its worker",
            Self::Volatile => "equal runs do not share this",
            Self::EmptyClass => "data, or the unset byte of an empty class",
        }
    }
}

/// A field with its value in each run. Not escaped.
#[derive(Clone, Debug, Serialize)]
pub struct Field {
    /// Such as `bytesize` or `kernel argument 2 (float)`.
    pub name: String,
    /// Its value in the first run.
    pub a: String,
    /// Its value in the second.
    pub b: String,
}

impl Field {
    pub(super) fn new(name: impl ToString, values: [impl ToString; 2]) -> Self {
        let (name, [a, b]) = (name.to_string(), values.map(|value| value.to_string()));
        Self { name, a, b }
    }
}

/// Up to 8 bytes from an offset on, in hexadecimal.
pub(super) fn excerpt(bytes: &[u8], at: usize) -> String {
    let shown = bytes.iter().skip(at).take(8);
    shown.map(|byte| format!("{byte:02x}")).collect()
}

/// A call of one run.
#[derive(Clone, Debug, Serialize)]
pub struct CallText {
    /// Its id in `show --json`.
    pub id: String,
    /// Its thread.
    pub tid: u32,
    /// Counts the thread's calls from 1.
    pub number: u64,
    /// Its function. Not escaped.
    pub function: String,
    /// The call as text that is safe to print.
    pub lines: Vec<String>,
    /// The kernel that it launches, or the attribute or symbol that it asks for. Not escaped.
    #[serde(skip)]
    pub topic: Option<String>,
    /// Where in a Python program it was made.
    #[serde(flatten)]
    pub python: Option<trace_model::PythonStack>,
    /// For a process's first difference, the lines of the thread's calls before it.
    pub before: Vec<String>,
    /// Likewise those after it.
    pub after: Vec<String>,
}

/// One place where the runs differ.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// What differs.
    pub kind: Kind,
    /// The name of the process's folder.
    pub process: String,
    /// The function, buffer or process. Not escaped.
    pub subject: String,
    /// The fields that differ.
    pub fields: Vec<Field>,
    /// For a remark, why it is no difference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Ambiguity>,
    /// The call in the first run.
    pub a: Option<CallText>,
    /// The call in the second.
    pub b: Option<CallText>,
    /// For a difference in checksums, the launch or copy in the first run.
    #[serde(flatten)]
    pub site: Option<crate::checksums::Site>,
}

impl Difference {
    /// One that is not in a call.
    pub(super) fn in_field(kind: Kind, process: String, subject: String, field: Field) -> Self {
        Self {
            kind,
            process,
            subject,
            fields: vec![field],
            reason: None,
            a: None,
            b: None,
            site: None,
        }
    }
}

/// How two runs compare.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The first few of each kind, remarks apart. Those of a process are in the order of its calls.
    pub differences: Vec<Difference>,
    /// The first few remarks.
    pub remarks: Vec<Difference>,
    /// How many there are of each kind, remarks too.
    pub counts: BTreeMap<Kind, u64>,
    /// The calls of each run.
    pub calls: [u64; 2],
    /// How many calls the other run made on another thread, or released in another order.
    pub moved: u64,
    /// How many tensors the allocator put elsewhere.
    pub placed: u64,
    /// How many remarks could also be differences.
    pub ambiguous: u64,
    /// How many calls differ in a way that a gap in a trace could explain.
    pub unjudged: u64,
    /// How many pairs of saved buffers were compared.
    pub buffers: u64,
    /// How many pairs of launches and copies had their checksums compared.
    pub checksums: u64,
    /// What was not compared.
    pub notes: Vec<String>,
    /// What kept the comparison from being whole, in each run.
    pub shortfalls: [Vec<Shortfall>; 2],
}

impl Comparison {
    /// Counts a difference or remark that is not in a call, and keeps the first few of its kind.
    pub(super) fn add(&mut self, difference: Difference) {
        let kind = difference.kind;
        *self.counts.entry(kind).or_default() += 1;
        let kept = match kind {
            Kind::Remark => &mut self.remarks,
            _ => &mut self.differences,
        };
        let alike = |other: &&Difference| (other.kind, other.reason) == (kind, difference.reason);
        self.ambiguous += u64::from(kind == Kind::Remark);
        if kept.iter().filter(alike).count() < DESCRIBED {
            kept.push(difference);
        }
    }

    /// Whether all that the user had recorded could be compared.
    pub fn is_complete(&self) -> bool {
        self.unjudged == 0 && self.shortfalls.iter().all(Vec::is_empty)
    }
}
