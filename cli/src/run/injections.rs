//! The closing lines on `--inject` rules that made no call fail.

use crate::terminal::Terminal;
use analysis::summary::Summary;
use cuda_api::FUNCTIONS;
use cuda_api::injection;
use cuda_api::text::counted;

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
        let covers =
            |name: &str| (FUNCTIONS.iter()).any(|known| known.name == name && rule.covers(known));
        let calls = |one: &Summary| -> u64 {
            let rows = one.functions.iter().filter(|row| covers(&row.name));
            rows.map(|row| row.calls).sum()
        };
        let status = rule.status.to_string();
        let fired = |one: &Summary| {
            calls(one) >= *rule.calls.start()
                && (one.errors.iter())
                    .any(|row| row.injected && row.status == status && covers(&row.function))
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
