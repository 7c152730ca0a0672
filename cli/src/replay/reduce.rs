//! `replay --reduce`: records a replay of only the work that one call depends on, and replays that.

use super::attempt::try_again;
use super::{attempt, run_report::Findings};
use crate::run::Recording;
use anyhow::{Result, bail};
use rerun::{Options, Reduce};
use std::path::PathBuf;
use trace_format::read::{Process, Runs, Trace};
use trace_options::name;

pub fn run(
    process: &Process,
    options: &Options,
    tries: u32,
    mut recording: Recording,
) -> Result<Findings> {
    let out = PathBuf::from(recording.clone().take(name::out).unwrap_or_default());
    if out.read_dir().is_ok_and(|mut names| names.next().is_some()) {
        bail!(
            "{} is not empty: a reduced trace needs a folder of its own",
            out.display()
        );
    }
    let mut whole = attempt::plain(process, options, false)?;
    try_again(process, options, tries, &mut whole)?;
    recording.set(name::replayable, "1");
    let mut why = String::new();
    for how in [Reduce::Unrelated, Reduce::Early] {
        let reducing = Options {
            reduce: Some(how),
            ..options.clone()
        };
        let (made, recorded) = attempt::recorded(process, &reducing, recording.clone(), true)?;
        let (made, new) = (made?, Trace::open(&out, Runs::Id(&recorded.run_id))?);
        // Its code and its end are in the new trace.
        let again = Options {
            until: None,
            modules: Default::default(),
            ..options.clone()
        };
        let mut proof = attempt::plain(&new.processes[0], &again, true)?;
        try_again(&new.processes[0], &again, tries, &mut proof)?;
        let is_true =
            made.ends_as(&whole) && (matches!(how, Reduce::Early) || made.has_results_of(&whole));
        if is_true && proof.is_faithful() && proof.ends_as(&whole) {
            return Ok(Findings {
                conclusion: Some(proof.conclusion(&new.processes[0])),
                report: proof,
                reduced_from: Some(whole.launches + whole.graph_launches),
                out: Some(out),
                output: None,
            });
        }
        why = if is_true {
            proof.conclusion(&new.processes[0])
        } else {
            made.conclusion(process)
        };
        new.processes
            .iter()
            .try_for_each(|one| std::fs::remove_dir_all(&one.folder))?;
    }
    bail!("no smaller trace does what the whole one does: {why}")
}
