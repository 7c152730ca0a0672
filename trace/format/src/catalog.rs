//! `catalog.jsonl`: the modules and kernels that calls refer to by number.
//!
//! It is kept apart from the calls, so names outlive the calls that `--keep` drops. An entry is
//! appended before the first call that refers to it.

use crate::nvtx::Named;
use crate::{limits, python};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Read};
use std::sync::OnceLock;

/// The warning by which a redacted copy keeps the fact that its original was damaged.
pub const DAMAGED_ORIGINAL: &str = "the original trace is damaged";
/// The hexadecimal digits of its hash that name an image.
const HASH_DIGITS: usize = 32;

/// The name of the file for an image that is made of these parts.
pub fn image_name(parts: &[&[u8]], kind: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    format!("{}.{kind}", &hasher.finalize().to_hex()[..HASH_DIGITS])
}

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
    /// A function that a Python stack passes through.
    PythonFunction(python::Function),
    /// A Python stack that calls were made from.
    PythonStack(python::Stack),
    /// The program named something through NVTX.
    Name {
        /// What it named.
        named: Named,
        /// The name.
        name: String,
    },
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
    /// An image was left out of a bundle on purpose.
    ImageLeftOut {
        /// The name of its file.
        image: String,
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

impl Module {
    /// Whether some contents have the hash in the image's name. A name with no hash fits any.
    pub fn has_contents(&self, contents: impl Read) -> io::Result<bool> {
        let stem = self.image.as_ref().and_then(|name| name.split('.').next());
        let is_hash = |stem: &&str| {
            stem.len() == HASH_DIGITS && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let Some(expected) = stem.filter(is_hash) else {
            return Ok(true);
        };
        let hash = blake3::Hasher::new().update_reader(contents)?.finalize();
        Ok(hash.to_hex().starts_with(expected))
    }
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
    /// What a reader calls it in text for people. It is not stored.
    #[serde(skip)]
    pub short_name: Option<String>,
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
    /// All kernels up to this id are known to be there, which spares a search.
    pub unbroken: u32,
    /// The objects, by id.
    pub objects: BTreeMap<u32, Object>,
    /// The stacks, by id.
    pub stacks: BTreeMap<u32, Stack>,
    /// The functions of Python stacks, by id.
    pub python_functions: BTreeMap<u32, python::Function>,
    /// The Python stacks, by id.
    pub python_stacks: BTreeMap<u32, python::Stack>,
    /// The last name that the program gave to each thread and stream.
    pub names: BTreeMap<Named, String>,
    /// The recorder's warnings.
    pub warnings: Vec<String>,
    /// How many chosen launches had each outcome.
    pub inspected: BTreeMap<Outcome, u64>,
    /// The images that were left out of a bundle on purpose.
    pub images_left_out: BTreeSet<String>,
    /// The first entry that was expected and is not there: `kernel` or `module`, and its number.
    /// A catalog that is cut between two lines shows it in no other way.
    pub lacks: OnceLock<(&'static str, u32)>,
}

impl Catalog {
    /// Notes that the trace refers to a kernel.
    #[inline]
    pub fn expect_kernel(&self, id: u32) {
        if id.wrapping_sub(1) >= self.unbroken && !self.kernels.contains_key(&id) {
            self.lacks.get_or_init(|| ("kernel", id));
        }
    }

    /// Notes that the trace refers to a module.
    pub fn expect_module(&self, number: u32) {
        if !self.modules.contains_key(&number) {
            self.lacks.get_or_init(|| ("module", number));
        }
    }

    /// Whether a module's image was left out of a bundle on purpose.
    pub fn is_left_out(&self, module: &Module) -> bool {
        (module.image.as_ref()).is_some_and(|image| self.images_left_out.contains(image))
    }

    /// Whether this is of a redacted copy whose original was damaged.
    pub fn has_damaged_original(&self) -> bool {
        self.warnings.iter().any(|text| text == DAMAGED_ORIGINAL)
    }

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
                Ok(Entry::Kernel(kernel)) => {
                    catalog.kernels.insert(kernel.id, kernel);
                    while catalog.kernels.contains_key(&(catalog.unbroken + 1)) {
                        catalog.unbroken += 1;
                    }
                }
                Ok(Entry::Object(object)) => drop(catalog.objects.insert(object.id, object)),
                Ok(Entry::Stack(stack)) => drop(catalog.stacks.insert(stack.id, stack)),
                Ok(Entry::PythonFunction(one)) => {
                    drop(catalog.python_functions.insert(one.id, one))
                }
                Ok(Entry::PythonStack(one)) => drop(catalog.python_stacks.insert(one.id, one)),
                Ok(Entry::Name { named, name }) => drop(catalog.names.insert(named, name)),
                Ok(Entry::Warning { text }) => catalog.warnings.push(text),
                Ok(Entry::Inspected { outcome }) => {
                    *catalog.inspected.entry(outcome).or_default() += 1
                }
                Ok(Entry::ImageLeftOut { image }) => drop(catalog.images_left_out.insert(image)),
                Ok(Entry::Unknown) => {}
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => damaged = damaged.or(Some(number)),
            }
        }
        let modules = catalog.kernels.values().filter_map(|kernel| kernel.module);
        modules.for_each(|number| catalog.expect_module(number));
        (catalog, damaged)
    }
}
