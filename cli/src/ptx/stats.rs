//! `cutape ptx stats`: counts instruction forms, and finds the ones that a compiler lacks.

use super::scan::scan;
use crate::Outcome;
use crate::terminal::Terminal;
use anyhow::Result;
use cuda_api::text::{counted, escape};
use gpu_code::Supported;
use gpu_code::stats::{Module, Share, Tally, Totals};
use ptx_parser::Usage;
use serde::Serialize;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

/// Count the instruction forms in PTX, or list those that a compiler lacks
///
/// A form is an opcode with its modifiers and types, such as `ld.global.f32`. A kernel needs the
/// forms in its body and in the functions that it may call. Exits with 1 if a form is missing or
/// a module has syntax errors, and with 2 if an input cannot be read or a trace is incomplete.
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

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let supported = args.supported.as_deref().map(Supported::read).transpose()?;
    let comparing = supported.is_some();
    let supported = supported.unwrap_or_default();
    let mut totals = Totals::default();
    let lacks_a_form = |module: &Module| module.forms().keys().any(|form| !supported.has(form));
    let has_findings =
        |module: &Module| module.first_error_line.is_some() || (comparing && lacks_a_form(module));
    let scanned = scan(
        &args.paths,
        terminal,
        Module::read,
        has_findings,
        |module, terminal| {
            if let Some(line) = module.first_error_line {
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
        },
    )?;

    if args.list {
        (totals.forms.keys()).try_for_each(|form| writeln!(terminal, "{form}"))?;
    } else if comparing {
        let ranked = totals.by_kernels();
        if args.json {
            print_missing_json(&ranked, terminal)?;
        } else {
            print_table(&ranked, totals.from_trace, terminal)?;
            print_blocked(&totals, terminal)?;
        }
    } else if !args.json && args.by.is_none() && scanned.texts > 0 {
        let ranked = totals.by_uses();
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
    scanned.finish(args.json, "# ", terminal)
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
    let names = terminal.names_of(module.functions.iter().map(|function| &*function.name));
    (module.functions.iter().zip(names)).try_for_each(|(function, name)| {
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
        print_counts(&format!("{}: {kind} {name}", module.name), forms, terminal)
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
