//! `cutape ptx stats`: counts instruction forms, and finds the ones that a compiler lacks.

use super::scan::{Text, scan};
use super::supported::Supported;
use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::Result;
use cuda_api::text::{counted, escape};
use ptx_parser::{Severity, Usage};
use serde::Serialize;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

/// How many kernels are named for each missing form.
const EXAMPLES: usize = 3;

/// Count the instruction forms in PTX, or list those that a compiler lacks
///
/// A form is an opcode with its modifiers and types, such as `ld.global.f32`. A kernel needs the
/// forms in its body and in the functions that it may call. Exits with 1 if a form is missing or
/// a module has syntax errors, and with 2 if an input cannot be read.
#[derive(clap::Args)]
pub struct Args {
    /// PTX files, folders, traces, fatbins, executables or libraries; `-` is stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// List the forms that FILE lacks, by the kernels that they block. FILE has one form a line,
    /// where `*` stands for any text; the output of this command will do
    #[arg(long, value_name = "FILE")]
    supported: Option<PathBuf>,

    /// Print a table for each module or kernel, not one for all
    #[arg(long, value_name = "PART", conflicts_with_all = ["supported", "list", "json"])]
    by: Option<Part>,

    /// Print only the forms, sorted, one a line
    #[arg(long, conflicts_with = "json")]
    list: bool,

    /// Print one line of JSON for each module, or with --supported for each missing form
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Module,
    Kernel,
}

struct Module {
    name: String,
    functions: Vec<Usage>,
    /// How often each of `functions` was launched, if the module is from a trace.
    launches: Option<Vec<u64>>,
    first_error_line: Option<u32>,
    /// How many errors `ptx check` reports.
    errors: u64,
}

/// What is known of one form, over all modules.
#[derive(Default, Serialize)]
struct Tally {
    uses: u64,
    kernels: u64,
    modules: u64,
    launched_kernels: u64,
    launches: u64,
    examples: Vec<String>,
}

/// How many kernels there are, and how many of them need a missing form.
#[derive(Default)]
struct Share {
    all: u64,
    blocked: u64,
}

#[derive(Default)]
struct Totals {
    forms: BTreeMap<String, Tally>,
    kernels: Share,
    launched: Share,
    from_trace: bool,
}

fn read(text: Text<'_>) -> Module {
    let errors = ptx_parser::check(text.bytes)
        .iter()
        .filter(|found| found.severity == Severity::Error)
        .count() as u64;
    let source = ptx_parser::decode(text.bytes);
    let (module, diagnostics) = ptx_parser::parse(&source);
    let functions = ptx_parser::usage(&module);
    Module {
        name: text.name.into(),
        launches: text.traced.map(|module| {
            let launches = module.launches();
            functions
                .iter()
                .map(|function| launches.get(&*function.name).copied().unwrap_or(0))
                .collect()
        }),
        functions,
        errors,
        first_error_line: diagnostics
            .iter()
            .find(|found| found.severity == Severity::Error)
            .map(|found| found.line),
    }
}

impl Module {
    fn forms(&self) -> BTreeMap<&str, u64> {
        let mut forms = BTreeMap::new();
        for (form, count) in self.functions.iter().flat_map(|function| &function.forms) {
            *forms.entry(&**form).or_default() += count;
        }
        forms
    }
}

