//! Reads the recording options from the environment, once.

use crate::os::NoWaitOnce;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use trace_options::environment;

/// One field for each row of the table of options.
pub type Options = trace_options::Settings<cuda_api::injection::Rules>;

pub struct Settings {
    pub options: Options,
    pub run_id: String,
    /// The program may ask for capsules while it runs.
    pub expects_requests: bool,
    errors_are_watched: AtomicBool,
    /// This library's file, if `--side-by-side` needs the helper beside it.
    pub recorder: Option<PathBuf>,
    /// Variables that were ignored, and why.
    pub mistakes: Vec<trace_options::Mistake>,
}

impl Settings {
    /// Whether someone is watching for failed driver calls, so that we must make none of our own.
    pub fn errors_are_watched(&self) -> bool {
        self.errors_are_watched.load(Ordering::Relaxed)
    }

    /// Notes that the program has begun to watch.
    pub fn watch_errors(&self) {
        self.errors_are_watched.store(true, Ordering::Relaxed);
    }
}

static SETTINGS: NoWaitOnce<Settings> = NoWaitOnce::new();

pub fn are_read() -> bool {
    SETTINGS.get().is_some()
}

pub fn get() -> &'static Settings {
    SETTINGS.get_or_make(|| {
        let (options, mistakes) = Options::from_environment();
        // Asked here, while no thread waits for us, because it takes the loader's lock.
        let own = |_| cuda_driver::library_of(get as *const () as usize);
        let recorder = options.side_by_side.as_ref().and_then(own);
        Settings {
            recorder: recorder.and_then(|(_, path)| std::path::absolute(path).ok()),
            options,
            run_id: environment::run_id(),
            expects_requests: std::env::var_os(environment::REQUESTS_VARIABLE).is_some(),
            errors_are_watched: environment::errors_are_watched().into(),
            mistakes,
        }
    })
}
