//! Calls reach the driver unchanged, and the trace tells them as they happened.

use crate::harness::*;

const AXPY: [&str; 15] = [
    "cuInit",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuModuleLoadData",
    "cuModuleGetFunction",
    "cuMemAlloc_v2",
    "cuMemAlloc_v2",
    "cuMemcpyHtoD_v2",
    "cuMemcpyDtoD_v2",
    "cuLaunchKernel",
    "cuMemcpyDtoH_v2",
    "cuMemAlloc_v2",
    "cuModuleLoadData",
    "cuMemFree_v2",
    "cuMemFree_v2",
];

#[test]
fn the_trace_holds_the_programs_calls_and_no_others() {
    for mode in [Mode::Run, Mode::DropIn, Mode::DropInBinary] {
        let case = Case::new("calls", "axpy").record_unchanged(mode);
        assert_eq!(column(&case.calls(), "function"), AXPY);
        assert!(
            mode == Mode::Run || case.outcome.stderr.is_empty(),
            "{:?}",
            case.outcome
        );
    }
}

#[test]
fn json_has_the_contracts_keys() {
    let case = Case::new("calls", "axpy").record();
    let calls = case.calls();
    let pid = &case.meta("calls")["pid"];
    for call in &calls {
        for key in [
            "id",
            "function",
            "args",
            "status",
            "start_ns",
            "duration_ns",
            "process",
        ] {
            assert!(call.get(key).is_some(), "no {key} in {call}");
        }
        assert_eq!((&call["pid"], &call["tid"]), (pid, pid));
    }
    let ids: std::collections::BTreeSet<_> = calls
        .iter()
        .map(|call| call["id"].as_str().unwrap())
        .collect();
    assert_eq!(ids.len(), calls.len());
    let later = case.json(&["show", "trace/calls", "--only", "cuMemFree"]);
    assert_eq!(later, calls[13..], "ids and times are stable");
}

#[test]
fn outputs_are_shown_by_value_and_only_after_success() {
    let case = Case::new("calls", "axpy").record();
    let allocations = case.calls_of("cuMemAlloc_v2");
    let x = &allocations[0]["args"];
    assert_has!(
        case.outcome.stdout,
        &format!("x {:#x},", address(&x["dptr"]))
    );
    assert_eq!(x["bytesize"], 256);
    assert_eq!(allocations[0]["status"], "CUDA_SUCCESS");
    assert_eq!(allocations[2]["args"], json!({"dptr": null, "bytesize": 0}));
    assert_eq!(allocations[2]["status"], "CUDA_ERROR_INVALID_VALUE");
}

#[test]
fn a_threads_calls_do_not_overlap_in_time() {
    let calls = Case::new("calls", "axpy").record().calls();
    let spans: Vec<_> = calls
        .iter()
        .filter_map(|call| Some((call["start_ns"].as_u64()?, call["duration_ns"].as_u64()?)))
        .collect();
    assert!(spans.len() >= 12, "{spans:?}");
    // One nanosecond is allowed for rounding.
    assert!(
        spans
            .windows(2)
            .all(|pair| pair[0].0 + pair[0].1 <= pair[1].0 + 1),
        "{spans:?}"
    );
    assert!(spans.iter().any(|span| span.1 > 0));
}

#[test]
fn no_call_is_lost_where_one_chunk_ends_and_the_next_begins() {
    let case = Case::new("calls", "marks").arg("60000").record();
    assert_counts(&marks(&case.calls()), 1..=60000);
    assert_eq!(case.summary()["lost"], 0);
}

#[test]
fn errno_is_as_the_driver_left_it() {
    for mode in [Mode::Run, Mode::DropIn] {
        Case::new("calls", "errno_values")
            .driver("faulty")
            .record_unchanged(mode);
    }
}

#[test]
fn errno_is_kept_when_recording_fails() {
    let case = Case::new("calls", "errno_values").driver("faulty");
    case.write("trace", "a file, where the folder should be");
    assert_eq!(case.play(Mode::DropIn).exits(0).warnings().len(), 1);
}

#[test]
fn the_summary_counts_what_show_lists() {
    let case = Case::new("calls", "axpy").record();
    let summary = case.summary();
    let totals = [
        "calls",
        "failed",
        "launches",
        "lost",
        "filtered",
        "cut",
        "unfinished",
    ];
    assert_eq!(
        json!(totals.map(|key| &summary[key])),
        json!([15, 2, 1, 0, false, false, []])
    );
    for function in AXPY {
        let made = AXPY.iter().filter(|name| **name == function).count();
        assert_eq!(count_in(&summary, function), made as u64, "{function}");
    }
    let kernel = only(list(&summary["kernels"]));
    assert_eq!(
        json!([kernel["name"], kernel["module"], kernel["launches"]]),
        json!(["axpy", 1, 1])
    );
    assert_eq!(column(list(&summary["modules"]), "number"), [1, 2]);
    let text = case.cutape(&["summary", "trace"]).exits(0).stdout;
    assert_has!(text, "cuMemAlloc_v2", "axpy", "CUDA_ERROR_INVALID_PTX");
}

#[test]
fn meta_describes_the_process_and_its_driver() {
    let meta = Case::new("calls", "axpy").record().meta("calls");
    assert_eq!(meta["command_line"][1], "axpy");
    assert_eq!(meta["driver"]["version"], 13000);
    assert_has!(meta["devices"], "Simulated GPU");
}

#[test]
fn the_live_log_has_each_repeated_query_with_its_own_answer() {
    let case = Case::new("calls", "queries").record_unchanged(Mode::DropIn);
    let log = case.read("trace/calls/log.txt");
    let lines: Vec<_> = log.lines().filter(|line| line.contains("Get")).collect();
    assert_eq!(lines.len(), case.outcome.stdout.lines().count());
    for (line, printed) in lines.iter().zip(case.outcome.stdout.lines()) {
        let (function, answer) = printed.split_once(' ').unwrap();
        let (name, rest) = line.split_once('(').unwrap();
        let shown = rest.split([' ', ',', ')']).nth(1).unwrap();
        let answer = answer.trim_matches('"').replace("null", "?");
        assert_eq!((name, shown), (function, answer.as_str()), "{line}");
    }
}

#[test]
fn repeated_queries_keep_their_changing_answers() {
    let case = Case::new("calls", "queries").record_unchanged(Mode::Run);
    let calls = case.json(&["show", "trace", "--only", "Get"]);
    assert_eq!(calls.len(), case.outcome.stdout.lines().count());
    for (call, printed) in calls.iter().zip(case.outcome.stdout.lines()) {
        let answer = ["pctx", "device", "pi"]
            .iter()
            .find_map(|name| call["args"].get(name));
        assert_eq!(
            format!("{} {}", call["function"].as_str().unwrap(), answer.unwrap()),
            printed,
            "{call}"
        );
    }
}
