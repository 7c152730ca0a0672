//! Writes a trace's modules and its `log.txt`, as the recorder does in text mode.

use super::{make_folder, report};
use crate::inputs::Input;
use crate::terminal::Terminal;
use crate::traces;
use crate::{Outcome, packed, show};
use analysis::listing::Options;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use trace_format::LOG_FILE;
use trace_format::read::{Process, Trace};

/// With several processes, each gets a folder of its own in `out`.
pub fn extract(trace: &Trace, out: &Path, terminal: &mut Terminal) -> Result<Outcome> {
    let mut results = Vec::new();
    let sizes = trace
        .processes
        .iter()
        .flat_map(|process| process.catalog.modules.values())
        .map(|module| module.bytes);
    let progress = terminal.progress("Extracting", sizes.fold(0, u64::saturating_add));
    for process in &trace.processes {
        let folder = if trace.processes.len() > 1 {
            out.join(&process.name)
        } else {
            out.to_owned()
        };
        make_folder(&folder)?;
        let (mut modules, mut missing) = (Vec::new(), Vec::new());
        for module in process.catalog.modules.values() {
            let write = |path: &Path| {
                Ok(cuda_image::module_dump::write(
                    &folder,
                    module.number,
                    Input::named(path)?.load()?.bytes(),
                ))
            };
            match process
                .image_path(module)
                .as_deref()
                .map::<Result<_>, _>(write)
            {
                Some(Ok(written)) if module.problem.is_none() || !written.problems.is_empty() => {
                    modules.push(written)
                }
                Some(Ok(written)) => {
                    missing.push(module.to_string());
                    modules.push(written);
                }
                Some(Err(error)) => missing.push(format!("module {}: {error:#}", module.number)),
                None if process.meta.options.no_modules => {}
                None => missing.push(module.to_string()),
            }
            progress.inc(module.bytes);
        }
        let log_is_new = write_log(process, &folder)?;
        results.push((process, folder, modules, missing, log_is_new));
    }
    drop(progress);

    let mut worst = Outcome::Clean;
    for (process, folder, modules, missing, log_is_new) in results {
        let name = packed::with_sources(process.folder.display());
        if process.meta.options.no_modules {
            terminal.note(format_args!("{name} {}", traces::why_no_code(process)));
        }
        if !log_is_new {
            terminal.note(format_args!(
                "{} exists, and was left as it is",
                folder.join(LOG_FILE).display()
            ));
        }
        missing
            .iter()
            .for_each(|what| terminal.warning(format_args!("{name}: {what}")));
        match report(&name, &folder, &modules, terminal)? {
            Outcome::Clean if missing.is_empty() => {}
            Outcome::Clean | Outcome::Findings if worst != Outcome::FAILED => {
                worst = Outcome::Findings
            }
            _ => worst = Outcome::FAILED,
        }
    }
    traces::report_damage(trace, terminal);
    Ok(worst)
}

/// Gives false if there is one already.
fn write_log(process: &Process, folder: &Path) -> Result<bool> {
    let path = folder.join(LOG_FILE);
    let options = Options {
        bare: true,
        ..Options::default()
    };
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file
            .and_then(|mut file| show::print(std::slice::from_ref(process), &options, &mut file))
            .map(|()| true),
    }
    .with_context(|| format!("cannot write {}", path.display()))
}
