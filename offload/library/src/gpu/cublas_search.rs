//! Finds cuBLAS, on the system or in NVIDIA's wheel.

use super::error::{Error, Result};
use crate::os::loader::{self, Scope};
use crate::settings::SETTINGS;
use std::env;
use std::path::{Path, PathBuf};

pub fn load(driver_version: u32) -> Result<Scope> {
    if let Some(named) = &SETTINGS.cublas {
        return Scope::load(named).map_err(Error::CublasUnloadable);
    }
    (candidates(driver_version).iter())
        .find_map(|path| Scope::load(path).ok())
        .ok_or(Error::NoCublas)
}

/// The `site-packages` and `dist-packages` under a prefix such as `/usr`.
fn packages_under(prefix: &Path) -> Vec<PathBuf> {
    (prefix
        .join("lib")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten())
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
fn candidates(driver_version: u32) -> Vec<PathBuf> {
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
    let under = |variable, folder| list(variable).iter().map(|it| it.join(folder)).collect();
    let mut prefixes = [list("VIRTUAL_ENV"), list("CONDA_PREFIX")].concat();
    prefixes.extend((list("PATH").iter()).filter_map(|bin| Some(bin.parent()?.into())));
    prefixes.extend(list("HOME").iter().map(|home| home.join(".local")));
    [
        loaded.iter().filter(is_cublas).cloned().collect(),
        in_folders(list("LD_LIBRARY_PATH")),
        in_wheels([own, list("PYTHONPATH")].concat()),
        names.iter().map(|(_, name)| name.into()).collect(),
        in_folders(under("CUDA_HOME", "lib64")),
        in_folders(under("CUDA_PATH", "lib64")),
        in_folders(vec!["/usr/local/cuda/lib64".into()]),
        in_folders(under("CONDA_PREFIX", "lib")),
        in_wheels(prefixes.iter().flat_map(|it| packages_under(it)).collect()),
    ]
    .concat()
}
