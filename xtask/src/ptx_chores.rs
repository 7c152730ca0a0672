//! The chores that compare `ptx_parser` with NVIDIA's `ptxas`, and what they share.

use crate::{ptx_bench, ptx_diff, ptx_neighbours, ptx_print, ptx_seeds, ptx_table, workspace};
use anyhow::{Context, Result, ensure};
use ptx_parser::ast::StatementKind;
use ptx_parser::isa::Target;
use ptx_parser::{Diagnostic, Severity};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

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
    Diff(ptx_diff::Options),
    /// Judge every word of the instruction table, for each version and target
    Table,
    /// Judge what we refuse among the table's instructions with one word changed
    Neighbours,
    /// Compile files before and after printing them, and compare the machine code
    Print(Files),
    /// Measure the speed and memory of parsing and checking
    Bench(ptx_bench::Options),
    /// Write the fuzzer's first inputs and its dictionary, under fuzz/corpus
    Seeds,
    #[command(hide = true)]
    PeakMemory { file: PathBuf },
    #[command(hide = true)]
    CheckTime { file: PathBuf },
}

#[derive(clap::Args)]
pub struct Files {
    /// PTX files, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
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
        Chore::Diff(options) => ptx_diff::run(&ptxas, options),
        Chore::Table => ptx_table::run(&ptxas),
        Chore::Neighbours => ptx_neighbours::run(&ptxas),
        Chore::Print(files) => ptx_print::run(&ptxas, &files.read()?),
        Chore::Bench(options) => ptx_bench::run(&ptxas, options),
        Chore::Seeds => ptx_seeds::run(),
        Chore::PeakMemory { file } => ptx_bench::print_peak_memory(file),
        Chore::CheckTime { file } => ptx_bench::print_check_time(file),
    }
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

pub fn our_errors(text: &str) -> Vec<Diagnostic> {
    let mut diagnostics = ptx_parser::check(text.as_bytes());
    diagnostics.retain(|found| found.severity == Severity::Error);
    diagnostics
}

/// The `-arch` that takes a file: its own target, or one that every recent ptxas has.
pub fn architecture(text: &str) -> String {
    let target = ptx_parser::parse(text)
        .0
        .statements
        .iter()
        .find_map(|statement| match &statement.kind {
            StatementKind::Target(names) => Target::parse(&names[0]),
            _ => None,
        });
    target
        .filter(|target| target.number >= 75)
        .map_or("sm_75".into(), |target| target.to_string())
}

pub struct Ptxas {
    program: PathBuf,
    scratch: TempDir,
}

pub struct Verdict {
    pub accepted: bool,
    /// Each error with its line, if it has one.
    pub errors: Vec<(Option<u32>, String)>,
}

impl Ptxas {
    /// The cubin of the last text that was accepted.
    pub fn output(&self) -> PathBuf {
        self.scratch.path().join("a.cubin")
    }

    pub fn compile(&self, text: &str, architecture: &str, optimisation: &str) -> Result<Verdict> {
        let input = self.scratch.path().join("a.ptx");
        fs::write(&input, text)?;
        let mut command = Command::new(&self.program);
        command
            .args(["-arch", architecture, optimisation, "-c", "-o"])
            .arg(self.output())
            .arg(&input);
        let output = command.output().with_context(|| missing(&self.program))?;
        let read = |line: &str| {
            let (place, message) = line
                .split_once("error   : ")
                .or_else(|| line.split_once("fatal   : "))?;
            let number = place
                .split_once(", line ")
                .and_then(|(_, rest)| rest.trim_end_matches([';', ' ']).parse().ok());
            Some((number, message.to_owned()))
        };
        Ok(Verdict {
            accepted: output.status.success(),
            errors: String::from_utf8_lossy(&output.stderr)
                .lines()
                .filter_map(read)
                .collect(),
        })
    }
}

fn missing(program: &Path) -> String {
    format!(
        "cannot run {}; `pip install nvidia-cuda-nvcc` has one, to name with --ptxas",
        program.display()
    )
}
