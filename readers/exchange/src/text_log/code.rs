//! Works out a log's modules and kernels, from its calls and from cutape's remarks under them.

use crate::text_log::dialect;
use crate::text_log::encode::Encoded;
use crate::text_log::limits::PARAMETERS;
use crate::text_log::line::integer;
use analysis::signature::declared_sizes;
use cuda_api::{Function, Role};
use std::collections::{HashMap, HashSet};
use trace_format::catalog::{Catalog, Kernel, Module, Param};

/// A kernel's name, and its module's number.
type Named = (String, Option<u32>);

/// The catalog so far, and what each handle stands for.
#[derive(Default)]
pub struct Code {
    pub catalog: Catalog,
    /// The numbers of the modules that have files. Only the log can say which load made one.
    with_files: HashSet<u32>,
    last_number: u32,
    modules: HashMap<u64, u32>,
    handles: HashMap<u64, Named>,
    /// By name, module and the number of arguments that the log shows.
    ids: HashMap<(Named, usize), u32>,
}

/// Takes the first remark that starts with some words and that `read` accepts.
fn take<T>(remarks: &mut Vec<String>, start: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    // Only the first few: a call with many kernels must not cost the square of their number.
    let mut candidates = remarks.iter().enumerate().take(8);
    let (index, found) =
        candidates.find_map(|(index, remark)| Some((index, read(remark.strip_prefix(start)?)?)))?;
    remarks.remove(index);
    Some(found)
}

/// Reads `2: fatbin, 4.6 KiB`.
fn module_remark(text: &str) -> Option<Module> {
    let (kind, rest) = text.split_once(": ")?.1.split_once(", ")?;
    let (size, problem) = rest
        .split_once("; ")
        .map_or((rest, None), |(size, why)| (size, Some(why)));
    Some(Module {
        kind: kind.to_owned(),
        bytes: trace_format::size::parse(size).ok()?,
        problem: problem.map(str::to_owned),
        ..Module::default()
    })
}

/// Reads `0x40200000, <24 bytes>`. The recorder's own log leaves out the bytes of a struct.
fn argument_remark(text: &str) -> Option<Vec<Option<u64>>> {
    let read = |item: &str| match item.starts_with('<') && item.ends_with(" bytes>") {
        true => Some(None),
        false => integer(item).filter(|_| item.starts_with("0x")).map(Some),
    };
    text.split(", ").take(PARAMETERS).map(read).collect()
}

impl Code {
    /// For a log that lies beside the files of these modules.
    pub fn beside(modules: impl Iterator<Item = u32>) -> Self {
        Self {
            with_files: modules.collect(),
            ..Self::default()
        }
    }

    /// The number that the log gives a module, or else the next that is free.
    fn number(&mut self, remarks: &[String]) -> u32 {
        let is_free = |number: &u32| !self.catalog.modules.contains_key(number);
        let stated = dialect::module_number(remarks).filter(is_free);
        let mut next = (self.last_number + 1..).filter(is_free);
        stated.unwrap_or_else(|| {
            let number = next.find(|number| !self.with_files.contains(number));
            self.last_number = number.unwrap_or_default();
            self.last_number
        })
    }

    /// Takes in a call. Gives the number of the module that it loads.
    pub fn follow(
        &mut self,
        function: &Function,
        call: &mut Encoded,
        remarks: &mut Vec<String>,
    ) -> Option<u32> {
        let number = trace_model::Concerns::of(function).loads.then(|| {
            let number = self.number(remarks);
            let module = take(remarks, "module ", module_remark).unwrap_or(Module {
                kind: dialect::module_kind(remarks)
                    .unwrap_or("unknown")
                    .to_owned(),
                ..Module::default()
            });
            self.catalog
                .modules
                .insert(number, Module { number, ..module });
            number
        });
        for role in function.roles {
            self.name_handle(*role, call, number);
        }
        number
    }

    fn name_handle(&mut self, role: Role, call: &mut Encoded, loaded: Option<u32>) -> Option<()> {
        match role {
            Role::LoadImage(_, handle) | Role::LoadFile(_, handle) => {
                self.modules.insert(call.argument(handle.0, true)?, loaded?);
            }
            Role::ModuleOfLibrary(module, library) => {
                let number = *self.modules.get(&call.argument(library.0, false)?)?;
                self.modules.insert(call.argument(module.0, true)?, number);
            }
            Role::FindKernel(_, handle, owner, name) => {
                let module = self.modules.get(&call.argument(owner.0, false)?).copied();
                let named = (call.text(name.0)?, module);
                self.handles.insert(call.argument(handle.0, true)?, named);
            }
            Role::FunctionOfKernel(function, kernel) => {
                let named = self.handles.get(&call.argument(kernel.0, false)?)?.clone();
                self.handles.insert(call.argument(function.0, true)?, named);
            }
            _ => {}
        }
        Some(())
    }

    /// The id of the kernel behind a handle, and as many of its parameter bytes as the log gives.
    pub fn launch(&mut self, handle: u64, remarks: &mut Vec<String>) -> Option<(u32, Vec<u8>)> {
        let remarked = take(remarks, "kernel ", |text| {
            let text = text.split(", grid ").next()?;
            let (name, module) = text.rsplit_once(" in module ").unwrap_or((text, ""));
            Some((name.to_owned(), module.parse().ok()))
        });
        // `extract` writes the name demangled, so the call that found the kernel says more.
        let is_symbol = |(name, _): &&Named| !name.contains(['(', ' ']);
        let known = remarked
            .as_ref()
            .filter(is_symbol)
            .or(self.handles.get(&handle));
        let named = known.or(remarked.as_ref())?.clone();
        let values = take(remarks, "arguments: ", argument_remark).unwrap_or_default();

        let next = self.ids.len() as u32 + 1;
        let id = *self
            .ids
            .entry((named.clone(), values.len()))
            .or_insert(next);
        let kernel = self.catalog.kernels.entry(id).or_insert_with(|| Kernel {
            short_name: None,
            id,
            params: (!values.is_empty()).then(|| layout(&named.0, &values)),
            name: named.0,
            module: named.1,
            ..Kernel::default()
        });
        let words = values
            .iter()
            .flat_map(|value| value.unwrap_or(0).to_le_bytes());
        Some((kernel.id, words.collect()))
    }
}

/// A word for each argument: the log gives no offsets. One whose bytes are missing has no size.
fn layout(name: &str, values: &[Option<u64>]) -> Vec<Param> {
    let declared = declared_sizes(name).filter(|sizes| sizes.len() == values.len());
    let param = |(index, value): (usize, &Option<u64>)| Param {
        offset: 8 * index as u32,
        size: value.map_or(0, |_| {
            declared
                .as_ref()
                .and_then(|sizes| sizes[index])
                .unwrap_or(8)
        }),
    };
    values.iter().enumerate().map(param).collect()
}
