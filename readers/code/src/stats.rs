//! Counts instruction forms, and the kernels that need each.

use crate::discovery::Text;
use crate::supported::Supported;
use ptx_parser::{Diagnostic, Severity, Usage};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many kernels are named for each form.
const EXAMPLES: usize = 3;

/// The forms in one PTX text.
pub struct Module {
    /// What to call it. Not escaped.
    pub name: String,
    /// Its kernels and functions.
    pub functions: Vec<Usage>,
    /// How often each of `functions` was launched, if the module is from a trace.
    pub launches: Option<Vec<u64>>,
    /// The first line that does not parse.
    pub first_error_line: Option<u32>,
    /// How many errors `ptx check` reports.
    pub errors: u64,
}

/// What is known of one form, over all modules.
#[derive(Default, Serialize)]
#[allow(missing_docs, reason = "each counts what its name says")]
pub struct Tally {
    pub uses: u64,
    pub kernels: u64,
    pub modules: u64,
    pub launched_kernels: u64,
    pub launches: u64,
    examples: Vec<String>,
}

/// A count of kernels.
#[derive(Default)]
pub struct Share {
    /// How many there are.
    pub all: u64,
    /// How many of them need a form that is not supported.
    pub blocked: u64,
}

/// The tallies of some modules.
#[derive(Default)]
pub struct Totals {
    /// The forms that are not supported.
    pub forms: BTreeMap<String, Tally>,
    /// All kernels.
    pub kernels: Share,
    /// The kernels that were launched.
    pub launched: Share,
    /// Whether a module came from a trace, so that launches are known.
    pub from_trace: bool,
}

impl Module {
    /// Parses a text.
    pub fn read(text: Text<'_>) -> Self {
        let is_error = |found: &Diagnostic| found.severity == Severity::Error;
        let errors = ptx_parser::check(text.bytes)
            .into_iter()
            .filter(is_error)
            .count() as u64;
        let source = ptx_parser::decode(text.bytes);
        let (module, diagnostics) = ptx_parser::parse(&source);
        let functions = ptx_parser::usage(&module);
        let launches = text.traced.map(|module| {
            let launches = &module.launches;
            let of = |function: &Usage| launches.get(&*function.name).copied().unwrap_or(0);
            functions.iter().map(of).collect()
        });
        Self {
            name: text.name.into(),
            launches,
            functions,
            errors,
            first_error_line: diagnostics.into_iter().find(is_error).map(|it| it.line),
        }
    }

    /// How often each form is used.
    pub fn forms(&self) -> BTreeMap<&str, u64> {
        let mut forms = BTreeMap::new();
        for (form, count) in self.functions.iter().flat_map(|function| &function.forms) {
            *forms.entry(&**form).or_default() += count;
        }
        forms
    }
}

impl Totals {
    /// The forms, most used first.
    pub fn by_uses(&self) -> Vec<(&String, &Tally)> {
        let mut ranked: Vec<_> = self.forms.iter().collect();
        ranked.sort_by_key(|(_, tally)| Reverse(tally.uses));
        ranked
    }

    /// The forms, with those first that block the most kernels.
    pub fn by_kernels(&self) -> Vec<(&String, &Tally)> {
        let mut ranked: Vec<_> = self.forms.iter().collect();
        ranked.sort_by_key(|(_, it)| {
            Reverse((it.launched_kernels, it.kernels, it.launches, it.uses))
        });
        ranked
    }

    /// Tallies the forms that are not in `supported`.
    pub fn add(&mut self, module: &Module, supported: &Supported) {
        self.from_trace |= module.launches.is_some();
        let forms = module.forms().into_iter();
        for (form, uses) in forms.filter(|(form, _)| !supported.has(form)) {
            let tally = self.forms.entry(form.into()).or_default();
            tally.uses += uses;
            tally.modules += 1;
        }
        let functions = module.functions.iter().enumerate();
        for (index, kernel) in functions.filter(|(_, function)| function.is_kernel) {
            let launches = module.launches.as_ref().map_or(0, |all| all[index]);
            let mut blocked = 0;
            for form in kernel.forms.keys().chain(&kernel.forms_of_callees) {
                let Some(tally) = self.forms.get_mut(form) else {
                    continue;
                };
                blocked = 1;
                tally.kernels += 1;
                tally.launches += launches;
                tally.launched_kernels += launches.min(1);
                if !tally.examples.contains(&kernel.name) {
                    let end = tally.examples.len();
                    let place = if launches > 0 { 0 } else { end };
                    tally.examples.insert(place, kernel.name.clone());
                    tally.examples.truncate(EXAMPLES);
                }
            }
            self.kernels.all += 1;
            self.kernels.blocked += blocked;
            self.launched.all += launches.min(1);
            self.launched.blocked += launches.min(blocked);
        }
    }
}
