//! `cutape ptx fmt`: prints PTX in the canonical layout.

use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::{Result, bail};
use cuda_api::text::escape;
use gpu_code::Input;
use ptx_parser::{Severity, with_original_bytes};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

/// Print PTX in one canonical layout, with its comments
///
/// Files that differ only in white space print the same. A file with a syntax error is not
/// printed: the errors go to stderr, and the exit code is 1.
#[derive(clap::Args)]
pub struct Args {
    /// A PTX file, or a binary that holds one PTX module; `-` is stdin
    #[arg(value_name = "FILE")]
    path: PathBuf,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let input = Input::named(&exchange::packed::unpacked(&args.path)?)?;
    let image = input.load()?;
    let mut ptx = image.ptx();
    if let Some(problem) = ptx.problems.pop() {
        return Err(problem.into());
    }
    let [only] = &ptx.texts[..] else {
        bail!(
            "{} holds {} PTX modules, not one; `cutape extract` writes each to a file",
            input.name,
            ptx.texts.len()
        );
    };
    let bytes = only.text()?;
    let source = ptx_parser::decode(&bytes);
    let (module, diagnostics) = ptx_parser::parse(&source);
    let report = ptx_parser::render(
        &only.name,
        &bytes,
        &diagnostics,
        terminal.message_styles.colour(),
    );
    io::stderr().write_all(report.as_bytes())?;
    if diagnostics
        .iter()
        .any(|found| found.severity == Severity::Error)
    {
        return Ok(Outcome::Findings);
    }
    if io::stdout().is_terminal() {
        module
            .to_string()
            .lines()
            .try_for_each(|line| writeln!(terminal, "{}", escape(line)))?;
    } else if str::from_utf8(&bytes).is_ok() {
        write!(terminal, "{module}")?;
    } else {
        terminal.write_all(&with_original_bytes(module.to_string(), &source, &bytes))?;
    }
    Ok(Outcome::Clean)
}
