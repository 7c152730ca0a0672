//! `cutape ptx check`: reports what `ptxas` would refuse.

use super::scan::{Text, scan};
use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::Result;
use cuda_api::text::{counted, escape};
use ptx_parser::{Diagnostic, Severity};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

/// How many places of a repeated finding are named.
const PLACES_SHOWN: usize = 6;

/// Report the errors in PTX, as ptxas would
///
/// When several modules have findings, each distinct one is shown once, most frequent first.
/// Exits with 0 if there is no error, 1 if there is one, and 2 if an input cannot be read.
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

#[derive(Default)]
struct Totals {
    errors: u64,
    warnings: u64,
    failed_modules: u64,
}

impl Totals {
    fn add(&mut self, diagnostics: &[Diagnostic]) {
        let count = |severity| {
            diagnostics
                .iter()
                .filter(|found| found.severity == severity)
                .count() as u64
        };
        self.errors += count(Severity::Error);
        self.warnings += count(Severity::Warning);
        self.failed_modules += count(Severity::Error).min(1);
    }
}

struct Checked {
    name: String,
    diagnostics: Vec<Diagnostic>,
    /// Each diagnostic laid out, while the text was at hand.
    excerpts: Vec<String>,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let colour = terminal.styles.colour();
    let job = |Text { name, bytes, .. }: Text<'_>| {
        let diagnostics = ptx_parser::check(bytes);
        let shown = diagnostics.chunks(1).filter(|_| !args.json);
        let excerpts = shown
            .map(|one| ptx_parser::render(name, bytes, one, colour))
            .collect();
        Checked {
            name: name.into(),
            diagnostics,
            excerpts,
        }
    };
    let mut totals = Totals::default();
    let mut groups = Groups::default();
    let scanned = scan(&args.paths, terminal, job, |checked, terminal| {
        totals.add(&checked.diagnostics);
        if args.json {
            print_json(&checked, terminal)?;
        } else if args.all {
            print_each(&checked, terminal)?;
        } else if !checked.diagnostics.is_empty() {
            groups.add(checked);
        }
        Ok(())
    })?;
    if !args.json && scanned.texts > 0 {
        groups.print(terminal)?;
        print_totals(&totals, scanned.texts, terminal)?;
    }
    Ok(scanned.outcome(totals.errors > 0))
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
        let chosen = checked
            .diagnostics
            .iter()
            .filter(|found| found.severity == severity);
        chosen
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

/// One finding, wherever it occurs.
#[derive(Default)]
struct Group {
    first_seen: usize,
    excerpt: String,
    occurrences: u64,
    modules: u64,
    latest_module: u64,
    places: Vec<String>,
}

#[derive(Default)]
struct Groups {
    /// The first module with findings. If it stays alone, it is shown in full.
    lone: Option<Checked>,
    modules: u64,
    by_message: HashMap<(Severity, String), Group>,
}

impl Groups {
    fn add(&mut self, checked: Checked) {
        if self.modules == 0 && self.lone.is_none() {
            self.lone = Some(checked);
            return;
        }
        for checked in self.lone.take().into_iter().chain([checked]) {
            self.modules += 1;
            for (found, excerpt) in checked.diagnostics.iter().zip(checked.excerpts) {
                let first_seen = self.by_message.len();
                let key = (found.severity, without_register_numbers(&found.message));
                let group = self.by_message.entry(key).or_insert_with(|| Group {
                    first_seen,
                    excerpt,
                    ..Group::default()
                });
                if (1..=PLACES_SHOWN as u64).contains(&group.occurrences) {
                    group.places.push(format!(
                        "{}:{}:{}",
                        escape(&checked.name),
                        found.line,
                        found.column
                    ));
                }
                group.occurrences += 1;
                group.modules += u64::from(
                    std::mem::replace(&mut group.latest_module, self.modules) != self.modules,
                );
            }
        }
    }

    fn print(self, terminal: &mut Terminal) -> Result<()> {
        if let Some(checked) = &self.lone {
            return print_each(checked, terminal);
        }
        let mut groups: Vec<_> = self.by_message.into_iter().collect();
        groups.sort_by_key(|((severity, _), group)| {
            (
                *severity,
                Reverse((group.modules, group.occurrences)),
                group.first_seen,
            )
        });
        let (strong, faint) = (terminal.styles.strong, terminal.styles.faint);
        for (_, group) in groups {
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
}

/// A generator that makes one mistake makes it with many registers and labels.
fn without_register_numbers(message: &str) -> String {
    let mut in_name = false;
    let kept = message.chars().filter(|&character| {
        in_name = matches!(character, '%' | '$') || (in_name && character != '`');
        !(in_name && character.is_ascii_digit())
    });
    kept.collect()
}
