//! `cutape ptx check`: reports what `ptxas` would refuse.

use super::scan::scan;
use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::Result;
use cuda_api::text::counted;
use gpu_code::Text;
use gpu_code::findings::{Checked, Groups, Totals};
use ptx_parser::Severity;
use serde::Serialize;
use std::io::Write;
use std::path::PathBuf;

/// Report the errors in PTX, as ptxas would
///
/// When several modules have findings, each distinct one is shown once, most frequent first.
/// Exits with 0 if there is no error, 1 if there is one, and 2 if an input cannot be read
/// or a trace without errors is incomplete.
#[derive(clap::Args)]
pub struct Args {
    /// PTX files, folders, traces, fatbins, executables or libraries; `-` is stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Show every finding where it stands, without grouping
    #[arg(long)]
    all: bool,

    /// Print one line of JSON for each module
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let colour = (!args.json).then_some(terminal.styles.colour());
    let job = |text: Text<'_>| Checked::new(text, colour);
    let mut totals = Totals::default();
    let mut groups = Groups::default();
    let has_errors = |checked: &Checked| checked.of(Severity::Error).next().is_some();
    let scanned = scan(
        &args.paths,
        terminal,
        job,
        has_errors,
        |checked, terminal| {
            totals.add(&checked);
            if args.json {
                print_json(&checked, terminal)?;
            } else if args.all {
                print_each(&checked, terminal)?;
            } else if !checked.diagnostics.is_empty() {
                groups.add(checked);
            }
            Ok(())
        },
    )?;
    if !args.json && scanned.texts > 0 {
        print_groups(groups, terminal)?;
        if totals.errors > 0 || scanned.shortfalls.is_empty() {
            print_totals(&totals, scanned.texts, terminal)?;
        }
    }
    scanned.finish(args.json, "", terminal)
}

fn print_each(checked: &Checked, terminal: &mut Terminal) -> Result<()> {
    Ok(checked
        .excerpts
        .iter()
        .try_for_each(|excerpt| terminal.write_all(excerpt.as_bytes()))?)
}

fn print_totals(totals: &Totals, modules: u64, terminal: &mut Terminal) -> Result<()> {
    let modules = counted(modules, "module");
    let (style, mut line) = match totals.errors {
        0 => (terminal.styles.good, format!("No errors in {modules}")),
        errors => (
            terminal.styles.bad,
            format!(
                "{} in {} of {modules}",
                counted(errors, "error"),
                totals.failed_modules
            ),
        ),
    };
    if totals.warnings > 0 {
        line += &format!(", {}", counted(totals.warnings, "warning"));
    }
    Ok(writeln!(terminal, "{style}{line}{style:#}")?)
}

fn print_json(checked: &Checked, terminal: &mut Terminal) -> Result<()> {
    #[derive(Serialize)]
    struct Finding<'a> {
        line: u32,
        column: u32,
        message: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        source: Option<&'a str>,
    }
    #[derive(Serialize)]
    struct Line<'a> {
        file: &'a str,
        errors: Vec<Finding<'a>>,
        warnings: Vec<Finding<'a>>,
        remarks: Vec<Finding<'a>>,
    }
    let of = |severity| {
        checked
            .of(severity)
            .map(|found| Finding {
                line: found.line,
                column: found.column,
                message: &found.message,
                source: found.origin.as_deref(),
            })
            .collect()
    };
    let line = Line {
        file: &checked.name,
        errors: of(Severity::Error),
        warnings: of(Severity::Warning),
        remarks: of(Severity::Remark),
    };
    serde_json::to_writer(&mut *terminal, &line)?;
    Ok(writeln!(terminal)?)
}

fn print_groups(groups: Groups, terminal: &mut Terminal) -> Result<()> {
    if let Some(checked) = &groups.lone {
        return print_each(checked, terminal);
    }
    let (strong, faint) = (terminal.styles.strong, terminal.styles.faint);
    for group in groups.ranked() {
        writeln!(
            terminal,
            "{strong}{} in {}{strong:#}",
            counted(group.occurrences, "time"),
            counted(group.modules, "module")
        )?;
        terminal.write_all(group.excerpt.as_bytes())?;
        for place in &group.places {
            writeln!(terminal, "{faint}  also {place}{faint:#}")?;
        }
        match group.occurrences - 1 - group.places.len() as u64 {
            0 => writeln!(terminal)?,
            more => writeln!(
                terminal,
                "{faint}  and {more} more, which --all shows{faint:#}\n"
            )?,
        }
    }
    Ok(())
}
