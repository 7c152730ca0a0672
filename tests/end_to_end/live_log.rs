//! In a burst of launches the lines of `log.txt` share their writes, and none is lost.

use crate::harness::*;
use std::time::Duration;

const LOG: &str = "trace/calls/log.txt";
const LAUNCH: &str = "cuLaunchKernel(";

fn burst(ending: &str) -> Case {
    Case::new("calls", "burst").arg(ending).arg("200000")
}

/// The launches of a program that got into a burst, from what it printed.
fn launches(stdout: &str) -> usize {
    let launches = stdout.split_once(" 20\n").expect("lines are held back").0;
    launches.parse().unwrap()
}

/// Without the remarks, which are fuller in a log that is written later.
fn calls_in(log: &str) -> String {
    let lines = log.split_inclusive('\n');
    lines.filter(|line| !line.starts_with(' ')).collect()
}

/// Plays a burst. Gives the live log, and the one that `extract` writes from the binary trace.
fn logs(ending: &str, code: i32) -> [String; 2] {
    let case = burst(ending);
    let launches = launches(&case.play(Mode::DropIn).exits(code).stdout);
    case.cutape(&["extract", "trace", "--out", "out"]).exits(0);
    let logs = [LOG, "out/log.txt"].map(|log| calls_in(&case.read(log)));
    assert_eq!(logs[1].matches(LAUNCH).count(), launches);
    logs
}

fn the_log_is_whole(ending: &str, code: i32) {
    let [live, whole] = logs(ending, code);
    assert!(live == whole);
}

test_each!(the_log_is_whole:
    at_exit(0), with_a_fork(0), with_a_bare_fork(0), its_main_thread(0), without_descriptors(0),
    without_handlers_after_a_wait(0), by_exec_after_a_wait(0),
    killed_after_a_wait(-libc::SIGKILL), killed_after_a_poll(-libc::SIGKILL), killed_after_a_failure(-libc::SIGKILL));

#[test]
fn a_kill_leaves_whole_lines_and_extract_has_the_rest() {
    let [live, whole] = logs("killed", -libc::SIGKILL);
    assert!(whole.starts_with(&live) && live.ends_with('\n'));
    assert!(whole.len() - live.len() <= 8 << 10);
}

#[test]
fn a_crash_in_the_next_call_leaves_every_launch() {
    let case = burst("by_a_crash_in_a_call");
    let launches = launches(&case.play(Mode::DropIn).exits(-libc::SIGSEGV).stdout);
    assert_eq!(case.read(LOG).matches(LAUNCH).count(), launches);
}

#[test]
fn slow_launches_end_the_burst() {
    let case = burst("killed_after_slowing_down");
    let launches = launches(&case.play(Mode::DropIn).exits(-libc::SIGKILL).stdout);
    assert_eq!(case.read(LOG).matches(LAUNCH).count(), launches + 41);
}

#[test]
fn exit_does_not_wait_for_a_thread_that_a_handler_has_stopped() {
    for _ in 0..8 {
        burst("with_a_parked_thread").play(Mode::DropIn).exits(0);
    }
}

#[test]
fn the_last_lines_arrive_while_the_program_idles() {
    let case = burst("idling");
    let mut program = case.start(Mode::DropIn);
    let launches = launches(&program.wait_for("ready\n"));
    let is_whole = |_| {
        std::thread::sleep(Duration::from_millis(50));
        case.read(LOG).matches(LAUNCH).count() == launches
    };
    assert!((0..1200).any(is_whole));
}

#[test]
fn a_log_that_was_asked_for_gets_each_line_at_once() {
    let case = Case::new("calls", "burst").arg("killed").arg("5000");
    let case = case.env("CUTAPE_TEXT", "1");
    assert_eq!(case.play(Mode::DropIn).stdout, "5000 0\n");
    assert_eq!(case.read(LOG).matches(LAUNCH).count(), 5000);
}

#[test]
fn a_query_starts_no_thread() {
    let case = Case::new("calls", "burst_of_queries");
    assert_eq!(case.play(Mode::DropIn).stdout, "0\n");
}
