//! Words what a pause in recording hides from the verdict.

use crate::summary::Summary;

/// The notes on a run that was recorded in windows.
pub fn notes(summaries: &[Summary], has_suspects: bool) -> impl Iterator<Item = String> {
    let windows = || summaries.iter().map(|one| one.windows);
    let end = match windows().all(|windows| windows.opened == 0) {
        true => "The trace shows no window, which cuProfilerStart or cutape.record() would open",
        false => "The trace ends outside a window",
    };
    let unseen_end = windows().any(|windows| windows.is_paused).then(|| {
        format!("{end}. So it lacks the last launches and waits, and cannot show a hang in those.")
    });
    let unseen_culprit = (has_suspects && windows().any(|windows| !windows.are_unused())).then(|| {
        "The kernel at fault may have been launched outside the windows, and so be missing from the trace.".to_owned()
    });
    unseen_culprit.into_iter().chain(unseen_end)
}
