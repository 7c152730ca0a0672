//! `--inject` fails the chosen calls, keeps them from the driver, and marks them.

use crate::harness::*;

fn printed(scenario: &str, flags: &[&str]) -> String {
    Case::new("around", scenario)
        .flags(flags)
        .record()
        .outcome
        .stdout
}

#[test]
fn the_third_call_fails_without_reaching_the_driver() {
    let case = Case::new("around", "allocations")
        .flags(&["--inject", "cuMemAlloc_v2:CUDA_ERROR_OUT_OF_MEMORY@3"])
        .record();
    assert_eq!(case.outcome.stdout, "0+ 0+ 2 0+ 0+ ");
    let calls = case.calls_of("cuMemAlloc_v2");
    assert_eq!(calls[2]["status"], "CUDA_ERROR_OUT_OF_MEMORY");
    assert_has!(calls[2]["remarks"], "injected");
    assert_eq!(case.show().matches("injected").count(), 1);
    assert_has!(case.outcome.stderr, "got over a failed call", "injected");
}

#[test]
fn rules_take_ranges_short_names_and_numbers() {
    let flags = [
        "--inject",
        "cuMemAlloc:OUT_OF_MEMORY@1-2",
        "--inject",
        "cuMemAlloc:999@4-",
    ];
    assert_eq!(printed("allocations", &flags), "2 2 0+ 999 999 ");
    assert_eq!(
        printed("allocations", &["--inject", "cuMemAlloc:1"]),
        "1 1 1 1 1 "
    );
}

#[test]
fn queries_that_repeat_and_calls_that_are_filtered_out_count_too() {
    let flags = ["--inject", "cuCtxGetDevice:INVALID_CONTEXT@4"];
    assert_eq!(printed("queries", &flags), "0 0 0 201 0 ");
    let flags = ["--inject", "cuMemAlloc:2@2", "--skip-functions", "Alloc"];
    assert_eq!(printed("allocations", &flags), "0+ 2 0+ 0+ 0+ ");
}

#[test]
fn drop_in_mode_marks_the_log() {
    let case = Case::new("around", "allocations")
        .env("CUTAPE_INJECT", "cuMemAlloc:OUT_OF_MEMORY@5")
        .record_in(Mode::DropIn);
    assert_has!(
        case.read("trace/around/log.txt"),
        "-> CUDA_ERROR_OUT_OF_MEMORY\n    injected"
    );
}

#[test]
fn a_wrong_rule_is_refused_with_its_cause() {
    for (rule, cause) in [
        ("cuMemAlloc", "FUNCTION:ERROR"),
        ("cudaMalloc:2", "is no function that cutape knows"),
        ("cuMemAlloc:CUDA_SUCCESS", "is no error"),
        ("cuMemAlloc:2@0", "names no call"),
    ] {
        let outcome = Case::empty().cutape(&["run", "--inject", rule, "--", "true"]);
        assert_has!(outcome.exits(2).stderr, cause);
    }
}

#[test]
fn an_injected_error_is_neither_routine_nor_a_fault() {
    for rule in ["cuMemAlloc:NOT_READY@2", "cuMemAlloc:ILLEGAL_ADDRESS@2"] {
        let case = Case::new("around", "allocations")
            .flags(&["--inject", rule])
            .record();
        assert_has!(case.outcome.stderr, "a failed call: cuMemAlloc_v2");
        assert_lacks!(case.outcome.stderr, "crashed", "never fired");
        case.cutape(&["bundle", "trace", "--out", "bug", "--redact"])
            .exits(0);
        for path in ["trace", "bug"] {
            let summary = only(case.json(&["summary", path]));
            assert_eq!(summary["errors"][0]["routine"], false);
            assert_eq!(summary["fault"], json!(null));
        }
    }
}

#[test]
fn a_rule_that_never_fires_is_named() {
    let flags = ["--inject", "cuMemAlloc:2@2,cuMemAlloc:2@6"];
    let said = Case::new("around", "allocations")
        .flags(&flags)
        .record()
        .outcome
        .stderr;
    assert_has!(
        only(said.lines().filter(|line| line.contains("never fired"))),
        "cuMemAlloc:2@6",
        "5 calls"
    );
}
