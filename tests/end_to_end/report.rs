//! `cutape report` opens with the right verdict, and says what it left out.

use crate::harness::*;

/// Writes the page, and gives the data in it.
pub fn report(case: &Case) -> Value {
    case.cutape(&["report", "trace", "--out", "new/report.html"])
        .exits(0);
    let page = case.read("new/report.html");
    let data = page.split_once("application/json\">").unwrap().1;
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

fn titles(data: &Value) -> Vec<Value> {
    column(list(&data["verdict"]), "title")
}

#[test]
fn routine_errors_do_not_bury_the_real_failure() {
    let data = report(&Case::new("around", "callers").record());
    assert_eq!(
        titles(&data)[0],
        "cuMemFree_v2 failed with CUDA_ERROR_INVALID_VALUE"
    );
    assert_eq!(data["totals"]["failed"], 1);

    let polling = Case::new("around", "times_at_reset_and_exit").driver("timing");
    let data = report(&polling.record());
    assert_eq!(titles(&data), ["Nothing went wrong"]);
    assert_has!(data["verdict"][0]["note"], "polling");
}

#[test]
fn a_fault_has_its_suspects_or_its_launch() {
    let fault = || Case::new("launches", "fault").driver("running");
    let data = report(&fault().record());
    assert_eq!(
        titles(&data),
        ["A kernel crashed with CUDA_ERROR_ILLEGAL_ADDRESS"]
    );
    assert_has!(data["verdict"][0]["suspects"], "faulting");
    let data = report(&fault().flags(&["--sync"]).record());
    assert_eq!(
        titles(&data),
        ["This launch crashed with CUDA_ERROR_ILLEGAL_ADDRESS"]
    );
    assert_has!(data["verdict"][0]["call"], "faulting");
}

#[test]
fn an_injected_fault_is_blamed_on_no_kernel() {
    let flags = ["--inject", "cuCtxGetDevice:ILLEGAL_ADDRESS@2"];
    let data = report(&Case::new("around", "queries").flags(&flags).record());
    assert_has!(only(list(&data["verdict"]))["note"], "injected");
}

#[test]
fn an_unfinished_call_and_misuse_are_in_the_verdict() {
    let case = Case::new("around", "killed_in_a_call");
    case.play(Mode::Run).exits(137);
    assert_has!(
        report(&case)["verdict"][0]["note"],
        "never returned from cuLaunchHostFunc"
    );
    let data = report(&Case::new("misuse", "launch_after_free").record());
    assert_eq!(titles(&data), ["1 finding of API misuse"]);
    assert_eq!(data["findings"][0]["kind"], "use-after-free");
}

#[test]
fn a_long_trace_keeps_its_ends_and_its_failure_and_counts_the_rest() {
    let case = Case::new("around", "long_with_a_failure")
        .arg("60000")
        .record();
    let data = report(&case);
    let (calls, text) = (list(&data["calls"]), data["calls"].to_string());
    assert_has!(
        text,
        "cuInit(",
        "(ctx: 0x7530,",
        "cuMemFree_v2(",
        "(ctx: 0x7531,",
        "(ctx: 0xea60,"
    );
    assert_lacks!(text, "(ctx: 0x3a98,");
    let left_out = case.summary()["calls"].as_u64().unwrap() - calls.len() as u64;
    assert_has!(data["notes"], &format!("no room for {left_out} calls"));
}

#[test]
fn the_plot_follows_memory_and_notes_say_what_the_trace_lacks() {
    let data = report(&Case::new("around", "allocations").record());
    let steps = list(&data["plots"][0]["steps"]);
    assert_eq!(steps.last().unwrap()[2], 5 << 20);
    let filtered = Case::new("around", "allocations").flags(&["--skip-functions", "GetInfo"]);
    assert_has!(
        report(&filtered.record())["notes"],
        "--skip-functions GetInfo"
    );
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let case = Case::new("around", "queries").record();
    for command in ["report", "timeline"] {
        let outcome = case.cutape(&[command, "trace", "--out", "/dev/full"]);
        assert_has!(outcome.exits(2).stderr, "cannot write /dev/full");
    }
}

#[test]
fn a_probe_for_fabric_handles_is_routine() {
    let case = Case::new("around", "fabric_probe")
        .driver("without_fabric")
        .record();
    assert_has!(case.show(), "CUDA_ERROR_NOT_PERMITTED");
    assert_has!(titles(&report(&case))[0], "Nothing went wrong");
}

#[test]
fn a_death_outside_the_driver_is_shown_by_every_overview() {
    let case = Case::new("around", "dies_outside_a_call");
    case.play(Mode::Run).exits(137);
    assert_eq!(
        titles(&report(&case)),
        ["The program was ended by signal 9 (SIGKILL)"]
    );
    for words in [
        &["bundle", "trace", "--out", "bug", "--redact"][..],
        &["summary", "trace"],
        &["summary", "bug"],
    ] {
        assert_has!(case.cutape(words).exits(0).stdout, "signal 9 (SIGKILL)");
    }
}
