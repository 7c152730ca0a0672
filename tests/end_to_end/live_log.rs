//! Launches reuse their lines of `log.txt` and in a burst share their writes. None is wrong or lost.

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
    assert!(whole.len() - live.len() <= 32 << 10);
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

fn repeated_launches_have_the_lines_that_extract_gives(scenario: &str, argument: &str) {
    let case = Case::new("repeats", scenario).arg(argument);
    let case = case.record_in(Mode::DropIn);
    case.cutape(&["extract", "trace", "--out", "out"]).exits(0);
    let [live, whole] = ["trace/repeats/log.txt", "out/log.txt"].map(|log| case.read(log));
    assert!(calls_in(&live) == calls_in(&whole));
}

test_each!(repeated_launches_have_the_lines_that_extract_gives: rounds("300"), seeded_steps("37"));

fn notes(case: &Case, start: &str) -> Vec<String> {
    let log = case.read("trace/repeats/log.txt");
    let notes = log.lines().filter_map(|line| line.strip_prefix(start));
    notes.map(String::from).collect()
}

#[test]
fn a_repeated_launch_shows_the_arguments_that_the_program_passed() {
    let case = Case::new("repeats", "seeded_signatures").driver("overtaken");
    let case = case.record_in(Mode::DropIn);
    let shown = |hex: &str| match hex.len() / 2 {
        size @ (1 | 2 | 4 | 8) => {
            let swapped = u64::from_str_radix(hex, 16).unwrap().swap_bytes();
            format!("{:#x}", swapped >> (64 - 8 * size))
        }
        size => format!("<{size} bytes>"),
    };
    let line = |passed: &str| Vec::from_iter(passed.split(' ').map(shown)).join(", ");
    let passed = Vec::from_iter(case.outcome.stdout.lines().map(line));
    let logged = notes(&case, "    arguments: ");
    assert_eq!((logged.len(), passed.len()), (3600, 3600));
    for (logged, passed) in logged.iter().zip(&passed) {
        assert_eq!(logged, passed);
    }
}

#[test]
fn a_handle_that_is_used_again_names_its_new_module() {
    let case = Case::new("repeats", "same_arguments").driver("recycling");
    let modules = notes(
        &case.record_in(Mode::DropIn),
        "    kernel padded in module ",
    );
    let expected = (0..200).map(|round| (1 + round / 50).to_string());
    assert_eq!(modules, Vec::from_iter(expected));
}

#[test]
fn a_launch_that_fails_still_names_its_kernel() {
    let case = Case::new("repeats", "rounds").arg("3");
    let case = case.record_in(Mode::DropIn);
    assert_eq!(notes(&case, "    kernel axpy in module ").len(), 3 * 6);
}
