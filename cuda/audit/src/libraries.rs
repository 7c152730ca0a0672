//! `--libraries`: has every look-up of a library's function give one of our thunks.
//!
//! The loader gets a copy of the library's symbol table, with other addresses. Unlike its hook for
//! bindings, that reaches programs that are built with `-fno-plt`, and needs nothing new of glibc.

use crate::elf::{LinkMap, file_name};
use crate::environment::Start;
use crate::families::{self, FAMILIES};
use crate::protocol::{LIBRARIES_VARIABLE, RECORDER_VARIABLE, STUBS_FILE};
use crate::system::{self, Identity, Text};
use crate::thunks;
use core::ffi::CStr;

pub struct Libraries {
    /// A bit for each family that is recorded.
    chosen: u32,
    /// By family, the file that its variable names.
    replacements: [Text; FAMILIES.len()],
}

impl Libraries {
    pub const NONE: Self = Self {
        chosen: 0,
        replacements: [Text::EMPTY; FAMILIES.len()],
    };

    pub fn configure(&mut self, start: &Start) {
        let Some(list) = start.variable(LIBRARIES_VARIABLE) else {
            return;
        };
        for (index, family) in FAMILIES.iter().enumerate() {
            if families::names(list).any(|word| family.answers_to(word)) {
                self.chosen |= 1 << index;
                if let Some(path) = family.variable.and_then(|name| start.variable(name)) {
                    self.replacements[index].set(&[path]);
                }
            }
        }
        let recorder = start.variable(RECORDER_VARIABLE).unwrap_or_default();
        let folder = &recorder[..recorder.len() - file_name(recorder).len()];
        // SAFETY: the auditor's constructor runs before any thunk can.
        unsafe { thunks::set_stubs_path(&[folder, STUBS_FILE.as_bytes()]) };
    }

    fn chosen(&self) -> impl Iterator<Item = usize> {
        (0..FAMILIES.len()).filter(|index| self.chosen >> index & 1 == 1)
    }

    /// The file that the user has named for a library that is asked for.
    pub fn replacement(&self, name: &CStr) -> Option<&CStr> {
        let is_asked = |&index: &usize| {
            let found = FAMILIES[index].version_in(file_name(name.to_bytes()));
            found.is_some_and(|(version, is_part)| {
                !is_part && (version.is_empty() || FAMILIES[index].describes(version))
            })
        };
        let paths = self
            .chosen()
            .filter(is_asked)
            .map(|index| &self.replacements[index]);
        { paths }.find(|path| !path.is_empty()).map(Text::get)
    }

    /// The family of a library, and whether that one's header describes it.
    fn family(&self, library: &LinkMap) -> Option<(usize, bool)> {
        let is_named = |&index: &usize| {
            let path = self.replacements[index].get();
            !path.is_empty()
                && (file_name(library.name().to_bytes()) == path.to_bytes()
                    || Identity::of(path)
                        .is_some_and(|one| Some(one) == Identity::of(library.name())))
        };
        let file = library.soname().unwrap_or(library.name());
        let file = file_name(file.to_bytes());
        let by_file = self
            .chosen()
            .filter_map(|index| match FAMILIES[index].version_in(file)? {
                // NVIDIA's own libraries all have a version.
                ([], _) => None,
                (version, _) => Some((index, FAMILIES[index].describes(version))),
            });
        let by_file = by_file.max_by_key(|(_, is_described)| *is_described);
        (by_file.filter(|(_, is_described)| *is_described))
            .or_else(|| Some((self.chosen().find(is_named)?, true)))
            .or(by_file)
    }

    /// Takes a library of the program's that has just been mapped.
    ///
    /// # Safety
    /// The loader must not have relocated it yet, and must be holding its lock.
    pub unsafe fn opened(&self, library: &mut LinkMap) {
        if self.chosen == 0 {
            return;
        }
        // SAFETY: the caller's obligation.
        unsafe { thunks::notice(library) };
        let Some((family, is_described)) = self.family(library) else {
            return;
        };
        let (owner, prefix) = (
            &raw const *library as usize,
            FAMILIES[family].prefix.as_bytes(),
        );
        let mut is_whole = true;
        let replace = |name: &'static CStr, real| {
            name.to_bytes().starts_with(prefix).then_some(())?;
            // SAFETY: the caller's obligation.
            let thunk = unsafe { thunks::take(owner, name, real, is_described.then_some(family)) };
            is_whole &= thunk.is_some();
            thunk
        };
        // SAFETY: the caller's obligation.
        if unsafe { library.replace_functions(replace) }.is_none() || !is_whole {
            system::write_to_stderr("cutape: --libraries cannot record every call of ");
            system::write_to_stderr(FAMILIES[family].name);
            system::write_to_stderr("\n");
        }
    }

    /// Takes a library that is about to be unloaded.
    ///
    /// # Safety
    /// The loader must be holding its lock.
    pub unsafe fn closed(&self, library: &LinkMap) {
        if self.chosen != 0 {
            // SAFETY: the caller's obligation.
            unsafe { thunks::give_back(&raw const *library as usize) };
        }
    }
}
