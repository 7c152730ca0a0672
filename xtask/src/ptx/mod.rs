//! The chores that compare `ptx_parser` with NVIDIA's `ptxas`.

mod bench;
mod diff;
mod files;
mod judges;
mod neighbours;
mod print;
mod probe;
mod seeds;
mod table;

use crate::workspace;
use anyhow::Result;
use files::Files;
use judges::Ptxas;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// The ptxas to compare with
    #[arg(long, global = true, value_name = "PROGRAM", default_value = "ptxas")]
    ptxas: PathBuf,

    #[command(subcommand)]
    chore: Chore,
}

#[derive(clap::Subcommand)]
enum Chore {
    /// Judge seeded one-token mutations of valid files
    Diff(diff::Options),
    /// Judge every word of the instruction table, for each version and target
    Table,
    /// Judge what we refuse among the table's instructions with one word changed
    Neighbours,
    /// Compile files before and after printing them, and compare the machine code
    Print(Files),
    /// Measure the speed and memory of parsing and checking
    Bench(bench::Options),
    /// Write the fuzzer's first inputs and its dictionary, under tests/fuzz/corpus
    Seeds,
    #[command(hide = true)]
    PeakMemory { file: PathBuf },
    #[command(hide = true)]
    CheckTime { file: PathBuf },
}

pub fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        let mut release = workspace::cargo();
        release
            .current_dir(".")
            .args(["run", "--quiet", "--release", "--package", "xtask", "--"]);
        return workspace::execute(release.args(std::env::args_os().skip(1)));
    }
    let ptxas = Ptxas {
        program: options.ptxas.clone(),
        scratch: tempfile::tempdir()?,
    };
    match &options.chore {
        Chore::Diff(options) => diff::run(&ptxas, options),
        Chore::Table => table::run(&ptxas),
        Chore::Neighbours => neighbours::run(&ptxas),
        Chore::Print(files) => print::run(&ptxas, &files.read()?),
        Chore::Bench(options) => bench::run(&ptxas, options),
        Chore::Seeds => seeds::run(),
        Chore::PeakMemory { file } => bench::print_peak_memory(file),
        Chore::CheckTime { file } => bench::print_check_time(file),
    }
}
