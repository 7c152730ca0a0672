//! Chooses, checks and loads the module to run.

use crate::Error;
use crate::cuda::{Failure, Gpu, Handle, output};
use cuda_image::{ImageKind, Member, MemberKind};
use cuda_types::CUjit_option;
use std::ffi::{CStr, CString};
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
    pub fn recorded(capsule: &Capsule) -> Result<Self, Error> {
        Self::new(capsule.code()?, "its module".into())
    }

    /// A module to run in place of the recorded one. Its kernel must take the same parameters.
    pub fn swapped(path: &Path, launch: &Launch) -> Result<Self, Error> {
        let name = path.display().to_string();
        let read = || match path.metadata()? {
            about if !about.is_file() => Err(std::io::Error::other("it is not a plain file")),
            about if about.len() > trace_format::capsule::limits::CODE_BYTES => {
                Err(std::io::ErrorKind::FileTooLarge.into())
            }
            _ => std::fs::read(path),
        };
        let image = read().map_err(|cause| Error::Code(format!("cannot read {name}: {cause}")))?;
        let code = Self::new(image, name)?;
        let recorded: Vec<_> = launch
            .parameters
            .iter()
            .map(|p| (p.offset, p.size))
            .collect();
        let is_known = !recorded.is_empty() || launch.arguments.is_empty();
        match code.parameters(&launch.kernel) {
            Some(found) if is_known && found != recorded => Err(Error::Code(format!(
                "{} takes other parameters in {}: their offsets and sizes are {found:?}, and \
                 those recorded are {recorded:?}",
                launch.kernel, code.name
            ))),
            _ => Ok(code),
        }
    }

    pub fn new(mut image: Vec<u8>, name: String) -> Result<Self, Error> {
        let kind = cuda_image::classify(&image);
        if !matches!(kind, ImageKind::Ptx | ImageKind::Cubin | ImageKind::Fatbin) {
            return Err(Error::Code(format!(
                "{name} is not PTX, a cubin or a fatbin"
            )));
        }
        if let Some(problem) = cuda_image::members(&image).problems.first() {
            return Err(Error::Code(format!("{name} is damaged: {problem}")));
        }
        image.push(0);
        Ok(Self { image, name })
    }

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
    pub fn check_architecture(&self, device: &trace_format::capsule::Device) -> Result<(), Error> {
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
        let [major, minor] = device.capability;
        Err(Error::Code(format!(
            "{} is for another GPU architecture and has no PTX: it holds {}, and {} is \
             sm_{major}{minor}; replay on a GPU that fits, or give other code with --module",
            self.name,
            architectures(self.image()).join(", "),
            device.name
        )))
    }

    pub fn load(&self, gpu: &Gpu, launch: &Launch) -> Result<Handle, Error> {
        let mut log = vec![0_u8; LOG_BYTES + 1];
        let logging = [
            (
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER.0,
                log.as_mut_ptr() as u64,
            ),
            (
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES.0,
                LOG_BYTES as u64,
            ),
        ];
        let (mut options, mut values): (Vec<_>, Vec<_>) =
            jit_options(launch).chain(logging).unzip();
        let (image, count) = (self.image.as_ptr(), options.len() as u32);
        // SAFETY: the image is whole and ends in a NUL, both lists have `count` entries, and the
        // only pointer among the values is the log, with its size.
        let loaded = output(|module| unsafe {
            gpu.cuModuleLoadDataEx(
                module,
                image,
                count,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        });
        let module = loaded.map_err(|failure| {
            let log = CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy();
            let lines: Vec<_> = log.lines().take(3).collect();
            self.unloadable(gpu, failure, &lines)
        })?;
        gpu.later(move |cuda| cuda.cuModuleUnload(module));
        Ok(module)
    }

    pub fn function(&self, gpu: &Gpu, module: Handle, kernel: &str) -> Result<Handle, Error> {
        let name = CString::new(kernel).unwrap_or_default();
        // SAFETY: the name is a C string.
        let found = output(|f| unsafe { gpu.cuModuleGetFunction(f, module, name.as_ptr()) });
        found.map_err(|failure| match cuda_types::CUresult(failure.status) {
            cuda_types::CUresult::CUDA_ERROR_NOT_FOUND => {
                Error::Code(format!("{} has no kernel called {kernel}", self.name))
            }
            // With lazy loading, this is the call that loads.
            _ => self.unloadable(gpu, failure, &[]),
        })
    }

    fn unloadable(&self, gpu: &Gpu, failure: Failure, log: &[&str]) -> Error {
        let [major, minor] = gpu.about.capability;
        Error::Code(format!(
            "cannot load {} ({}) on {} (sm_{major}{minor}): {failure}{}",
            self.name,
            architectures(self.image()).join(", "),
            gpu.about.name,
            log.iter()
                .map(|line| format!("; {line}"))
                .collect::<String>()
        ))
    }
}

/// The address and size of a module's variable.
pub fn variable(gpu: &Gpu, module: Handle, name: &str) -> Option<(u64, u64)> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string.
    output(|(address, size): &mut (u64, u64)| unsafe {
        gpu.cuModuleGetGlobal_v2(address, size, module, name.as_ptr())
    })
    .ok()
}
