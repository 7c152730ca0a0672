//! `catalog.jsonl`: the modules and kernels that calls refer to by number.
//!
//! It is kept apart from the calls, so names outlive the calls that `--keep` drops. An entry is
//! appended before the first call that refers to it.

use crate::limits;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

/// One line of the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    /// Code that the program gave to the driver, or got from its linker.
    Module(Module),
    /// A kernel that was launched or put in a graph.
    Kernel(Kernel),
    /// An executable or library that a stack passes through.
    Object(Object),
    /// A native stack that calls were made from.
    Stack(Stack),
    /// The recorder's warning.
    Warning {
        /// What went wrong.
        text: String,
    },
    /// A launch was chosen for a capsule or a comparison. Its remarks say more.
    Inspected {
        /// What came of it.
        outcome: Outcome,
    },
    /// An entry from a later writer.
    #[serde(other)]
    Unknown,
}

/// What came of a launch that `--capture` or `--side-by-side` chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its capsule was written.
    Captured,
    /// Its capsule was written, and lacks something that the kernel may use.
    CapturedInPart,
    /// It has no capsule.
    NotCaptured,
    /// The second driver showed no difference.
    Agreed,
    /// The second driver gave other results.
    Differed,
    /// It was not repeated on the second driver.
    NotCompared,
    /// An outcome from a later writer.
    #[serde(other)]
    Unknown,
}

/// One load of an image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    /// Counts a process's loads from 1.
    pub number: u32,
    /// The image's file extension, such as `ptx`, `cubin` or `fatbin`.
    pub kind: String,
    /// The image's size as loaded.
    pub bytes: u64,
    /// The name of the image's file in the images folder, if it was saved.
    pub image: Option<String>,
    /// Why the image is broken or missing.
    pub problem: Option<String>,
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "module {}: {}, {}",
            self.number,
            self.kind,
            crate::size::format(self.bytes)
        )?;
        self.problem
            .iter()
            .try_for_each(|problem| write!(f, "; {problem}"))
    }
}

/// A kernel of one module.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// Counts a process's kernels from 1.
    pub id: u32,
    /// The symbol, still mangled.
    pub name: String,
    /// The number of its module, if that was seen loading.
    pub module: Option<u32>,
    /// Registers a thread.
    pub registers: Option<u32>,
    /// Its parameters, if their layout could be found.
    pub params: Option<Vec<Param>>,
}

/// Where a parameter lies in a launch's parameter bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    /// Its first byte.
    pub offset: u32,
    /// Its length.
    pub size: u32,
}

impl Param {
    /// The bytes that it covers.
    pub fn range(self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + self.size as usize
    }
}

/// A file of host code.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    /// Counts a process's objects from 1.
    pub id: u32,
    /// Where it was loaded from.
    pub path: String,
    /// Its GNU build id in hexadecimal, which tells whether the file is still the same.
    pub build_id: Option<String>,
}

/// A native stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    /// Counts a process's stacks from 1.
    pub id: u32,
    /// Innermost first: an object's id, and a return address as its file has it. Code in no
    /// object has id 0 and its address in memory.
    pub frames: Vec<(u32, u64)>,
}

/// A whole catalog.
#[derive(Debug, Default)]
pub struct Catalog {
    /// The modules, by number.
    pub modules: BTreeMap<u32, Module>,
    /// The kernels, by id.
    pub kernels: BTreeMap<u32, Kernel>,
    /// The objects, by id.
    pub objects: BTreeMap<u32, Object>,
    /// The stacks, by id.
    pub stacks: BTreeMap<u32, Stack>,
    /// The recorder's warnings.
    pub warnings: Vec<String>,
    /// How many chosen launches had each outcome.
    pub inspected: BTreeMap<Outcome, u64>,
}

impl Catalog {
    /// Reads every whole entry. Also gives the number of the first line that is none.
    pub fn read(mut input: impl BufRead) -> (Self, Option<usize>) {
        let mut catalog = Self::default();
        let mut damaged = None;
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            match (&mut input)
                .take(limits::JSON_BYTES)
                .read_until(b'\n', &mut line)
            {
                Ok(0) => break,
                Ok(_) => {}
                Err(_) => return (catalog, damaged.or(Some(number))),
            }
            match serde_json::from_slice(&line) {
                Ok(Entry::Module(module)) => drop(catalog.modules.insert(module.number, module)),
                Ok(Entry::Kernel(kernel)) => drop(catalog.kernels.insert(kernel.id, kernel)),
                Ok(Entry::Object(object)) => drop(catalog.objects.insert(object.id, object)),
                Ok(Entry::Stack(stack)) => drop(catalog.stacks.insert(stack.id, stack)),
                Ok(Entry::Warning { text }) => catalog.warnings.push(text),
                Ok(Entry::Inspected { outcome }) => {
                    *catalog.inspected.entry(outcome).or_default() += 1
                }
                Ok(Entry::Unknown) => {}
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => damaged = damaged.or(Some(number)),
            }
        }
        (catalog, damaged)
    }
}
