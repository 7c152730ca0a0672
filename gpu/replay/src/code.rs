//! Chooses, checks and loads the module to run.

use crate::error::{CodeError, Error};
use crate::gpu::Gpu;
use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_image::{ImageKind, Member, MemberKind};
use cuda_types::{CUfunction, CUjit_option, CUmodule, CUresult};
use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use trace_format::capsule::{Capsule, Launch};

/// The `CUjit_option`s whose values are numbers. Any other could be taken for a pointer.
const NUMERIC_JIT_OPTIONS: [u32; 13] = [0, 1, 7, 11, 13, 14, 21, 22, 23, 24, 31, 32, 33];
const LOG_BYTES: usize = 16 << 10;

/// An image whose stated sizes hold, so that the driver will not read past it.
pub struct Code {
    /// With a NUL at the end.
    image: Vec<u8>,
    /// What messages call it.
    name: String,
}

/// The compiler options of a launch that can be given again.
pub fn jit_options(launch: &Launch) -> impl Iterator<Item = (u32, u64)> {
    let options = launch.jit_options.iter().copied();
    options.filter(|(option, _)| NUMERIC_JIT_OPTIONS.contains(option))
}

/// What an image holds, such as `cubin for sm_80`, with each kind once.
pub fn architectures(image: &[u8]) -> Vec<String> {
    let describe = |member: &Member| match &member.architecture {
        Some(architecture) => format!("{} for {architecture}", member.kind),
        None => member.kind.to_string(),
    };
    let mut kinds: Vec<_> = cuda_image::members(image)
        .members
        .iter()
        .map(describe)
        .collect();
    kinds.sort();
    kinds.dedup();
    kinds
}

/// Whether this is a cubin that a GPU of this capability may run.
pub fn is_native(member: &Member, [major, minor]: [u32; 2]) -> bool {
    let number = |name: &str| {
        name.trim_matches(|c: char| !c.is_ascii_digit())
            .parse::<u32>()
            .ok()
    };
    let target = member.architecture.as_deref().and_then(number);
    member.kind == MemberKind::Elf && target.is_none_or(|sm| sm / 10 == major && sm % 10 <= minor)
}

impl Code {
    pub(crate) fn recorded(capsule: &Capsule) -> Result<Self, Error> {
        Self::new(capsule.code()?, "its module".into())
    }

