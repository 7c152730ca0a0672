//! The closing lines on saved buffers, capsules and side-by-side comparisons.

use crate::terminal::Terminal;
use cuda_api::text::counted;
use std::path::Path;
use trace_format::CAPSULES_FOLDER;
use trace_format::catalog::Outcome;
use trace_format::read::{Process, Trace};

pub fn report(trace: &Trace, out: &Path, terminal: &mut Terminal) {
    let processes = || trace.processes.iter();
    let count = |process: &Process, outcome| *process.catalog.inspected.get(&outcome).unwrap_or(&0);
    let total = |outcome| {
        processes()
            .map(|process| count(process, outcome))
            .sum::<u64>()
    };
    let explained = format!("`cutape show {}` has the remarks", out.display());

    let saved = processes()
        .flat_map(|process| trace_format::buffers::list(&process.folder))
        .count() as u64;
    if saved > 0 {
        let buffers = counted(saved, "buffer");
        terminal.note(format_args!(
            "saved {buffers}; `cutape buffer {}` lists them",
            out.display()
        ));
    } else if let Some(choice) =
        processes().find_map(|process| process.meta.options.snapshot.as_ref())
    {
        // The recorder's warning is the trace's only record of this.
        let mut warnings = processes().flat_map(|process| &process.catalog.warnings);
        let cause = match warnings.any(|warning| warning.contains("--snapshot-budget")) {
            true => "the first buffer did not fit the budget, which --snapshot-budget raises",
            false => "no launch matched, or its remark says why",
        };
        terminal.note(format_args!("--snapshot {choice} saved nothing: {cause}"));
    }

    for process in processes() {
        let in_part = count(process, Outcome::CapturedInPart);
        let written = count(process, Outcome::Captured) + in_part;
        let lacking =
            (in_part > 0).then(|| format!("; {in_part} may lack something, and {explained}"));
        if written > 0 {
            let folder = process.folder.join(CAPSULES_FOLDER);
            let capsules = counted(written, "capsule");
            terminal.note(format_args!(
                "{capsules} in {}{}",
                folder.display(),
                lacking.unwrap_or_default()
            ));
        }
    }
    let refused = total(Outcome::NotCaptured);
    if refused > 0 {
        terminal.note(format_args!(
            "{} could not be written; {explained}",
            counted(refused, "capsule")
        ));
    } else if total(Outcome::Captured) + total(Outcome::CapturedInPart) == 0
        && let Some(choice) = processes().find_map(|process| process.meta.options.capture.as_ref())
    {
        terminal.note(format_args!(
            "--capture {choice} wrote no capsule: no launch matched, or its remark says why"
        ));
    }

    let [agreed, differed, skipped] =
        [Outcome::Agreed, Outcome::Differed, Outcome::NotCompared].map(total);
    if agreed + differed + skipped > 0 {
        let skips = (skipped > 0).then(|| format!(", and {skipped} more could not be compared"));
        let pointer = (differed + skipped > 0).then(|| format!("; {explained}"));
        terminal.note(format_args!(
            "side by side: {differed} of {} launches gave other results{}{}",
            agreed + differed,
            skips.unwrap_or_default(),
            pointer.unwrap_or_default()
        ));
    }
}
