//! What the threads of one process share.

use crate::folder::Folder;
use crate::inspect::Inspector;
use crate::kernels::Kernels;
use crate::linker::Links;
use crate::log::{Log, Stderr};
use crate::modules::Modules;
use crate::settings::{self, Settings};
use crate::shelter::{self, Racy, lock};
use crate::{clock, driver, identity, lanes, roles};
use cuda_api::{FUNCTIONS, Function};
use std::sync::{Mutex, OnceLock};
use trace_format::catalog::Entry;
use trace_format::meta::Meta;

const MAX_WARNINGS: usize = 10;

pub struct Process {
    pub settings: &'static Settings,
    pub folder: Option<Folder>,
    pub log: Option<Log>,
    /// Whether each function passes the filter, by id.
    pub wanted: Vec<bool>,
    /// Whether the return of each function is its status and no more, by id.
    pub bare_return: Vec<bool>,
    pub modules: Modules,
    pub kernels: Kernels,
    pub links: Links,
    pub inspector: Option<Inspector>,
    /// Held while the slots of a private table are being changed.
    pub wrapping: Mutex<()>,
    /// Until the devices have been added to it.
    meta: Mutex<Option<Meta>>,
    stderr: Stderr,
    warnings: Mutex<Vec<String>>,
    appending: Mutex<()>,
}

static PROCESS: Racy<OnceLock<Process>> = Racy::new();

/// The process's state, if it has been made.
pub fn started() -> Option<&'static Process> {
    PROCESS.get()?.get()
}

/// The process's state, made on its first call.
pub fn get() -> &'static Process {
    if let Some(process) = started() {
        return process;
    }
    static HOOKS: Racy<()> = Racy::new();
    HOOKS.get_or_make(|| {
        // The library has its own copy of Rust's runtime, so this is no hook of the program's.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler takes no lock and allocates nothing.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    });
    // Loading takes the loader's lock, so it must not happen while other threads wait for us. Nor
    // on a stack of ours: the driver's constructors may look at theirs.
    shelter::deep(settings::get);
    shelter::files(driver::get);
    PROCESS
        .get_or_make(OnceLock::new)
        .get_or_init(|| shelter::deep(Process::start))
}

/// Abandons the parent's state: threads that no longer exist may hold its locks.
extern "C" fn in_forked_child() {
    if let Some(log) = started().and_then(|parent| parent.log.as_ref()) {
        log.abandon();
    }
    PROCESS.forget();
    crate::thread::forget();
}

impl Process {
    fn start() -> Self {
        let settings = settings::get();
        let start = clock::anchor();
        let meta = identity::describe_process(settings, start.wall_ns);
        let stderr = Stderr::now();
        let mut warnings = settings.mistakes.clone();
        let folder = settings.out.as_ref().and_then(|out| {
            let refusal = |cause| format!("cannot record in {}: {cause}", out.display());
            Folder::create(out, &meta, start)
                .map_err(|cause| warnings.push(refusal(cause)))
                .ok()
        });
        let log = match (&folder, &settings.out) {
            (Some(folder), _) if settings.text => Some(Log::in_folder(folder)),
            (None, None) if settings.text => Some(Log::Stderr(stderr)),
            _ => None,
        };
        let is_bare = |function: &Function| {
            function.outputs == 0 && !function.roles.iter().any(roles::needs_result)
        };
        let process = Self {
            settings,
            folder,
            log,
            wanted: FUNCTIONS
                .iter()
                .map(|function| settings.functions.passes(&[function.name]))
                .collect(),
            bare_return: FUNCTIONS
                .iter()
                .map(|function| !settings.text && is_bare(function))
                .collect(),
            modules: Modules::default(),
            kernels: Kernels::default(),
            links: Links::default(),
            inspector: Inspector::new(settings),
            wrapping: Mutex::default(),
            meta: Mutex::new(Some(meta)),
            stderr,
            warnings: Mutex::default(),
            appending: Mutex::default(),
        };
        lanes::open(&process);
        if let Err(error) = driver::get() {
            stderr.say(&error.to_string());
        }
        warnings.into_iter().for_each(|text| process.warn(text));
        process
    }

    /// Adds the driver's version and devices to `meta.json`, the first time.
    pub fn driver_is_ready(&self) {
        let (Some(folder), Some(mut meta)) = (&self.folder, lock(&self.meta).take()) else {
            return;
        };
        identity::add_devices(&mut meta);
        if let Err(cause) = folder.write_meta(&meta) {
            self.cannot_write(&cause);
        }
    }

    /// Adds an entry to the catalog.
    pub fn catalog(&self, entry: &Entry) {
        if let Err(cause) = self.append(entry) {
            self.cannot_write(&cause);
        }
    }

    fn append(&self, entry: &Entry) -> std::io::Result<()> {
        let _alone = lock(&self.appending);
        self.folder
            .as_ref()
            .map_or(Ok(()), |folder| folder.append(entry))
    }

    /// Appends whole lines to the log, if there is one.
    #[inline(always)]
    pub fn write_log(&self, lines: &[u8]) {
        if let Some(Err(cause)) = self
            .log
            .as_ref()
            .map(|log| log.write(self.folder.as_ref(), lines))
        {
            self.cannot_write(&cause);
        }
    }

    #[cold]
    pub fn cannot_write(&self, cause: &dyn std::fmt::Display) {
        let path = self
            .folder
            .as_ref()
            .map(|folder| folder.path.display().to_string())
            .unwrap_or_default();
        self.warn(format!(
            "cannot write in {path}: {cause}; the program goes on, but its trace is incomplete"
        ));
    }

    /// Reports a fault of ours. Only the first is printed. The catalog keeps a few more.
    #[cold]
    pub fn warn(&self, text: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() == MAX_WARNINGS || warnings.contains(&text) {
            return;
        }
        if warnings.is_empty() {
            self.stderr.say(&format!("warning: {text}"));
        }
        warnings.push(text.clone());
        // If this fails too, there is nowhere left to say so.
        let _ = self.append(&Entry::Warning { text });
    }
}
