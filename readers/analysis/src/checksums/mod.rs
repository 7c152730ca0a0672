//! Reads what `--checksums` recorded: where NaNs come from, and what `diff` needs of that.

mod element_types;
mod flow;
mod origin;
pub(crate) mod ranges;
mod site;
mod sources;
mod tensors;

pub use origin::{Making, Nans, Origin};
pub(crate) use site::Place;
pub use site::Site;

use trace_format::read::Process;

/// Whether a process was recorded with `--checksums`. A redacted bundle leaves their results out.
pub fn are_recorded(process: &Process) -> bool {
    process.meta.options.checksums.is_some() && !process.meta.redacted
}

/// Says that a bundle's redaction has taken out results, if it has.
pub fn redaction(processes: &[Process]) -> Option<&'static str> {
    let had_them = |one: &Process| one.meta.options.checksums.is_some() && one.meta.redacted;
    let remark = "a redacted bundle has no checksums: use the trace that it was made from";
    processes.iter().any(had_them).then_some(remark)
}

/// Such as `3 scanned launches of the chosen kernels`.
pub fn scope(all: &[Nans], processes: &[Process]) -> String {
    let launches: u64 = all.iter().map(|one| one.launches).sum();
    let is_filtered = |process: &Process| process.meta.options.checksums.as_deref() != Some(".");
    let chosen = match processes.iter().any(is_filtered) {
        true => " of the chosen kernels",
        false => "",
    };
    format!(
        "{launches} scanned launch{}{chosen}",
        if launches == 1 { "" } else { "es" }
    )
}

/// Follows the NaNs of each process. `progress` is told now and then what share is done.
pub fn nans(processes: &[Process], progress: impl FnMut(f64) + Send) -> Vec<Nans> {
    crate::each_process::read(
        processes,
        progress,
        |_| flow::Flow::default(),
        flow::Flow::finish,
    )
}

/// The origins of all processes, each with its process's index: those that spread, then the others,
/// each in the order of time.
pub fn ranked(all: &[Nans]) -> Vec<(usize, &Origin)> {
    let each = all.iter().enumerate();
    let each = each.flat_map(|(index, nans)| nans.origins.iter().map(move |one| (index, one)));
    let mut origins: Vec<_> = each.collect();
    origins.sort_by_key(|(_, one)| (!one.spreads, one.at_ns));
    origins
}
