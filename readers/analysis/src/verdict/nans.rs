//! Says what `--checksums` found: a NaN that spreads is a trouble.

use super::next::Next;
use super::trouble::{Kind, Trouble, Weight};
use crate::checksums::{self, Origin};
use cuda_api::text::counted;
use trace_format::read::Process;

impl Next {
    /// Records the program again, and captures the launch in which some NaNs began.
    pub fn capturing(origin: &Origin, process: &Process) -> Option<Self> {
        let choice = origin.capture()?;
        // Only launches in windows are numbered.
        let windows = process
            .meta
            .options
            .from_profiler
            .then_some("--from-profiler");
        let flags = Vec::from_iter(windows.into_iter().chain(["--capture", &choice]));
        Some(Self::record("capture that launch", &flags))
    }
}

/// The first NaN that spreads. Without one, a note says what the scans have shown.
pub(super) fn of<'a>(processes: &[Process], notes: &mut Vec<String>) -> Option<Trouble<'a>> {
    let redaction = checksums::redaction(processes);
    notes.extend(redaction.map(|remark| format!("NaNs were not looked for, since {remark}.")));
    processes
        .iter()
        .any(checksums::are_recorded)
        .then_some(())?;
    let all = checksums::nans(processes, |_| {});
    let ranked = checksums::ranked(&all);
    let Some(&(index, first)) = ranked.first().filter(|(_, first)| first.spreads) else {
        let scanned = checksums::scope(&all, processes);
        notes.push(match ranked.len() as u64 {
            0 => format!("No NaN was made in {scanned}."),
            count => format!(
                "NaNs began in {count} of {scanned}, and none spread: `cutape nan` lists them."
            ),
        });
        let shortfalls = all.iter().flat_map(|one| &one.shortfalls);
        notes.extend(shortfalls.map(|one| format!("{one}.")));
        notes.push("`cutape diff` on two runs with `--checksums` names the first launch whose output differs.".to_owned());
        return None;
    };
    let (title, cause) = (
        format!("A NaN spreads: {}", first.headline()),
        first.position(),
    );
    let mut trouble = Trouble::new(Kind::Nan, Weight::Harmful, title, cause);
    let whereabouts = Some(first.site.whereabouts()).filter(|text| !text.is_empty());
    trouble
        .evidence
        .extend(whereabouts.map(|text| format!("At {text}.")));
    trouble
        .evidence
        .extend(first.causes().chain([first.fate()]));
    if ranked.len() > 1 {
        let others = counted(ranked.len() as u64 - 1, "other origin");
        trouble
            .evidence
            .push(format!("`cutape nan` lists {others}."));
    }
    (trouble.process, trouble.at_ns) = (Some(index), first.at_ns);
    trouble.next = Next::capturing(first, &processes[index]);
    Some(trouble)
}