impl Totals {
    /// Tallies the forms that are not in `supported`.
    fn add(&mut self, module: &Module, supported: &Supported) {
        self.from_trace |= module.launches.is_some();
        for (form, uses) in module
            .forms()
            .into_iter()
            .filter(|(form, _)| !supported.has(form))
        {
            let tally = self.forms.entry(form.into()).or_default();
            tally.uses += uses;
            tally.modules += 1;
        }
        for (index, kernel) in module
            .functions
            .iter()
            .enumerate()
            .filter(|(_, function)| function.is_kernel)
        {
            let launches = module
                .launches
                .as_ref()
                .map_or(0, |launches| launches[index]);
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
                    let place = if launches > 0 {
                        0
                    } else {
                        tally.examples.len()
                    };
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

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let supported = args.supported.as_deref().map(Supported::read).transpose()?;
    let comparing = supported.is_some();
    let supported = supported.unwrap_or_default();
    let mut totals = Totals::default();
    let mut incomplete = false;
    let scanned = scan(&args.paths, terminal, read, |module, terminal| {
        if let Some(line) = module.first_error_line {
            incomplete = true;
            terminal.warning(format_args!(
                "{}:{line}: what does not parse is not counted; `cutape ptx check` says why",
                module.name
            ));
        } else if module.errors > 0 {
            terminal.note(format_args!(
                "{} has {}, and its forms are counted as written; `cutape ptx check` says more",
                module.name,
                counted(module.errors, "error")
            ));
        }
        totals.add(&module, &supported);
        match args.by {
            Some(Part::Module) => print_counts(&module.name, module.forms(), terminal),
            Some(Part::Kernel) => print_functions(&module, terminal),
            None if args.json && !comparing => print_module_json(&module, terminal),
            None => Ok(()),
        }
    })?;

    let mut ranked: Vec<_> = totals.forms.iter().collect();
    if args.list {
        ranked
            .iter()
            .try_for_each(|(form, _)| writeln!(terminal, "{form}"))?;
    } else if comparing {
        ranked.sort_by_key(|(_, tally)| {
            Reverse((
                tally.launched_kernels,
                tally.kernels,
                tally.launches,
                tally.uses,
            ))
        });
        if args.json {
            print_missing_json(&ranked, terminal)?;
        } else {
            print_table(&ranked, totals.from_trace, terminal)?;
            print_blocked(&totals, terminal)?;
        }
    } else if !args.json && args.by.is_none() && scanned.texts > 0 {
        ranked.sort_by_key(|(_, tally)| Reverse(tally.uses));
        print_table(&ranked, totals.from_trace, terminal)?;
        let (forms, kernels) = (
            counted(ranked.len() as u64, "form"),
            counted(totals.kernels.all, "kernel"),
        );
        writeln!(
            terminal,
            "# {forms} in {kernels} of {}",
            counted(scanned.texts, "module")
        )?;
    }
    Ok(scanned.outcome(incomplete || (comparing && !ranked.is_empty())))
}

/// Wide enough for most forms. A longer one pushes its own line out, and no other.
fn column_width<'a>(forms: impl Iterator<Item = &'a str>) -> usize {
    forms.map(str::len).max().unwrap_or(0).clamp(8, 56)
}

/// Headings are comments, so that the table can be read back by `--supported`.
fn print_table(
    ranked: &[(&String, &Tally)],
    from_trace: bool,
    terminal: &mut Terminal,
) -> Result<()> {
    let width = column_width(ranked.iter().map(|(form, _)| form.as_str()));
    let shown = if from_trace { 5 } else { 3 };
    let cells = |cells: [String; 5]| {
        cells[..shown]
            .iter()
            .map(|cell| format!(" {cell:>9}"))
            .collect::<String>()
    };
    if !ranked.is_empty() {
        let strong = terminal.styles.strong;
        let headings =
            cells(["uses", "modules", "kernels", "launched", "launches"].map(String::from));
        writeln!(terminal, "{strong}{:width$}{headings}{strong:#}", "# form")?;
    }
    for (form, tally) in ranked {
        let numbers = [
            tally.uses,
            tally.modules,
            tally.kernels,
            tally.launched_kernels,
            tally.launches,
        ];
        writeln!(
            terminal,
            "{form:width$}{}",
            cells(numbers.map(|number| number.to_string()))
        )?;
    }
    Ok(())
}

fn print_blocked(totals: &Totals, terminal: &mut Terminal) -> Result<()> {
    let share = |share: &Share, noun| format!("{} of {}", share.blocked, counted(share.all, noun));
    let missing = counted(totals.forms.len() as u64, "missing form");
    write!(
        terminal,
        "# {missing}; {} blocked",
        share(&totals.kernels, "kernel")
    )?;
    if totals.from_trace {
        write!(
            terminal,
            ", and {}",
            share(&totals.launched, "launched kernel")
        )?;
    }
    Ok(writeln!(terminal)?)
}

fn print_counts(title: &str, forms: BTreeMap<&str, u64>, terminal: &mut Terminal) -> Result<()> {
    let (strong, width) = (terminal.styles.strong, column_width(forms.keys().copied()));
    writeln!(terminal, "{strong}# {}{strong:#}", escape(title))?;
    let mut forms: Vec<_> = forms.into_iter().collect();
    forms.sort_by_key(|(_, count)| Reverse(*count));
    forms
        .iter()
        .try_for_each(|(form, count)| writeln!(terminal, "{form:width$} {count:>9}"))?;
    Ok(writeln!(terminal)?)
}

fn print_functions(module: &Module, terminal: &mut Terminal) -> Result<()> {
    module.functions.iter().try_for_each(|function| {
        let kind = if function.is_kernel {
            "kernel"
        } else {
            "function"
        };
        let forms = function
            .forms
            .iter()
            .map(|(form, count)| (&**form, *count))
            .collect();
        print_counts(
            &format!(
                "{}: {kind} {}",
                module.name,
                cuda_api::demangle(&function.name)
            ),
            forms,
            terminal,
        )
    })
}

fn print_module_json(module: &Module, terminal: &mut Terminal) -> Result<()> {
    let (mut kernels, mut functions) = (Vec::new(), Vec::new());
    for (index, function) in module.functions.iter().enumerate() {
        let Usage {
            name,
            forms,
            forms_of_callees,
            ..
        } = function;
        if function.is_kernel {
            let launches = module.launches.as_ref().map(|launches| launches[index]);
            kernels.push(json!({"name": name, "forms": forms, "forms_of_callees": forms_of_callees, "launches": launches}));
        } else {
            functions.push(json!({"name": name, "forms": forms}));
        }
    }
    let line = json!({"file": module.name, "forms": module.forms(), "kernels": kernels, "functions": functions});
    Ok(writeln!(terminal, "{line}")?)
}

fn print_missing_json(ranked: &[(&String, &Tally)], terminal: &mut Terminal) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        form: &'a str,
        #[serde(flatten)]
        tally: &'a Tally,
    }
    for &(form, tally) in ranked {
        writeln!(
            terminal,
            "{}",
            serde_json::to_string(&Line { form, tally })?
        )?;
    }
    Ok(())
}
