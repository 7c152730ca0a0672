//! Knows which kernel of which module each handle stands for.

use crate::hot::HOT;
use crate::kernel_layout;
use crate::lines::Notes;
use crate::process::Process;
use crate::shelter::{self, lock};
use cuda_api::{HandleKind, text};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use trace_format::catalog::{self, Entry, Param};
use trace_format::limits::PARAMETER_BYTES;
use trace_format::varint::little_endian;

/// A kernel that is in the catalog.
pub struct Kernel {
    pub entry: catalog::Kernel,
    pub layout: Layout,
    /// Whether its launches pass the filter.
    pub wanted: bool,
}

/// What it takes to record a kernel's arguments.
pub struct Layout {
    /// The kernel's id in the catalog.
    pub id: u32,
    /// The length of its parameter bytes.
    pub size: usize,
    pub params: Option<Vec<Param>>,
}

impl Layout {
    #[inline(always)]
    pub fn known_size(&self) -> Option<usize> {
        self.params.as_ref().map(|_| self.size)
    }
}

impl Kernel {
    /// Adds what the log says under a launch.
    pub fn note(&self, notes: &mut Notes, bytes: &[u8]) {
        notes.add_line(|line| {
            line.extend_from_slice(b"kernel ");
            text::plain(line, self.entry.name.as_bytes());
            if let Some(number) = self.entry.module {
                line.extend_from_slice(b" in module ");
                text::decimal(line, number);
            }
        });
        let params = self.entry.params.iter().flatten();
        let mut values = params
            .map_while(|param| bytes.get(param.range()))
            .peekable();
        if values.peek().is_none() {
            return;
        }
        notes.add_line(|line| {
            for (index, value) in values.enumerate() {
                line.extend_from_slice(if index == 0 { b"arguments: " } else { b", " });
                if let 1 | 2 | 4 | 8 = value.len() {
                    text::hex(line, little_endian(value));
                } else {
                    line.push(b'<');
                    text::decimal(line, value.len());
                    line.extend_from_slice(b" bytes>");
                }
            }
        });
    }
}

/// What is known of a handle from the call that gave it out.
#[derive(Clone)]
pub struct Origin {
    pub kind: HandleKind,
    pub name: Option<String>,
    pub module: Option<u32>,
    /// The module or library whose unloading ends it. 0 if that was not seen loading.
    root: u64,
    kernel: Option<Arc<Kernel>>,
}

#[derive(Default)]
struct Tables {
    /// For each module or library: its number, and the handle whose unloading ends it.
    owners: BTreeMap<u64, (Option<u32>, u64)>,
    /// For each such root: the handles that came from it.
    offspring: BTreeMap<u64, Vec<u64>>,
    origins: BTreeMap<u64, Origin>,
    by_name: BTreeMap<(Option<u32>, String), Arc<Kernel>>,
    /// The bytes that `cuParamSet*` gave each function.
    staged: BTreeMap<u64, Vec<u8>>,
    count: u32,
}

#[derive(Default)]
pub struct Kernels {
    tables: Mutex<Tables>,
}

/// Grows when a handle that a thread remembers may have come to mean something else.
#[inline(always)]
pub fn generation() -> u64 {
    HOT.generation.load(Ordering::Acquire)
}

impl Kernels {
    /// Gives the number of the module that had the handle before, and ended with its context.
    pub fn loaded(&self, handle: u64, module: Option<u32>) -> Option<u32> {
        let ended = self.unload(handle);
        lock(&self.tables).owners.insert(handle, (module, handle));
        ended
    }

    pub fn module_of_library(&self, module: u64, library: u64) {
        let mut tables = lock(&self.tables);
        if let Some(&owner) = tables.owners.get(&library)
            && tables.owners.insert(module, owner) != Some(owner)
        {
            tables.offspring.entry(owner.1).or_default().push(module);
        }
    }

    /// Forgets the handles of a module or library, and all whose origin is unknown. Gives the number
    /// of the module that ends with it.
    pub fn unload(&self, root: u64) -> Option<u32> {
        let tables = &mut *lock(&self.tables);
        let ended = tables.owners.get(&root).copied();
        for root in [root, 0] {
            for handle in tables
                .offspring
                .remove(&root)
                .into_iter()
                .flatten()
                .chain([root])
            {
                if tables
                    .owners
                    .get(&handle)
                    .is_some_and(|owner| owner.1 == root)
                {
                    tables.owners.remove(&handle);
                }
                if tables
                    .origins
                    .get(&handle)
                    .is_some_and(|origin| origin.root == root)
                {
                    tables.staged.remove(&handle);
                    let kernel = tables.origins.remove(&handle).and_then(|old| old.kernel);
                    if let Some(Kernel { entry, .. }) = kernel.as_deref().filter(|_| root != 0) {
                        tables.by_name.remove(&(entry.module, entry.name.clone()));
                    }
                    HOT.generation.fetch_add(1, Ordering::Release);
                }
            }
        }
        ended.filter(|owner| owner.1 == root)?.0
    }

