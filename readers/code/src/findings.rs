//! Checks PTX texts, and groups the findings that many of them share.

use crate::discovery::Text;
use cuda_api::text::escape;
use ptx_parser::{Diagnostic, Severity};
use std::cmp::Reverse;
use std::collections::HashMap;

/// How many further places of a repeated finding are kept.
const PLACES_KEPT: u64 = 6;

/// The findings in one text.
pub struct Checked {
    /// What to call the text. Not escaped.
    pub name: String,
    /// In the order of the text.
    pub diagnostics: Vec<Diagnostic>,
    /// Each diagnostic laid out with its source line, while the text was at hand.
    pub excerpts: Vec<String>,
}

impl Checked {
    /// Checks a text. There are excerpts only if `colour` says how to lay them out.
    pub fn new(
        Text {
            name,
            bytes,
            machine,
            ..
        }: Text<'_>,
        colour: Option<bool>,
    ) -> Self {
        let diagnostics = ptx_parser::check_on(bytes, machine);
        let excerpt = |one| Some(ptx_parser::render(name, bytes, one, colour?));
        Self {
            name: name.into(),
            excerpts: diagnostics.chunks(1).filter_map(excerpt).collect(),
            diagnostics,
        }
    }

    /// Its findings of one severity.
    pub fn of(&self, severity: Severity) -> impl Iterator<Item = &Diagnostic> {
        (self.diagnostics.iter()).filter(move |found| found.severity == severity)
    }
}

/// The counts of findings in some texts.
#[derive(Default)]
#[allow(missing_docs, reason = "each counts what its name says")]
pub struct Totals {
    pub errors: u64,
    pub warnings: u64,
    pub failed_modules: u64,
}

impl Totals {
    /// Counts one more text.
    pub fn add(&mut self, checked: &Checked) {
        let errors = checked.of(Severity::Error).count() as u64;
        self.errors += errors;
        self.warnings += checked.of(Severity::Warning).count() as u64;
        self.failed_modules += errors.min(1);
    }
}

/// One finding, wherever it occurs.
#[derive(Default)]
pub struct Group {
    /// Its first occurrence, laid out.
    pub excerpt: String,
    /// The next few, as `FILE:LINE:COLUMN`.
    pub places: Vec<String>,
    /// How often it occurs.
    pub occurrences: u64,
    /// In how many modules.
    pub modules: u64,
    first_seen: usize,
    latest_module: u64,
}

/// The findings of some texts, grouped by message.
#[derive(Default)]
pub struct Groups {
    /// The only text with findings, if there is just one. Its findings are not grouped.
    pub lone: Option<Checked>,
    modules: u64,
    by_message: HashMap<(Severity, String), Group>,
}

impl Groups {
    /// Takes in a text that has findings.
    pub fn add(&mut self, checked: Checked) {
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
                if (1..=PLACES_KEPT).contains(&group.occurrences) {
                    let (name, line, column) = (escape(&checked.name), found.line, found.column);
                    group.places.push(format!("{name}:{line}:{column}"));
                }
                group.occurrences += 1;
                group.modules += u64::from(
                    std::mem::replace(&mut group.latest_module, self.modules) != self.modules,
                );
            }
        }
    }

    /// The groups, errors first, and among those the most frequent.
    pub fn ranked(self) -> impl Iterator<Item = Group> {
        let mut groups: Vec<_> = self.by_message.into_iter().collect();
        groups.sort_by_key(|((severity, _), group)| {
            let frequency = (group.modules, group.occurrences);
            (*severity, Reverse(frequency), group.first_seen)
        });
        groups.into_iter().map(|(_, group)| group)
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
