//! Builds the release binary, and the wheel and the archive that are handed to users.

mod archive;
mod old_glibc;

use crate::workspace;
use anyhow::Result;
use old_glibc::Processor;
use std::path::PathBuf;
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// The target to build for; another than this machine's needs its gcc and Rust's library
    #[arg(long, default_value_t = Processor::HOST.triple())]
    target: String,

    /// Pack this cutape, and build none. The wheel's tag says which glibc it needs
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,

    /// For another target: a cutape that runs here, for completions and man pages [default: build one]
    #[arg(long, value_name = "FILE")]
    host_binary: Option<PathBuf>,
}

/// Naming this folder to cargo keeps its configuration from putting the binary elsewhere.
fn target_folder() -> Result<PathBuf> {
    Ok(match std::env::var_os("CARGO_TARGET_DIR") {
        Some(folder) => std::path::absolute(folder)?,
        None => workspace::root().join("target"),
    })
}

/// Builds `cutape`, and returns its path, which is in this folder of the target folder.
fn build(cargo: &mut Command, flags: &[&str], folder: &str) -> Result<PathBuf> {
    let target = target_folder()?;
    let command = cargo.args(["build", "--locked", "--package", "cutape"]);
    workspace::execute(command.args(flags).arg("--target-dir").arg(&target))?;
    Ok(target.join(folder).join("cutape"))
}

/// Builds `cutape` in release for this machine, and returns its path.
pub fn build_release() -> Result<PathBuf> {
    build(&mut workspace::cargo(), &["--release"], "release")
}

pub fn run(options: &Options) -> Result<()> {
    let (root, triple) = (workspace::root(), &options.target);
    let processor = Processor::of(triple)?;
    let mut packer = Command::new("python3");
    packer.arg(root.join("python/backend/cutape_build.py"));
    let cutape = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => {
            packer.args(["--require", &processor.wheel_tag()]);
            let mut cargo = workspace::cargo();
            processor.use_old_glibc(&mut cargo, &target_folder()?)?;
            let flags = ["--release", "--target", triple];
            build(&mut cargo, &flags, &format!("{triple}/release"))?
        }
    };
    let runnable = match &options.host_binary {
        Some(binary) => std::path::absolute(binary)?,
        None if processor == Processor::HOST => cutape.clone(),
        None => build(&mut workspace::cargo(), &[], "debug")?,
    };
    workspace::execute(packer.arg(&cutape).arg("--out").arg(root.join("dist")))?;
    let archive = archive::write(&cutape, &runnable, processor.name, &root)?;
    println!("{}", archive.display());
    Ok(())
}
