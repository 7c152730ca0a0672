//! Asks `ptxas` and `ptx_parser` what is wrong with a text.

use anyhow::{Context, Result};
use ptx_parser::ast::StatementKind;
use ptx_parser::isa::Target;
use ptx_parser::{Diagnostic, Severity};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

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
    pub program: PathBuf,
    pub scratch: TempDir,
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
