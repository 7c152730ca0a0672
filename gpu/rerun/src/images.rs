//! Gives each load its code: the recorded image, or the one that stands in for it.

use crate::Error;
use crate::arguments::{Arguments, code_argument};
use cuda_api::{Call, Role};
use foldhash::HashMap;
use replay::Code;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use trace_format::read::Process;

pub struct Images<'a> {
    process: &'a Process,
    swapped: &'a BTreeMap<u32, PathBuf>,
    /// By file, each with its length and a NUL after it. A driver may read them at any later time.
    loaded: HashMap<PathBuf, (Vec<u128>, u64)>,
    path: CString,
}

impl<'a> Images<'a> {
    pub fn new(process: &'a Process, swapped: &'a BTreeMap<u32, PathBuf>) -> Self {
        Self {
            process,
            swapped,
            loaded: HashMap::default(),
            path: CString::default(),
        }
    }

    /// Fails unless each stand-in is for a module of the trace, and fits its kernels.
    pub fn check_swapped(&self) -> Result<(), Error> {
        let catalog = &self.process.catalog;
        for (number, path) in self.swapped {
            if !catalog.modules.contains_key(number) {
                return Err(
                    format!("it has no module {number}; `cutape summary` lists them").into(),
                );
            }
            let code = Code::read(path)?;
            for kernel in catalog
                .kernels
                .values()
                .filter(|kernel| kernel.module == Some(*number))
            {
                if let Some(params) = &kernel.params {
                    let recorded = params.iter().map(|one| (one.offset, one.size)).collect();
                    code.check_parameters(&kernel.name, recorded)
                        .map_err(replay::Error::from)?;
                }
            }
        }
        Ok(())
    }

    /// The file with a call's code. With `checks`, its contents must be those that were saved.
    pub fn file(&self, call: &Call, checks: bool) -> Result<PathBuf, String> {
        let module = call
            .module()
            .and_then(|number| self.process.catalog.modules.get(&number));
        let module = module.ok_or("its code is not in the catalog")?;
        if let Some(path) = self.swapped.get(&module.number) {
            return Ok(path.clone());
        }
        let path = self
            .process
            .image_path(module)
            .filter(|path| path.is_file());
        let path =
            path.ok_or_else(|| format!("the image of module {} is missing", module.number))?;
        match !checks
            || std::fs::File::open(&path)
                .and_then(|file| module.has_contents(file))
                .unwrap_or(false)
        {
            true => Ok(path),
            false => Err(format!("the image of module {} is damaged", module.number)),
        }
    }

    fn load(&mut self, path: &Path) -> Result<(u64, u64), String> {
        if !self.loaded.contains_key(path) {
            let bytes = std::fs::read(path)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
            let mut aligned = vec![0u128; bytes.len() / 16 + 1];
            bytemuck::cast_slice_mut(&mut aligned)[..bytes.len()].copy_from_slice(&bytes);
            self.loaded
                .insert(path.to_owned(), (aligned, bytes.len() as u64));
        }
        let (image, length) = &self.loaded[path];
        Ok((image.as_ptr() as u64, *length))
    }

    /// Fills in the argument that gives a call its code, if it has one.
    pub fn give(&mut self, call: &Call, arguments: &mut Arguments) -> Result<(), String> {
        let Some(argument) = code_argument(call) else {
            return Ok(());
        };
        let path = self.file(call, false)?;
        let is_file = |role: &Role| matches!(role, Role::LoadFile(..) | Role::LinkFile(..));
        if call.function.roles.iter().any(is_file) {
            self.path = CString::new(path.into_os_string().into_vec()).unwrap_or_default();
            arguments.set_word(argument, self.path.as_ptr() as u64);
            return Ok(());
        }
        let (address, length) = self.load(&path)?;
        arguments.set_word(argument, address);
        for role in call.function.roles {
            if let Role::LinkImage(_, _, size) = *role {
                // The size of PTX may count its NUL.
                let has_nul = call.word(size) == length + 1;
                arguments.set_word(size, length + u64::from(has_nul));
            }
        }
        Ok(())
    }
}
