//! A polling loop is stored as a count, and readers count each of its calls.

use crate::harness::*;
use trace_format::polling::Loop;
use trace_format::record::LOOP;

const CALLS: &str = "trace/polling/calls.bin";
const NOT_READY: &str = "CUDA_ERROR_NOT_READY";

fn events(rounds: u64, events: u64) -> Case {
    let case = Case::new("polling", "events").driver("unready");
    case.arg(rounds.to_string()).arg(events.to_string())
}

fn size(case: &Case) -> u64 {
    case.path(CALLS).metadata().unwrap().len()
}

fn takes_no_room(_: &str, count: u64) {
    let rounds = 1_000_000 / count;
    let case = events(rounds, count).record();
    assert!(size(&case) < 64 << 10, "{} bytes", size(&case));
    let summary = case.summary();
    assert_eq!(count_in(&summary, "cuCtxGetDevice"), rounds);
    assert_eq!(count_in(&summary, "cuEventQuery"), rounds * count);
    let error = only(list(&summary["errors"]));
    assert_eq!(
        json!([error["status"], error["calls"]]),
        json!([NOT_READY, rounds * count])
    );
}

test_each!(takes_no_room: one_event(1), three_events(3), twenty_events(20), sixty_events(60));

#[test]
fn each_poll_is_listed_in_its_place() {
    for mode in [Mode::Run, Mode::DropIn] {
        let calls = events(2000, 4).record_in(mode).calls();
        let polls = &calls[4..calls.len() - 1];
        assert_eq!((marks(&calls), polls.len()), (vec![1, 2], 10_000));
        let [functions, args] = ["function", "args"].map(|key| column(polls, key));
        assert_eq!(functions[..2], ["cuCtxGetDevice", "cuEventQuery"]);
        assert!(functions[5..] == functions[..9995] && args[5..] == args[..9995]);
        assert!(args[1..5].windows(2).all(|pair| pair[0] != pair[1]));
        assert_eq!(calls.last().unwrap()["id"], "polling.1.10005");
    }
}

#[test]
fn short_waits_between_launches_are_folded_too() {
    let case = Case::new("polling", "waits")
        .driver("unready")
        .arg("200")
        .record();
    assert!(size(&case) < 200 * 1000, "{} bytes", size(&case));
    let summary = case.summary();
    assert_eq!(count_in(&summary, "cuStreamQuery"), 200 * 5000);
    assert_eq!(only(list(&summary["errors"]))["calls"], 200 * 4999);
    let marked = case.json(&["show", "trace", "--only", MARK]);
    assert_counts(&marks(&marked), 1..=200);
}

#[test]
fn a_kill_at_any_moment_loses_no_poll() {
    for seed in 0..20 {
        let delay = 500 + Seeded(seed).below(20_000);
        let case = Case::new("polling", "killed")
            .driver("unready")
            .arg(delay.to_string());
        case.play(Mode::DropInBinary).exits(-libc::SIGKILL);
        let returned = std::fs::read(case.path("returned")).unwrap();
        let returned = u64::from_le_bytes(returned.try_into().unwrap());
        let outcome = case.cutape(&["summary", "trace", "--json"]).exits(0);
        assert_lacks!(outcome.all(), "calls.bin");
        let recorded = count_in(&only(json_lines(&outcome.stdout)), "cuEventQuery");
        assert!(
            (returned..=returned + 1).contains(&recorded),
            "{recorded} of {returned}"
        );
    }
}

/// A reader that took time for each call would not end before the harness's deadline.
#[test]
fn readers_take_no_time_for_each_of_billions_of_polls() {
    const MORE: u32 = 4_000_000_000;
    let case = events(1000, 1).record();
    let mut bytes = std::fs::read(case.path(CALLS)).unwrap();
    let is_loop = |&at: &usize| bytes[at] == LOOP && Loop::decode(&bytes[at..]).is_some();
    let at = only((4096..bytes.len()).step_by(8).filter(is_loop));
    let mut record = Loop::decode(&bytes[at..]).unwrap();
    record.count += MORE;
    bytes[at..][..Loop::BYTES].copy_from_slice(&record.encode()[..Loop::BYTES]);
    case.write(CALLS, bytes);

    case.cutape(&["bundle", "trace", "--redact", "--out", "b.tar.zst"])
        .exits(0);
    for trace in ["trace", "b.tar.zst"] {
        let summary = only(case.json(&["summary", trace]));
        assert_eq!(
            count_in(&summary, "cuEventQuery"),
            1000 + u64::from(MORE) / 2
        );
    }
    for command in [
        &["check", "trace"][..],
        &["diff", "trace", "trace"],
        &["report", "trace", "--out", "report.html"],
        &["timeline", "trace", "--out", "timeline.json"],
        &["show", "trace", "--only", MARK],
    ] {
        case.cutape(command).exits(0);
    }
}
