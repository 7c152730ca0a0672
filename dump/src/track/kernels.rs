//! Knows which kernel of which module each handle stands for.

use crate::os::{self, Locked, hot::HOT, lock};
use crate::store::{Store, settings::Settings};
use crate::track::marks::{board::BOARD, overlap::Overlap};
use crate::track::{kernel_layout, modules::Modules};
use cuda_api::HandleKind;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use trace_format::catalog::{self, Entry, Param};
use trace_format::limits::PARAMETER_BYTES;

/// A kernel that is in the catalog.
pub struct Kernel {
    pub entry: catalog::Kernel,
    pub layout: Layout,
    /// Whether its launches pass the filter.
    pub wanted: bool,
    /// Whether it is the program's own, and not of a well-known library.
    pub is_own: bool,
    pub overlap: Overlap,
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

/// What is known of a handle from the call that gave it out.
#[derive(Clone)]
struct Origin {
    kind: HandleKind,
    name: Option<String>,
    module: Option<u32>,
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

impl Tables {
    fn insert(&mut self, handle: u64, origin: Origin) {
        if let Some(old) = self.origins.get(&handle) {
            if (old.module, old.root) == (origin.module, origin.root)
                && (origin.name.is_none() || old.name == origin.name)
            {
                return;
            }
            HOT.generation.fetch_add(1, Ordering::Release);
        }
        self.offspring.entry(origin.root).or_default().push(handle);
        self.origins.insert(handle, origin);
    }

    fn withdraw(&mut self, root: u64) -> Withdrawn {
        let owner = self.owners.get(&root).filter(|owner| owner.1 == root);
        let (module, mut gone) = (owner.and_then(|owner| owner.0), Box::<Self>::default());
        for root in [root, 0] {
            let offspring = self.offspring.remove(&root).unwrap_or_default();
            for handle in offspring.into_iter().chain([root]) {
                if (self.owners.get(&handle)).is_some_and(|owner| owner.1 == root) {
                    gone.owners.extend(self.owners.remove_entry(&handle));
                }
                let origin = self.origins.get(&handle);
                let Some(origin) = origin.filter(|origin| origin.root == root) else {
                    continue;
                };
                if let Some(Kernel { entry, .. }) = origin.kernel.as_deref().filter(|_| root != 0) {
                    let key = (entry.module, entry.name.clone());
                    gone.by_name.extend(self.by_name.remove_entry(&key));
                }
                gone.staged.extend(self.staged.remove_entry(&handle));
                gone.origins.extend(self.origins.remove_entry(&handle));
                HOT.generation.fetch_add(1, Ordering::Release);
            }
        }
        let tables = gone;
        Withdrawn { module, tables }
    }

    /// A handle that another thread has got from a known module meanwhile keeps its new meaning.
    fn restore(&mut self, gone: Self) {
        for (handle, owner) in gone.owners {
            self.owners.entry(handle).or_insert(owner);
            self.offspring.entry(owner.1).or_default().push(handle);
        }
        for (handle, origin) in gone.origins {
            if self.origins.get(&handle).is_none_or(|new| new.root == 0) {
                self.insert(handle, origin);
            }
        }
        self.by_name.extend(gone.by_name);
        for (handle, bytes) in gone.staged {
            self.staged.entry(handle).or_insert(bytes);
        }
    }
}

/// What was known of a module or library that the program is about to unload.
pub struct Withdrawn {
    module: Option<u32>,
    tables: Box<Tables>,
}

impl Withdrawn {
    /// The number of the module that ends with it.
    pub fn module(&self) -> Option<u32> {
        self.module
    }
}

pub struct Kernels {
    settings: &'static Settings,
    store: &'static Store,
    modules: &'static Modules,
    tables: Mutex<Tables>,
    /// A call that may have changed the tables was lost.
    is_stale: AtomicBool,
}

/// Grows when a handle that a thread remembers may have come to mean something else.
#[inline(always)]
pub fn generation() -> u64 {
    HOT.generation.load(Ordering::Acquire)
}

impl Kernels {
    pub fn new(
        settings: &'static Settings,
        store: &'static Store,
        modules: &'static Modules,
    ) -> Self {
        Self {
            settings,
            store,
            modules,
            tables: Mutex::default(),
            is_stale: AtomicBool::new(false),
        }
    }

