//! Each process has its own ending, whatever the program that `run` started does.

use crate::harness::*;

#[test]
fn a_worker_does_not_get_the_wrappers_exit_code() {
    let case = Case::new("workers", "fail_under_a_wrapper").record();
    let endings = column(&case.json(&["summary", "trace"]), "ending");
    assert_eq!(endings, [json!({"signal": 11}), json!({"exit_code": 3})]);
    let [first, second] = ["workers", "workers_1"]
        .map(|name| only(json_lines(&case.read(&format!("trace/{name}/ending.json")))));
    assert_eq!(first["program"], json!({"exit_code": 0}));
    assert!(first["ended_ns"].as_u64().unwrap() < second["ended_ns"].as_u64().unwrap());
}

#[test]
fn the_program_itself_has_its_ending_however_short_it_is() {
    let case = Case::new("calls", "init").record();
    assert_eq!(case.summary()["ending"], json!({"exit_code": 0}));
}

#[test]
fn a_daemon_is_announced_and_recorded_after_run_has_returned() {
    let case = Case::new("workers", "daemon").record();
    assert_has!(case.outcome.stderr, "nothing was recorded yet", "running");
    case.shell("touch go; until [ -e done ]; do sleep 0.01; done");
    assert_eq!(marks(&case.calls()), [1, 2, 3]);
    assert_eq!(case.summary()["ending"], Value::Null);
}
