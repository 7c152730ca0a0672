//! What a comparison finds.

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
    /// The contents of a buffer that both saved.
    Buffer,
    /// Something that equal runs may differ in. It is no difference.
    Remark,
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
    /// The call in the first run.
    pub a: Option<CallText>,
    /// The call in the second.
    pub b: Option<CallText>,
}

impl Difference {
    /// One that is not in a call.
    pub(super) fn in_field(kind: Kind, process: String, subject: String, field: Field) -> Self {
        Self {
            kind,
            process,
            subject,
            fields: vec![field],
            a: None,
            b: None,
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
    /// How many pairs of saved buffers were compared.
    pub buffers: u64,
    /// What was not compared.
    pub notes: Vec<String>,
    /// Saved buffers that could not be read.
    pub problems: Vec<String>,
}