    fn tables(&self) -> Locked<'_, Tables> {
        let mut tables = lock(&self.tables);
        if self.is_stale.swap(false, Ordering::AcqRel) {
            tables.owners.clear();
            tables.offspring.clear();
            tables.origins.clear();
            tables.staged.clear();
        }
        tables
    }

    /// Has the driver asked again about every handle: an old layout could make us read past a
    /// launch's arguments. It takes no lock and allocates nothing.
    pub fn doubt_all(&self) {
        self.is_stale.store(true, Ordering::Release);
        HOT.generation.fetch_add(1, Ordering::Release);
    }

    /// A module that had the handle before has ended with its context.
    pub fn loaded(&self, handle: u64, module: Option<u32>) {
        self.modules.forget(self.withdraw(handle).module);
        self.tables().owners.insert(handle, (module, handle));
    }

    pub fn module_of_library(&self, module: u64, library: u64) {
        let mut tables = self.tables();
        if let Some(&owner) = tables.owners.get(&library)
            && tables.owners.insert(module, owner) != Some(owner)
        {
            tables.offspring.entry(owner.1).or_default().push(module);
        }
    }

    /// Forgets a module or library and its handles, and all whose origin is unknown.
    pub fn withdraw(&self, root: u64) -> Withdrawn {
        os::on_own_stack(|| self.tables().withdraw(root))
    }

    /// The driver refused to unload it, so its handles are what they were.
    pub fn restore(&self, withdrawn: Withdrawn) {
        os::on_own_stack(|| self.tables().restore(*withdrawn.tables));
    }

    pub fn found(&self, kind: HandleKind, handle: u64, owner: u64, name: Option<Vec<u8>>) {
        let mut tables = self.tables();
        let (module, root) = tables.owners.get(&owner).copied().unwrap_or_default();
        let name = name.map(|name| String::from_utf8_lossy(&name).into_owned());
        let origin = Origin {
            kind,
            name,
            module,
            root,
            kernel: None,
        };
        tables.insert(handle, origin);
    }

    /// Takes the array that the driver listed kernels in. Slots after the last hold anything.
    pub fn listed(&self, kind: HandleKind, slots: impl Iterator<Item = u64>, owner: u64) {
        let count = kernel_layout::count(kind, owner);
        let is_leftover = |handle: &u64| {
            let tables = self.tables();
            let root = tables.owners.get(&owner).map_or(0, |owner| owner.1);
            (tables.origins.get(handle)).is_some_and(|known| ![0, root].contains(&known.root))
        };
        let is_listed = |handle: &u64| *handle != 0 && (count.is_some() || !is_leftover(handle));
        for handle in slots
            .take(count.unwrap_or(usize::MAX))
            .take_while(is_listed)
        {
            self.found(kind, handle, owner, None);
        }
    }

    /// Gives nothing if the kernel is unknown.
    pub fn function_of_kernel(&self, function: u64, kernel: u64) -> Option<()> {
        let mut tables = self.tables();
        let origin = Origin {
            kind: HandleKind::CuFunction,
            ..tables.origins.get(&kernel)?.clone()
        };
        if origin.kernel.as_ref().is_some_and(|kernel| kernel.is_own) {
            BOARD.add_own_kernel(function);
        }
        tables.insert(function, origin);
        Some(())
    }

    /// The id of some kernel with this symbol.
    pub fn named(&self, name: &[u8]) -> Option<u32> {
        let tables = self.tables();
        let mut known = tables.by_name.values().map(|kernel| &kernel.entry);
        Some(known.find(|entry| entry.name.as_bytes() == name)?.id)
    }

    pub fn kind(&self, handle: u64) -> Option<HandleKind> {
        Some(self.tables().origins.get(&handle)?.kind)
    }

    /// The number of the module behind a `CUmodule` or `CUlibrary`.
    pub fn module_number(&self, owner: u64) -> Option<u32> {
        self.tables().owners.get(&owner)?.0
    }

