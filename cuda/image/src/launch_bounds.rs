//! Reads what a kernel's own code demands of its launches.

use crate::cubin::Cubin;
use crate::memory::tail;
use crate::{Member, MemberKind, nv_info};
use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use ptx_parser::ast::{Operand, Space, StatementKind};

const MAX_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
const REQUIRED_CLUSTER: u8 = 0x3d;
const MAX_CLUSTER: u8 = 0x3f;
/// A cubin that has this section counts the system's share in each kernel's shared memory.
const RESERVED_SECTION: &str = ".nv.shared.reserved.0";
const RESERVED_BYTES: u64 = 1024;

/// The directives of a kernel that limit its launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchBounds {
    /// `.maxntid`, of which only the product counts.
    pub max_threads: Option<[u64; 3]>,
    /// `.reqntid`.
    pub required_threads: Option<[u64; 3]>,
    /// `.reqnctapercluster`.
    pub required_cluster: Option<[u64; 3]>,
    /// `.maxclusterrank`.
    pub max_cluster: Option<u64>,
    /// Static shared memory. For PTX, only what the kernel's body declares.
    pub shared_bytes: u64,
}

impl Member<'_> {
    /// The bounds of the kernel with this symbol, if the member defines it.
    pub fn launch_bounds(&self, kernel: &str) -> Option<LaunchBounds> {
        match self.kind {
            MemberKind::Elf => of_cubin(&self.contents().ok()?, kernel),
            MemberKind::Ptx => of_ptx(&self.contents().ok()?, kernel),
            _ => None,
        }
    }
}

fn triple(mut numbers: impl Iterator<Item = u64>) -> Option<[u64; 3]> {
    Some([(); 3].map(|()| numbers.next().unwrap_or(1)))
}

fn of_cubin(bytes: &[u8], kernel: &str) -> Option<LaunchBounds> {
    let cubin = Cubin::parse(bytes).ok()?;
    let section = |name: &str| {
        cubin.sections.iter().find(|section| {
            let own = tail(cubin.section_names, section.sh_name(LE).into());
            own.strip_prefix(name.as_bytes()).and_then(<[u8]>::first) == Some(&0)
        })
    };
    let info = cubin.data(section(&format!(".nv.info.{kernel}"))?).ok()?;
    let shared = section(&format!(".nv.shared.{kernel}")).map_or(0, |found| found.sh_size(LE));
    let reserved = section(RESERVED_SECTION).map_or(0, |_| RESERVED_BYTES);
    let mut bounds = LaunchBounds {
        shared_bytes: shared.saturating_sub(reserved),
        ..LaunchBounds::default()
    };
    for record in nv_info::records(info).flatten() {
        let words = record.value.as_chunks().0.iter();
        let mut numbers = words.map(|word| u64::from(u32::from_le_bytes(*word)));
        match record.attribute {
            MAX_THREADS => bounds.max_threads = triple(numbers),
            REQUIRED_THREADS => bounds.required_threads = triple(numbers),
            REQUIRED_CLUSTER => bounds.required_cluster = triple(numbers),
            MAX_CLUSTER => bounds.max_cluster = numbers.next(),
            _ => {}
        }
    }
    Some(bounds)
}

fn of_ptx(text: &[u8], kernel: &str) -> Option<LaunchBounds> {
    let source = ptx_parser::decode(text);
    let (module, _) = ptx_parser::parse(&source);
    let mut functions = module.functions();
    let function = functions.find(|one| &*one.name == kernel && one.body.is_some())?;
    let mut bounds = LaunchBounds::default();
    for directive in &function.directives {
        let values = directive.values.iter();
        let numbers = values.filter_map(|value| Operand::Number(value.clone()).integer());
        let mut numbers = numbers.map(|number| number as u64);
        match &*directive.name {
            ".maxntid" => bounds.max_threads = triple(numbers),
            ".reqntid" => bounds.required_threads = triple(numbers),
            ".reqnctapercluster" => bounds.required_cluster = triple(numbers),
            ".maxclusterrank" => bounds.max_cluster = numbers.next(),
            _ => {}
        }
    }
    for statement in function.body.iter().flatten() {
        if let StatementKind::Declaration(declaration) = &statement.kind
            && declaration.space == Space::Shared
        {
            bounds.shared_bytes = bounds.shared_bytes.saturating_add(declaration.size());
        }
    }
    Some(bounds)
}
