//! Reads the PTX files that a chore is given.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Files {
    /// PTX files, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl Files {
    pub fn read(&self) -> Result<Vec<File>> {
        let mut paths = Vec::new();
        for path in &self.paths {
            match fs::read_dir(path) {
                Ok(entries) => paths.extend(
                    entries
                        .flatten()
                        .map(|entry| entry.path())
                        .filter(|path| path.extension() == Some("ptx".as_ref())),
                ),
                Err(_) => paths.push(path.clone()),
            }
        }
        paths.sort();
        ensure!(!paths.is_empty(), "found no .ptx file");
        let read = |path: PathBuf| {
            let bytes =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(File {
                text: ptx_parser::decode(&bytes).into_owned(),
                path,
            })
        };
        paths.into_iter().map(read).collect()
    }
}
