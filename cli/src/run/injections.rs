//! Checks `--inject` rules for libraries, and writes the closing lines on rules that made no call fail.

use super::options::Settings;
use crate::terminal::Terminal;
use analysis::summary::Summary;
use anyhow::{Result, ensure};
use cuda_api::injection::{self, Rule};
use cuda_api::text::counted;
use cuda_api::{FUNCTIONS, library};

/// Only the libraries' tables know their functions and errors, and the recorder does not have those.
pub fn check(settings: &Settings) -> Result<()> {
    let rules = settings.inject.iter().flat_map(|rules| &rules.list);
    for rule in rules.filter(|rule| rule.is_for_a_library()) {
        let Rule {
            function, error, ..
        } = rule;
        let covered: Vec<_> = cuda_libraries::all()
            .filter(|one| rule.covers(&one.signature))
            .collect();
        ensure!(
            !covered.is_empty(),
            "--inject: {function:?} is no function that cutape knows"
        );
        ensure!(
            covered.iter().any(|one| rule.status_of(one).is_some()),
            "--inject: {error:?} is no error that {function} can return"
        );
        let list = settings.libraries.as_ref().map_or("", |list| &list.0);
        let is_recorded = |one: &&library::Function| {
            trace_options::families::names(list.as_bytes())
                .any(|word| one.family().answers_to(word))
        };
        ensure!(
            covered.iter().any(is_recorded),
            "--inject: {function} needs --libraries={}",
            covered[0].family().name
        );
    }
    Ok(())
}

/// The names of the errors that a rule gives a function. Versions of a library may differ in them.
fn statuses(rule: &Rule, function: &str) -> Vec<String> {
    let of_library = (cuda_libraries::named(function).iter())
        .filter_map(|one| Some(one.status_name(rule.status_of(one)?).into_owned()));
    let is_covered = (FUNCTIONS.iter()).any(|known| known.name == function && rule.covers(known));
    let of_driver = rule
        .status()
        .filter(|_| is_covered)
        .map(|status| status.to_string());
    of_library.chain(of_driver).collect()
}

pub fn report(summaries: &[Summary], terminal: &mut Terminal) {
    // The call that failed may be among those that are missing.
    if (summaries.iter()).any(|one| one.filtered || one.cut || one.lost > 0 || one.running) {
        return;
    }
    let rules = summaries.iter().find_map(|one| one.options.inject.as_ref());
    for text in rules.iter().flat_map(|rules| rules.split(',')) {
        let parsed = injection::parse(text);
        let Ok([rule]) = parsed.as_deref() else {
            continue;
        };
        let covers = |name: &str| !statuses(rule, name).is_empty();
        let calls = |one: &Summary| -> u64 {
            let rows = one.functions.iter().filter(|row| covers(&row.name));
            rows.map(|row| row.calls).sum()
        };
        let fired = |one: &Summary| {
            calls(one) >= *rule.calls.start()
                && (one.errors.iter())
                    .any(|row| row.injected && statuses(rule, &row.function).contains(&row.status))
        };
        if !summaries.iter().any(fired) {
            let most = summaries.iter().map(calls).max().unwrap_or(0);
            terminal.note(format_args!(
                "--inject {} never fired: {} had at most {} in a process",
                text.trim(),
                rule.function,
                counted(most, "call")
            ));
        }
    }
}
