//! Reads the settings from variables, and answers what depends on more than one option.

use crate::row::{Mistake, Reader};
use crate::table::{Settings, Stored};
use crate::value::{Capability, MarkChoice, Value};
use regex::Regex;
use std::ffi::OsString;

/// ZLUDA's variable that changes only the major number of the compute capability. It has no flag.
pub const MAJOR_ONLY_VARIABLE: &str = "ZLUDA_OVERRIDE_COMPUTE_CAPABILITY_MAJOR";

impl<Rules: Value<Stored = String>> Settings<Rules> {
    /// Reads the variables that `look_up` gives.
    pub fn read(look_up: &dyn Fn(&str) -> Option<OsString>) -> (Self, Vec<Mistake>) {
        let mistakes = Vec::new();
        let mut reader = Reader { look_up, mistakes };
        let mut settings = Self::read_rows(&mut reader);
        settings.compute_capability = settings.compute_capability.or_else(|| {
            reader.variable(MAJOR_ONLY_VARIABLE, |text| {
                let major = text.to_string_lossy().trim().parse()?;
                Ok(Capability { major, minor: None })
            })
        });
        if settings.lean {
            (settings.no_python, settings.no_nvtx) = (true, true);
            settings.marks.get_or_insert(MarkChoice::Off);
        }
        (settings, reader.mistakes)
    }

    /// Reads this process's variables. The paths that are used later become absolute, since the
    /// program may change directory.
    pub fn from_environment() -> (Self, Vec<Mistake>) {
        let (mut settings, mistakes) = Self::read(&crate::environment::variables());
        let out = settings.out.as_mut().map(|folder| &mut folder.0);
        // A bare name that is no file here is the loader's to find.
        let second_driver = (settings.side_by_side.as_mut())
            .map(|library| &mut library.0)
            .filter(|path| path.components().count() > 1 || path.exists());
        for path in out.into_iter().chain(second_driver) {
            if let Ok(absolute) = std::path::absolute(&*path) {
                *path = absolute;
            }
        }
        (settings, mistakes)
    }

    /// Whether the text log is written. With `keep` or `lean` it must be asked for.
    pub fn writes_text(&self) -> bool {
        self.text.unwrap_or(self.keep.is_none() && !self.lean)
    }

    /// Whether the blocks of a caching allocator are followed. Options that work on tensors need them.
    pub fn follows_blocks(&self) -> bool {
        !self.lean
            || self.replayable
            || self.checksums.is_some()
            || self.snapshot.is_some()
            || self.capture.is_some()
            || self.side_by_side.is_some()
    }

    /// Picks the functions that are recorded.
    pub fn function_filter(&self) -> Filter<'_> {
        Filter {
            only: self.functions.as_ref(),
            skip: self.skip_functions.as_ref(),
        }
    }

    /// Picks the kernels whose launches are recorded.
    pub fn kernel_filter(&self) -> Filter<'_> {
        Filter {
            only: self.kernels.as_ref(),
            skip: self.skip_kernels.as_ref(),
        }
    }
}

/// Picks names by regex.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    only: Option<&'a Regex>,
    skip: Option<&'a Regex>,
}

impl Filter<'_> {
    /// Whether it was given no regex, and so passes everything.
    pub fn is_empty(self) -> bool {
        self.only.is_none() && self.skip.is_none()
    }

    /// Whether something that goes by these names is recorded.
    pub fn passes(self, names: &[impl AsRef<str>]) -> bool {
        let matches = |regex: &Regex| names.iter().any(|name| regex.is_match(name.as_ref()));
        self.only.is_none_or(matches) && !self.skip.is_some_and(matches)
    }
}

impl Stored {
    /// Whether some calls were left out on purpose.
    pub fn filtered(&self) -> bool {
        self.filters_functions() || self.filters_kernels() || self.from_profiler
    }

    /// Whether calls were left out by the name of their function.
    pub fn filters_functions(&self) -> bool {
        self.functions.is_some() || self.skip_functions.is_some()
    }

    /// Whether launches were left out by the name of their kernel.
    pub fn filters_kernels(&self) -> bool {
        self.kernels.is_some() || self.skip_kernels.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any text type can stand in for the rules.
    fn read(variables: &[(&str, &str)]) -> (Settings<Regex>, Vec<String>) {
        let (settings, mistakes) = Settings::read(&|wanted| {
            let found = variables.iter().find(|(name, _)| *name == wanted);
            found.map(|(_, value)| value.into())
        });
        (settings, mistakes.iter().map(Mistake::to_string).collect())
    }

    #[test]
    fn without_variables_every_option_has_its_default() {
        let (settings, mistakes) = read(&[("CUTAPE_KEEP", "")]);
        assert!(mistakes.is_empty());
        assert_eq!(settings.stored(), Stored::default());
        assert_eq!(settings.snapshot_budget.0, 1 << 30);
        assert_eq!(settings.capture_budget.0, 4 << 30);
        assert!(settings.writes_text());
    }

    #[test]
    fn an_alias_counts_only_without_the_own_variable() {
        let (settings, _) = read(&[
            ("ZLUDA_LOG_DIR", "log"),
            ("CUTAPE_DRIVER", "own"),
            ("ZLUDA_CUDA_LIB", "alias"),
            (MAJOR_ONLY_VARIABLE, "7"),
        ]);
        assert_eq!(settings.out.stored().unwrap(), "log");
        assert_eq!(settings.driver.stored().unwrap(), "own");
        assert_eq!(settings.stored().compute_capability.unwrap(), "7");
    }

    #[test]
    fn a_wrong_value_is_named_and_ignored() {
        let (settings, mistakes) = read(&[
            ("CUTAPE_KEEP", "1M"),
            ("CUTAPE_KERNELS", "("),
            ("CUTAPE_SNAPSHOT", "a@b@2-"),
            ("CUTAPE_CAPTURE", "a@0"),
        ]);
        let expected = [
            "CUTAPE_KERNELS is ignored: error: unclosed group",
            "CUTAPE_CAPTURE is ignored: @0 names no launch: they count from 1, as in @3, @3-5 or @3-",
        ];
        assert_eq!(mistakes, expected);
        let stored = Stored {
            keep: Some(1 << 20),
            snapshot: Some("a@b@2-".into()),
            ..Stored::default()
        };
        assert_eq!(settings.stored(), stored);
        assert!(!settings.writes_text());
        assert_eq!(settings.snapshot.unwrap().launches, Some(2..=u64::MAX));
    }
}
