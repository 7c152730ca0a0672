//! Regenerates the declarations of the driver and of the libraries from the headers in NVIDIA's wheels.

use crate::workspace;
use anyhow::Result;

#[cfg(feature = "bindgen")]
mod generate;
#[cfg(feature = "bindgen")]
mod sources;

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if the committed files are stale
    #[arg(long)]
    check: bool,

    /// Only these, such as driver or cublas [default: all, for which 3 GB are downloaded]
    names: Vec<String>,
}

/// Starts again with the `bindgen` feature, which only this chore needs.
#[cfg(not(feature = "bindgen"))]
pub fn run(options: &Options) -> Result<()> {
    workspace::execute(
        workspace::cargo()
            .args(["run", "--quiet", "--package", "xtask"])
            .args(["--features", "bindgen", "--", "bindgen"])
            .args(options.check.then_some("--check"))
            .args(&options.names),
    )
}

#[cfg(feature = "bindgen")]
pub fn run(options: &Options) -> Result<()> {
    for name in &options.names {
        let is_known = sources::ALL.iter().any(|source| source.name == name);
        anyhow::ensure!(is_known, "{name} is not in xtask/src/bindings/sources.rs");
    }
    let is_chosen = |name| options.names.is_empty() || options.names.iter().any(|one| one == name);
    let root = workspace::root();
    (sources::ALL.iter().filter(|source| is_chosen(source.name)))
        .try_for_each(|source| generate::files(&root, source, options.check))
}
