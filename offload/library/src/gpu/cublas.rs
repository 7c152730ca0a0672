//! Finds cuBLAS, on the system or in NVIDIA's wheel, and calls it.

use super::driver::Result;
use crate::call::{Call, Words};
use crate::loader::{self, Scope};
use crate::settings::SETTINGS;
use blas_shared::routines::Routine;
use std::env;
use std::path::{Path, PathBuf};

const DEFAULT_MATH: usize = 0;
const TF32_MATH: usize = 3;

pub struct Cublas {
    library: Scope,
    handle: usize,
    /// By routine; 0 until it is looked up.
    functions: [usize; Routine::LIMIT],
}

/// The `site-packages` and `dist-packages` under a prefix such as `/usr`.
fn packages_under(prefix: &Path) -> Vec<PathBuf> {
    let entries = prefix
        .join("lib")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|it| python.path().join(it)))
        .collect()
}

fn list(variable: &str) -> Vec<PathBuf> {
    let all = env::var_os(variable).unwrap_or_default();
    env::split_paths(&all)
        .filter(|path| path.is_absolute())
        .collect()
}

/// Best first. A Python program gets its own wheel, which a package that it imports later may need.
fn candidates(driver_version: i32) -> Vec<PathBuf> {
    let names: Vec<_> = (11..=driver_version / 1000)
        .rev()
        .map(|major| (major, format!("libcublas.so.{major}")))
        .collect();
    let in_wheels = |packages: Vec<PathBuf>| {
        let files = packages.iter().flat_map(|folder| {
            names.iter().flat_map(move |(major, name)| {
                [format!("cu{major}"), "cublas".into()]
                    .map(|wheel| folder.join("nvidia").join(wheel).join("lib").join(name))
            })
        });
        files.filter(|file| file.is_file()).collect::<Vec<_>>()
    };
    let in_folders = |folders: Vec<PathBuf>| {
        let files = (folders.iter()).flat_map(|folder| names.iter().map(|it| folder.join(&it.1)));
        files.filter(|file| file.is_file()).collect::<Vec<_>>()
    };
    let loaded: Vec<_> = loader::objects().into_iter().map(|it| it.path).collect();
    let is_cublas = |path: &&PathBuf| names.iter().any(|(_, name)| path.ends_with(name));
    let is_packages =
        |path: &&Path| path.ends_with("site-packages") || path.ends_with("dist-packages");
    let mut own: Vec<PathBuf> = (loaded.iter())
        .filter_map(|path| Some(path.ancestors().find(is_packages)?.into()))
        .collect();
    own.dedup();
    let mut prefixes = [list("VIRTUAL_ENV"), list("CONDA_PREFIX")].concat();
    prefixes.extend(
        list("PATH")
            .iter()
            .filter_map(|bin| Some(bin.parent()?.into())),
    );
    prefixes.extend(list("HOME").iter().map(|home| home.join(".local")));
    let toolkits = [
        list("CUDA_HOME"),
        list("CUDA_PATH"),
        vec!["/usr/local/cuda".into()],
    ]
    .concat();
    [
        loaded.iter().filter(is_cublas).cloned().collect(),
        in_folders(list("LD_LIBRARY_PATH")),
        in_wheels([own, list("PYTHONPATH")].concat()),
        names.iter().map(|(_, name)| name.into()).collect(),
        in_folders(toolkits.iter().map(|it| it.join("lib64")).collect()),
        in_folders(
            list("CONDA_PREFIX")
                .iter()
                .map(|it| it.join("lib"))
                .collect(),
        ),
        in_wheels(prefixes.iter().flat_map(|it| packages_under(it)).collect()),
    ]
    .concat()
}

fn check(name: &str, status: i32) -> Result {
    let meaning = match status {
        0 => return Ok(()),
        1 => "NOT_INITIALIZED",
        3 => "ALLOC_FAILED",
        7 => "INVALID_VALUE",
        8 => "ARCH_MISMATCH",
        11 => "MAPPING_ERROR",
        13 => "EXECUTION_FAILED",
        14 => "INTERNAL_ERROR",
        15 => "NOT_SUPPORTED",
        _ => return Err(format!("{name} returned {status}")),
    };
    Err(format!("{name} returned CUBLAS_STATUS_{meaning}"))
}

impl Cublas {
    pub fn find(driver_version: i32) -> Result<Scope> {
        if let Some(named) = &SETTINGS.cublas {
            return Scope::load(named).map_err(|why| format!("cuBLAS cannot be loaded: {why}"));
        }
        (candidates(driver_version).iter())
            .find_map(|path| Scope::load(path).ok())
            .ok_or_else(|| {
                "cuBLAS was not found; `pip install nvidia-cublas`, or name it with --cublas or CUTAPE_OFFLOAD_CUBLAS".into()
            })
    }

    /// Needs the context.
    pub fn start(library: Scope, stream: usize) -> Result<Self> {
        let call = |name: &str, arguments: &[usize]| {
            let function = library.find(name).ok_or(format!("cuBLAS lacks {name}"))?;
            // SAFETY: the three calls below follow the header.
            check(name, unsafe { Words::of(arguments).pass_to(function) })
        };
        let mut handle = 0usize;
        call("cublasCreate_v2", &[&raw mut handle as usize])?;
        call("cublasSetStream_v2", &[handle, stream])?;
        let math = if SETTINGS.tf32 {
            TF32_MATH
        } else {
            DEFAULT_MATH
        };
        call("cublasSetMathMode", &[handle, math])?;
        Ok(Self {
            library,
            handle,
            functions: [0; Routine::LIMIT],
        })
    }

    /// Starts a call whose arrays are on the device. One that returns a number also ends here.
    pub fn launch(&mut self, call: &Call) -> Result<[u64; 2]> {
        let function = &mut self.functions[usize::from(call.routine.0)];
        if *function == 0 {
            let name = call.routine.cublas_name();
            *function = (self.library.find(&name)).ok_or(format!("cuBLAS lacks {name}"))?;
        }
        let mut result = [0; 2];
        // SAFETY: it is the routine's counterpart.
        match unsafe { call.run_cublas(*function, self.handle, &mut result) } {
            0 => Ok(result),
            status => check(&call.routine.cublas_name(), status).map(|()| result),
        }
    }
}