    /// Reads PTX, a cubin or a fatbin.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let read = || match path.metadata()? {
            about if !about.is_file() => Err(std::io::Error::other("it is not a plain file")),
            about if about.len() > trace_format::capsule::limits::CODE_BYTES => {
                Err(std::io::ErrorKind::FileTooLarge.into())
            }
            _ => std::fs::read(path),
        };
        let image = read().map_err(|cause| CodeError::Unreadable(name.clone(), cause))?;
        Self::new(image, name)
    }

    /// Fails if it has this kernel with parameters at other offsets, or of other sizes.
    pub fn check_parameters(
        &self,
        kernel: &str,
        recorded: Vec<(u32, u32)>,
    ) -> Result<(), CodeError> {
        match self.parameters(kernel) {
            Some(found) if found != recorded => Err(CodeError::OtherParameters {
                module: self.name.clone(),
                kernel: kernel.into(),
                found,
                recorded,
            }),
            _ => Ok(()),
        }
    }

    /// A module to run in place of the recorded one. Its kernel must take the same parameters.
    pub(crate) fn swapped(path: &Path, launch: &Launch) -> Result<Self, Error> {
        let code = Self::read(path)?;
        let recorded: Vec<_> = launch
            .parameters
            .iter()
            .map(|p| (p.offset, p.size))
            .collect();
        if !recorded.is_empty() || launch.arguments.is_empty() {
            code.check_parameters(&launch.kernel, recorded)?;
        }
        Ok(code)
    }

    pub(crate) fn new(mut image: Vec<u8>, name: String) -> Result<Self, Error> {
        let kind = cuda_image::classify(&image);
        if !matches!(kind, ImageKind::Ptx | ImageKind::Cubin | ImageKind::Fatbin) {
            return Err(CodeError::UnknownFormat(name).into());
        }
        if let Some(problem) = cuda_image::members(&image).problems.into_iter().next() {
            return Err(CodeError::Damaged(name, problem).into());
        }
        image.push(0);
        Ok(Self { image, name })
    }

    /// Its bytes.
    pub fn image(&self) -> &[u8] {
        &self.image[..self.image.len() - 1]
    }

    fn parameters(&self, kernel: &str) -> Option<Vec<(u32, u32)>> {
        cuda_image::members(self.image())
            .members
            .iter()
            .find_map(|member| {
                let contents = member.contents().ok()?;
                if member.kind == MemberKind::Ptx {
                    let mut kernels = ptx_parser::kernel_signatures(&contents).into_iter();
                    let found = kernels.find(|found| found.name == kernel)?;
                    return Some(found.params.iter().map(|p| (p.offset, p.size)).collect());
                }
                let mut kernels = cuda_image::kernels(&contents).ok()?.into_iter();
                let found = kernels.find(|found| found.name == kernel)?;
                Some(found.params.iter().map(|p| (p.offset, p.size)).collect())
            })
    }

    /// Drivers answer a foreign architecture with any of several errors, so it is named here.
    pub(crate) fn check_architecture(
        &self,
        device: &trace_format::capsule::Device,
    ) -> Result<(), Error> {
        let may_run = |member: &Member| {
            member.kind != MemberKind::Elf || is_native(member, device.capability)
        };
        if cuda_image::members(self.image())
            .members
            .iter()
            .any(may_run)
        {
            return Ok(());
        }
        Err(CodeError::OtherArchitecture {
            module: self.name.clone(),
            holds: architectures(self.image()).join(", "),
            gpu: device.name.clone(),
            capability: device.capability,
        }
        .into())
    }

    pub(crate) fn load<'a>(&self, gpu: &'a Gpu, launch: &Launch) -> Result<Module<'a>, Error> {
        let mut log = vec![0_u8; LOG_BYTES + 1];
        let logging = [
            (
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
                log.as_mut_ptr().cast(),
            ),
            (
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                LOG_BYTES as *mut c_void,
            ),
        ];
        let recorded =
            jit_options(launch).map(|(option, value)| (CUjit_option(option), value as _));
        let (mut options, mut values): (Vec<_>, Vec<_>) = recorded.chain(logging).unzip();
        let (image, count) = (self.image.as_ptr().cast(), options.len() as u32);
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the image is whole and ends in a NUL, both lists have `count` entries, and the
        // only pointer among the values is the log, with its size.
        let loaded = unsafe {
            let load = |module| gpu.cuModuleLoadDataEx(module, image, count, options, values);
            gpu.make(load, Driver::cuModuleUnload)
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        let handle =
            loaded.map_err(|failure| self.unloadable(gpu, failure, &log.to_string_lossy()))?;
        Ok(Module { gpu, handle })
    }

    /// The kernel in a module that was loaded from this code.
    pub(crate) fn function(&self, module: Module, kernel: &str) -> Result<CUfunction, CodeError> {
        module.function(kernel).map_err(|failure| {
            match failure.status().is(CUresult::CUDA_ERROR_NOT_FOUND) {
                true => CodeError::NoKernel {
                    module: self.name.clone(),
                    kernel: kernel.into(),
                },
                // With lazy loading, this is the call that loads.
                false => self.unloadable(module.gpu, failure, ""),
            }
        })
    }

    fn unloadable(&self, gpu: &Gpu, failure: CallError, log: &str) -> CodeError {
        let [major, minor] = gpu.about.capability;
        CodeError::Unloadable {
            module: format!("{} ({})", self.name, architectures(self.image()).join(", ")),
            gpu: format!("{} (sm_{major}{minor})", gpu.about.name),
            failure,
            log: log.lines().take(3).map(Into::into).collect(),
        }
    }
}

/// Code that stays loaded as long as its GPU is open.
#[derive(Clone, Copy)]
pub struct Module<'a> {
    gpu: &'a Gpu,
    handle: CUmodule,
}

impl Module<'_> {
    pub(crate) fn function(self, name: &str) -> Result<CUfunction, CallError> {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the module is loaded, and the name is a C string.
        output(|f| unsafe { self.gpu.cuModuleGetFunction(f, self.handle, name.as_ptr()) })
    }

    /// The address and size of a variable.
    pub fn variable(self, name: &str) -> Option<(u64, u64)> {
        let (name, mut address, mut size) = (CString::new(name).ok()?, 0, 0);
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe {
            (self.gpu).cuModuleGetGlobal_v2(&mut address, &mut size, self.handle, name.as_ptr())
        }
        .ok()?;
        Some((address, size as u64))
    }
}
