//! `--from-profiler` records only the work inside its windows, and readers claim nothing of the rest.

use crate::harness::*;

fn windowed(scenario: &str) -> Case {
    Case::new("windows", scenario).flags(&["--from-profiler"])
}

fn verdict(case: &Case, code: i32) -> Value {
    only(json_lines(
        &case.cutape(&["why", "trace", "--json"]).exits(code).stdout,
    ))
}

#[test]
fn only_the_steps_in_windows_are_recorded() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("windows", "steps").env("CUTAPE_FROM_PROFILER", "1");
        let case = case.record_unchanged(mode);
        assert_eq!(marks(&case.calls()), [3, 4, 8]);
        let summary = case.summary();
        assert_eq!(summary["launches"], 6);
        assert_eq!(count_in(&summary, "cuCtxSynchronize"), 3);
        assert_eq!(count_in(&summary, "cuMemsetD8_v2"), 0);
        assert_eq!(summary["windows"], json!({"opened": 2, "is_paused": true}));
        assert_eq!(summary["filtered"], true);
    }
}

#[test]
fn without_the_flag_the_profilers_calls_change_nothing() {
    let case = Case::new("windows", "steps").record();
    assert_counts(&marks(&case.calls()), 1..=10);
    assert!(case.summary().get("windows").is_none());
}

#[test]
fn modules_and_allocations_from_before_a_window_are_known_in_it() {
    let case = windowed("steps").record();
    assert_has!(case.outcome.stderr, "the trace is recorded in windows");
    let touch = &case.kernels()[1];
    assert_eq!(
        (&touch["name"], &touch["module"]),
        (&json!("touch"), &json!(1))
    );
    assert_eq!(touch["params"][0]["pointers"][0]["allocation"], 2);
    assert_eq!(case.summary()["memory"]["peak_bytes"], 4096);
    // The buffer that is read in the windows was filled outside them.
    let check = case.cutape(&["check", "trace", "--leaks"]).exits(0);
    assert_has!(check.all(), "recording was paused");
    assert_has!(verdict(&case, 0)["title"], "calls that were kept");
    assert_has!(verdict(&case, 0)["cause"], "No recorded CUDA call failed");
}

#[test]
fn a_graph_that_was_captured_in_a_pause_is_known() {
    let case = windowed("graph").record();
    assert_eq!(case.call("cuGraphLaunch")["kernels"], json!(["touch"]));
    assert_eq!(case.call("cuLaunchKernel")["captured"], true);
}

#[test]
fn handles_and_frees_are_followed_through_a_pause() {
    let case = windowed("handles").record();
    let findings = case.cutape(&["check", "trace", "--json"]).exits(1).stdout;
    assert_eq!(column(&json_lines(&findings), "kind"), ["use-after-free"]);
}

#[test]
fn a_fault_outside_a_window_shows_and_is_pinned_on_no_launch_inside() {
    let case = windowed("fault_outside").driver("running");
    case.play(Mode::Run).exits(1);
    let said = verdict(&case, 1);
    assert_eq!(said["kind"], "gpu-fault");
    assert_eq!(said["function"], "cuCtxSynchronize");
    assert_has!(said["notes"], "ends outside a window");
    assert_has!(said["notes"], "launched outside the windows");
    assert_lacks!(said["cause"], "touch", "only kernel");
    assert_eq!(case.summary()["fault"]["incomplete"], true);
}

#[test]
fn a_refused_launch_whose_retry_is_unseen_does_not_count_as_dropped() {
    let case = windowed("retry_outside").record();
    assert_eq!(verdict(&case, 0)["survived"]["function"], "cuLaunchKernel");
}

#[test]
fn a_job_that_works_on_in_a_pause_does_not_hang() {
    let case = windowed("goes_on");
    let mut program = case.start(Mode::Run);
    program.wait_for("paused");
    // Longer than a job may stand still.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_has!(verdict(&case, 0)["notes"], "cannot show a hang");
    program.signal(libc::SIGTERM);
    program.finish();
    assert_eq!(verdict(&case, 1)["kind"], "signal");
}

#[test]
fn options_that_change_the_program_hold_in_a_pause() {
    let flags = ["--compute-capability=3.5", "--inject=cuCtxSynchronize:700"];
    let case = windowed("capability").flags(&flags).record();
    assert_eq!(case.outcome.stdout, "3 700\n");
}

#[test]
fn a_child_that_is_forked_in_a_window_starts_paused() {
    assert_eq!(marks(&windowed("forks").record().calls()), [2]);
}

#[test]
fn a_redacted_bundle_keeps_its_windows() {
    let case = windowed("steps").record();
    let bundle = ["bundle", "trace", "--redact", "--out", "bug.zip"];
    case.cutape(&bundle).exits(0);
    let summary = only(case.json(&["summary", "bug.zip"]));
    assert_eq!(summary["windows"], case.summary()["windows"]);
}

#[test]
fn diff_takes_no_call_outside_the_windows_for_missing() {
    let (case, whole) = (
        windowed("steps").record(),
        Case::new("windows", "steps").record(),
    );
    let again = windowed("steps").record();
    let diff =
        |other: &Case| case.cutape(&["diff", "trace", other.path("trace").to_str().unwrap()]);
    diff(&again).exits(0);
    assert_has!(diff(&whole).all(), "recorded in windows");
    assert_ne!(diff(&whole).code, 1);
}