    pub fn stage(&self, function: u64, offset: u64, bytes: &[u8]) {
        let range = offset as usize..offset as usize + bytes.len();
        if range.end <= PARAMETER_BYTES {
            let mut tables = self.tables();
            let staged = tables.staged.entry(function).or_default();
            staged.resize(staged.len().max(range.end), 0);
            staged[range].copy_from_slice(bytes);
        }
    }

    pub fn staged(&self, function: u64) -> Vec<u8> {
        let staged = self.tables().staged.get(&function).cloned();
        staged.unwrap_or_default()
    }

    /// The kernel behind a handle. The first time, the driver is asked about it.
    ///
    /// A handle that we did not see given out may be stale or wild, and asking could crash where the
    /// program's own call would only fail. So it must first have been `accepted` by the driver.
    #[cold]
    pub fn describe(&self, handle: u64, accepted: bool) -> Option<Arc<Kernel>> {
        let known = self
            .tables()
            .origins
            .get(&handle)
            .map(|one| one.kernel.clone());
        let ask = || os::on_own_stack(|| self.ask_about(handle, accepted));
        known.flatten().or_else(ask)
    }

    /// Takes a handle that we did not see given out, and that the driver has accepted.
    pub fn adopt(&self, handle: u64) {
        let owned = |kind| Some((kind, kernel_layout::owner(kind, handle)?));
        let (kind, owner) = owned(HandleKind::CuFunction)
            .or_else(|| owned(HandleKind::CuKernel))
            .unwrap_or((HandleKind::CuFunction, 0));
        self.found(kind, handle, owner, None);
    }

    fn ask_about(&self, handle: u64, accepted: bool) -> Option<Arc<Kernel>> {
        if accepted && self.kind(handle).is_none() {
            self.adopt(handle);
        }
        let origin = self.tables().origins.get(&handle)?.clone();
        let mut entry = self.entry(handle, origin);
        let filter = self.settings.options.kernel_filter();
        let passes = || filter.passes(&cuda_api::names::all(&entry.name));
        let wanted = filter.is_empty() || os::uninterrupted(passes);
        let is_own = !cuda_api::names::is_of_a_library(&entry.name);
        if is_own {
            BOARD.add_own_kernel(handle);
        }
        let ends = entry.params.iter().flatten().map(|param| param.range().end);
        let size = ends.max().unwrap_or(0);

        let mut tables = self.tables();
        let key = (entry.module, entry.name.clone());
        let kernel = match tables.by_name.get(&key) {
            Some(known) if known.entry.params == entry.params => known.clone(),
            _ => {
                tables.count += 1;
                entry.id = tables.count;
                self.store.catalog(&Entry::Kernel(entry.clone()));
                let layout = Layout {
                    id: entry.id,
                    size,
                    params: entry.params.clone(),
                };
                let kernel = Arc::new(Kernel {
                    entry,
                    layout,
                    wanted,
                    is_own,
                    overlap: Overlap::default(),
                });
                tables.by_name.insert(key, kernel.clone());
                kernel
            }
        };
        tables.origins.get_mut(&handle)?.kernel = Some(kernel.clone());
        Some(kernel)
    }

    /// Describes a live handle: from the driver, else from its image. The result has no id yet.
    fn entry(&self, handle: u64, origin: Origin) -> catalog::Kernel {
        let Origin { kind, module, .. } = origin;
        let may_ask = os::pages::is_plenty_left().then_some(());
        let name =
            (origin.name).or_else(|| may_ask.and_then(|()| kernel_layout::name(kind, handle)));
        let registers = may_ask.and_then(|()| kernel_layout::registers(kind, handle));
        let from_image =
            || os::uninterrupted(|| self.modules.parameters(module?, name.as_deref()?));
        let fits = |param: &Param| param.range().end <= PARAMETER_BYTES;
        let params = may_ask
            .and_then(|()| {
                kernel_layout::parameters(kind, handle, !self.settings.errors_are_watched())
            })
            .or_else(from_image);
        catalog::Kernel {
            short_name: None,
            id: 0,
            name: name.unwrap_or_else(|| format!("(unnamed kernel {handle:#x})")),
            module,
            registers,
            params: params.filter(|params| params.iter().all(fits)),
        }
    }
}
