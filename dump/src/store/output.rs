//! Decides where a process's output goes, and reports what cannot be written.

use crate::os::descriptors::Stderr;
use crate::os::{self, clock, helpers, lock};
use crate::store::burst::{Burst, Line};
use crate::store::calls_file::CallsFile;
use crate::store::folder::Folder;
use crate::store::identity;
use crate::store::log::{Earlier, Log};
use crate::store::settings::Settings;
use cuda_api::Function;
use std::sync::Mutex;
use trace_format::LOG_FILE;
use trace_format::catalog::Entry;
use trace_format::meta::{self, Meta};

const MAX_WARNINGS: usize = 10;

/// All that a process writes.
pub struct Store {
    pub folder: Option<Folder>,
    /// Each call gets a line: in `log.txt`, or with no folder on standard error.
    pub has_log: bool,
    log: Option<Log>,
    /// Until the devices have been added to it.
    meta: Mutex<Option<Meta>>,
    stderr: Stderr,
    warnings: Mutex<Vec<String>>,
    appending: Mutex<()>,
}

impl Store {
    /// Makes the process's folder, and reports what went wrong so far.
    pub fn open(settings: &Settings, driver: meta::Driver) -> Self {
        let start = clock::anchor();
        let meta = identity::describe_process(settings, driver, start.wall_ns);
        let (stderr, problem) = (Stderr::now(), meta.driver.problem.clone());
        let mut warnings = Vec::from_iter(settings.mistakes.iter().map(ToString::to_string));
        let out = settings.options.out.as_ref().map(|out| &out.0);
        let folder = out.and_then(|out| {
            let refusal = |cause| format!("cannot record in {}: {cause}", out.display());
            Folder::create(out, settings, &meta, start)
                .map_err(|cause| warnings.push(refusal(cause)))
                .ok()
        });
        let writes_text = settings.options.writes_text();
        let log = (folder.as_ref().filter(|_| writes_text))
            .map(|folder| Log::create(folder.path.join(LOG_FILE), folder.space));
        let (log, no_log) = match log.transpose() {
            Ok(log) => (log, None),
            Err(cause) => (None, Some(cause)),
        };
        let store = Self {
            has_log: log.is_some() || (writes_text && out.is_none()),
            folder,
            log,
            meta: Mutex::new(Some(meta)),
            stderr,
            warnings: Mutex::default(),
            appending: Mutex::default(),
        };
        problem.into_iter().for_each(|text| store.say(&text));
        warnings.into_iter().for_each(|text| store.warn(text));
        no_log
            .into_iter()
            .for_each(|cause| store.cannot_write(&cause));
        store
    }

    pub fn calls(&self) -> Option<&CallsFile> {
        Some(&self.folder.as_ref()?.calls)
    }

    /// Lets `add` complete `meta.json`, the first time.
    pub fn complete_meta(&self, add: impl FnOnce(&mut Meta)) {
        let (Some(folder), Some(mut meta)) = (&self.folder, lock(&self.meta).take()) else {
            return;
        };
        add(&mut meta);
        if let Err(cause) = folder.complete_meta(&meta) {
            self.cannot_write(&cause);
        }
    }

    /// Appends whole lines. Only for a store that [has a log](Self::has_log).
    #[inline(always)]
    pub fn write_log(&'static self, kind: Line, lines: &[u8]) {
        let may_wait = |burst: &mut Burst| burst.admits(kind, || self.start_releasing());
        match self.log.as_ref().map(|log| log.append(lines, may_wait)) {
            Some(Ok(Earlier::AsBefore)) => {}
            Some(Ok(Earlier::FirstCut)) => self.log_was_cut(),
            Some(Err(cause)) => self.cannot_write(&cause),
            None => self.stderr.write(lines),
        }
    }

    /// Writes the lines that wait, unless the call that begins may join them.
    #[inline(never)]
    pub fn prepare_log(&'static self, function: &Function) {
        if self.log.is_some() && Line::of(function, 0) == Line::Urgent {
            self.write_log(Line::Urgent, &[]);
        }
    }

    #[cold]
    fn start_releasing(&'static self) -> bool {
        (self.log.as_ref()).is_some_and(|log| os::uninterrupted(|| helpers::spawn(log)))
    }

    /// Writes the lines that wait, and all later ones at once.
    pub fn end_bursts(&self) {
        if let Some(Err(cause)) = self.log.as_ref().map(Log::end_bursts) {
            self.cannot_write(&cause);
        }
    }

    #[cold]
    fn log_was_cut(&self) {
        if let Some(folder) = &self.folder {
            let bound = folder.space.bound();
            self.warn(format!(
                "{LOG_FILE} now keeps only its start and its newest lines: {bound}"
            ));
        }
    }

    /// In a forked child, closes the descriptors of the parent's files.
    pub fn abandon(&self) {
        self.folder.iter().for_each(Folder::close);
        self.log.iter().for_each(Log::close);
    }

    fn say(&self, message: &str) {
        let line = format!("cutape: {}\n", cuda_api::text::escape(message));
        self.stderr.write(line.as_bytes());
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

    #[cold]
    pub fn cannot_write(&self, cause: &dyn std::fmt::Display) {
        let path = self.folder.as_ref().map(|folder| folder.path.display());
        let path = path.map(|path| path.to_string()).unwrap_or_default();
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
            self.say(&format!("warning: {text}"));
        }
        warnings.push(text.clone());
        // If this fails too, there is nowhere left to say so.
        let _ = self.append(&Entry::Warning { text });
    }
}
