//! Reads the recording options from the environment, once.

use crate::shelter::Racy;
use regex::Regex;
use std::ffi::OsString;
use std::path::PathBuf;
use trace_format::meta::{self, Options};

pub struct Settings {
    /// The parent of the process folders. Absolute, since the program may change directory.
    pub out: Option<PathBuf>,
    pub driver: Option<PathBuf>,
    pub run_id: String,
    pub text: bool,
    pub functions: Filter,
    pub kernels: Filter,
    pub major: Option<u16>,
    pub minor: Option<u16>,
    /// Someone is watching for failed driver calls, so we must make none of our own.
    pub errors_are_watched: bool,
    pub inspect: crate::inspect::Options,
    pub around: crate::inspect::around::Options,
    /// What readers are told.
    pub options: Options,
    /// Variables that were ignored, and why.
    pub mistakes: Vec<String>,
}

/// Picks names by regex.
pub struct Filter {
    only: Option<Regex>,
    skip: Option<Regex>,
}

impl Filter {
    /// Whether something that goes by these names is recorded.
    pub fn passes(&self, names: &[&str]) -> bool {
        let matches = |regex: &Regex| names.iter().any(|name| regex.is_match(name));
        self.only.as_ref().is_none_or(matches) && !self.skip.as_ref().is_some_and(matches)
    }

    fn sources(&self) -> [Option<String>; 2] {
        [&self.only, &self.skip].map(|regex| regex.as_ref().map(Regex::to_string))
    }
}

pub fn get() -> &'static Settings {
    static SETTINGS: Racy<Settings> = Racy::new();
    SETTINGS.get_or_make(read)
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn path(names: &[&str]) -> Option<PathBuf> {
    names
        .iter()
        .find_map(|name| variable(name))
        .map(PathBuf::from)
}

/// Reads variables, and collects what is wrong with them.
pub struct Reader(Vec<String>);

impl Reader {
    pub fn parsed<T, E: ToString>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let result = parse(&variable(name)?.to_string_lossy());
        // A regex's error is a drawing that ends with the cause.
        let mistake = |why: E| {
            format!(
                "{name} is ignored: {}",
                why.to_string().lines().last().unwrap_or_default()
            )
        };
        result.map_err(|why| self.0.push(mistake(why))).ok()
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, meta::parse_switch)
    }

    fn filter(&mut self, only: &str, skip: &str) -> Filter {
        Filter {
            only: self.parsed(only, Regex::new),
            skip: self.parsed(skip, Regex::new),
        }
    }
}

fn read() -> Settings {
    let mut reader = Reader(Vec::new());
    let capability = [
        "CUTAPE_COMPUTE_CAPABILITY",
        "ZLUDA_OVERRIDE_COMPUTE_CAPABILITY",
    ]
    .iter()
    .find_map(|name| reader.parsed(name, meta::parse_compute_capability));
    let (major, minor) = capability.unzip();
    let major = major.or_else(|| {
        reader.parsed("ZLUDA_OVERRIDE_COMPUTE_CAPABILITY_MAJOR", |text| {
            text.trim().parse()
        })
    });
    let function_filter = reader.filter("CUTAPE_FUNCTIONS", "CUTAPE_SKIP_FUNCTIONS");
    let kernel_filter = reader.filter("CUTAPE_KERNELS", "CUTAPE_SKIP_KERNELS");
    let ([functions, skip_functions], [kernels, skip_kernels]) =
        (function_filter.sources(), kernel_filter.sources());
    // A log would grow for ever, so with this it is written only if asked for.
    let keep = reader.parsed("CUTAPE_KEEP", meta::parse_keep);
    let around = crate::inspect::around::Options::read(&mut reader);
    let fresh_id = || {
        format!(
            "{:x}-{:x}",
            crate::clock::anchor().wall_ns,
            std::process::id()
        )
    };
    let inspect = crate::inspect::Options::read(&mut reader);
    Settings {
        out: path(&["CUTAPE_OUT", "ZLUDA_DUMP_DIR", "ZLUDA_LOG_DIR"])
            .map(|out| std::path::absolute(&out).unwrap_or(out)),
        driver: path(&["CUTAPE_DRIVER", "ZLUDA_CUDA_LIB"]),
        run_id: variable("CUTAPE_RUN_ID")
            .map_or_else(fresh_id, |id| id.to_string_lossy().into_owned()),
        text: reader.switch("CUTAPE_TEXT").unwrap_or(keep.is_none()),
        functions: function_filter,
        kernels: kernel_filter,
        major,
        minor,
        errors_are_watched: std::env::vars_os().any(|(name, _)| {
            name == "CUDA_LOG_FILE" || name.as_encoded_bytes().starts_with(b"NV_SANITIZER_")
        }),
        options: Options {
            keep,
            inject: around.inject.as_ref().map(|(text, _)| text.clone()),
            backtrace: around.backtrace.as_ref().map(Regex::to_string),
            gpu_time: around.gpu_time,
            functions,
            skip_functions,
            kernels,
            skip_kernels,
            no_modules: reader.switch("CUTAPE_NO_MODULES").unwrap_or(false),
            snapshot: inspect.snapshot.as_ref().map(|choice| choice.text.clone()),
            capture: inspect.capture.as_ref().map(|choice| choice.text.clone()),
            sync: reader.switch("CUTAPE_SYNC").unwrap_or(false),
            private_calls: reader.switch("CUTAPE_PRIVATE_CALLS").unwrap_or(false),
            compute_capability: major
                .map(|major| minor.map_or(major.to_string(), |minor| format!("{major}.{minor}"))),
        },
        inspect,
        mistakes: reader.0,
        around,
    }
}
