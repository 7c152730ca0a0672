//! Builds for aarch64 on an x86-64 machine, and runs the tests under qemu.

use crate::workspace;
use anyhow::Result;
use std::process::Command;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const SETTING: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU";

/// The starts of names of end-to-end tests, each on a line. Those after a `-` are left out.
const CHOSEN: &str = include_str!("../../tests/arm/chosen.txt");

#[derive(clap::Args)]
pub struct Options {
    /// Run the end-to-end tests whose names hold one of these, not those in tests/arm/chosen.txt
    filters: Vec<String>,
}

fn cargo(subcommand: &str) -> Command {
    let mut cargo = workspace::cargo();
    // The same packages in each step give the same features, so nothing is built twice.
    cargo
        .args([subcommand, "--locked", "--workspace", "--target", TARGET])
        .env(format!("{SETTING}_LINKER"), "aarch64-linux-gnu-gcc")
        .env(format!("{SETTING}_RUNNER"), "tests/arm/emulate.sh");
    cargo
}

pub fn run(options: &Options) -> Result<()> {
    let folder = match std::env::var_os("CARGO_TARGET_DIR") {
        Some(folder) => std::path::absolute(folder)?,
        None => workspace::root().join("target"),
    };
    let cargo = |subcommand| {
        let mut cargo = cargo(subcommand);
        cargo.arg("--target-dir").arg(&folder);
        cargo
    };
    workspace::execute(cargo("build").args(["--bin", "cutape"]))?;

    let lines = CHOSEN
        .lines()
        .filter_map(|line| line.split_whitespace().next());
    let (left_out, chosen): (Vec<_>, Vec<_>) =
        (lines.filter(|name| *name != "#")).partition(|name| name.starts_with('-'));
    let mut tests = cargo("test");
    tests
        .env("CUTAPE_BIN", folder.join(TARGET).join("debug/cutape"))
        .args(["--test", "end_to_end", "--"])
        .args(left_out.iter().flat_map(|name| ["--skip", &name[1..]]));
    match options.filters.is_empty() {
        true => tests.args(chosen),
        false => tests.args(&options.filters),
    };
    workspace::execute(&mut tests)
}
