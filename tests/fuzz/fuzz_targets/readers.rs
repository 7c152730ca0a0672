//! Runs every reader over a trace.

use analysis::listing::{self, Options};
use analysis::verdict::Verdict;
use trace_format::read::Trace;

/// A polling loop can stand for more calls than a listing could print.
const LISTED_CALLS: u64 = 100_000;

pub fn read(trace: &Trace) {
    let processes = &trace.processes;
    let summaries = analysis::summary::summarise(processes, |_| {});
    let verdict = Verdict::of(trace, &summaries);
    assert!(!verdict.title.is_empty());
    let calls = (summaries.iter()).fold(0, |sum, one| one.calls.saturating_add(sum));
    if calls > LISTED_CALLS {
        return;
    }
    analysis::check::check(processes, true, |_| {});
    analysis::checksums::nans(processes, |_| {});
    analysis::timeline::write(processes, std::io::sink(), |_| {}).unwrap();
    analysis::diff::compare([trace, trace], |_, _| {}).unwrap();
    for json in [false, true] {
        let options = Options {
            json,
            ..Options::default()
        };
        let mut out = Vec::new();
        listing::write(processes, &options, &mut out).unwrap();
        let text = String::from_utf8(out).expect("a listing is text");
        assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
        let lines = text.lines().filter(|line| !line.starts_with("    "));
        assert!(
            !json || lines.count() as u64 == calls,
            "each call is one line"
        );
    }
}