    pub fn found(&self, kind: HandleKind, handle: u64, owner: u64, name: Option<Vec<u8>>) {
        let mut tables = lock(&self.tables);
        let (module, root) = tables.owners.get(&owner).copied().unwrap_or_default();
        let name = name.map(|name| String::from_utf8_lossy(&name).into_owned());
        self.insert(
            &mut tables,
            handle,
            Origin {
                kind,
                name,
                module,
                root,
                kernel: None,
            },
        );
    }

    /// Gives nothing if the kernel is unknown.
    pub fn function_of_kernel(&self, function: u64, kernel: u64) -> Option<()> {
        let mut tables = lock(&self.tables);
        let origin = Origin {
            kind: HandleKind::CuFunction,
            ..tables.origins.get(&kernel)?.clone()
        };
        self.insert(&mut tables, function, origin);
        Some(())
    }

    fn insert(&self, tables: &mut Tables, handle: u64, origin: Origin) {
        if let Some(old) = tables.origins.get(&handle) {
            if (old.module, old.root) == (origin.module, origin.root)
                && (origin.name.is_none() || old.name == origin.name)
            {
                return;
            }
            HOT.generation.fetch_add(1, Ordering::Release);
        }
        tables
            .offspring
            .entry(origin.root)
            .or_default()
            .push(handle);
        tables.origins.insert(handle, origin);
    }

    pub fn kind(&self, handle: u64) -> Option<HandleKind> {
        Some(lock(&self.tables).origins.get(&handle)?.kind)
    }

    /// The number of the module behind a `CUmodule` or `CUlibrary`.
    pub fn module_number(&self, owner: u64) -> Option<u32> {
        lock(&self.tables).owners.get(&owner)?.0
    }

    pub fn stage(&self, function: u64, offset: u64, bytes: &[u8]) {
        let range = offset as usize..offset as usize + bytes.len();
        if range.end <= PARAMETER_BYTES {
            let mut tables = lock(&self.tables);
            let staged = tables.staged.entry(function).or_default();
            staged.resize(staged.len().max(range.end), 0);
            staged[range].copy_from_slice(bytes);
        }
    }

    pub fn staged(&self, function: u64) -> Vec<u8> {
        lock(&self.tables)
            .staged
            .get(&function)
            .cloned()
            .unwrap_or_default()
    }

    /// The kernel behind a handle. The first time, the driver is asked about it.
    ///
    /// A handle that we did not see given out may be stale or wild, and asking could crash where the
    /// program's own call would only fail. So it must first have been `accepted` by the driver.
    #[cold]
    pub fn describe(&self, process: &Process, handle: u64, accepted: bool) -> Option<Arc<Kernel>> {
        if accepted && !lock(&self.tables).origins.contains_key(&handle) {
            let (kind, owner) = kernel_layout::kind_and_owner(handle);
            self.found(kind, handle, owner, None);
        }
        let origin = lock(&self.tables).origins.get(&handle)?.clone();
        if origin.kernel.is_some() {
            return origin.kernel;
        }
        let mut entry = kernel_layout::describe(process, handle, &origin);
        let wanted = !process.settings.options.filters_kernels()
            || shelter::deep(|| passes(process, &entry.name));
        let size = entry
            .params
            .iter()
            .flatten()
            .map(|param| param.range().end)
            .max()
            .unwrap_or(0);

        let mut tables = lock(&self.tables);
        let key = (entry.module, entry.name.clone());
        let kernel = match tables.by_name.get(&key) {
            Some(known) if known.entry.params == entry.params => known.clone(),
            _ => {
                tables.count += 1;
                entry.id = tables.count;
                process.catalog(&Entry::Kernel(entry.clone()));
                let layout = Layout {
                    id: entry.id,
                    size,
                    params: entry.params.clone(),
                };
                let kernel = Arc::new(Kernel {
                    entry,
                    layout,
                    wanted,
                });
                tables.by_name.insert(key, kernel.clone());
                kernel
            }
        };
        tables.origins.get_mut(&handle)?.kernel = Some(kernel.clone());
        Some(kernel)
    }
}

fn passes(process: &Process, name: &str) -> bool {
    process
        .settings
        .kernels
        .passes(&[name, &cuda_api::demangle(name)])
}
