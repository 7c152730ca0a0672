//! After a burst of calls `log.txt` is whole, however the program ends.

use crate::harness::*;
use std::time::Duration;

const LOG: &str = "trace/calls/log.txt";
const ROUNDS: usize = 6000;

fn burst(ending: &str) -> Case {
    Case::new("calls", "burst").arg(ending)
}

/// Without the remarks, which are fuller in a log that is written later.
fn calls_in(log: &str) -> String {
    let lines = log.split_inclusive('\n');
    lines.filter(|line| !line.starts_with(' ')).collect()
}

/// The log that `extract` writes from the binary trace.
fn extracted(case: &Case) -> String {
    case.cutape(&["extract", "trace", "--out", "out"]).exits(0);
    let log = case.read("out/log.txt");
    assert_eq!(log.matches(MARK).count(), ROUNDS);
    calls_in(&log)
}

fn the_log_is_whole(ending: &str, code: i32) {
    let case = burst(ending);
    case.play(Mode::DropIn).exits(code);
    assert!(calls_in(&case.read(LOG)) == extracted(&case));
}

test_each!(the_log_is_whole:
    at_exit(0), with_a_fork(0), its_main_thread(0), without_handlers(0), by_exec(0), killed(-libc::SIGKILL),
    killed_after_a_wait(-libc::SIGKILL), killed_after_a_failure(-libc::SIGKILL));

#[test]
fn a_kill_leaves_whole_lines_and_extract_has_the_rest() {
    let case = burst("killed");
    case.play(Mode::DropIn).exits(-libc::SIGKILL);
    let (live, whole) = (calls_in(&case.read(LOG)), extracted(&case));
    assert!(whole.starts_with(&live) && live.ends_with('\n'));
    assert!(whole.len() - live.len() <= 8 << 10);
}

#[test]
fn the_last_lines_arrive_while_the_program_idles() {
    let case = burst("idling");
    let mut program = case.start(Mode::DropIn);
    program.wait_for("ready\n");
    let is_whole = |_| {
        std::thread::sleep(Duration::from_millis(50));
        case.read(LOG).matches("cuLaunchKernel(").count() == ROUNDS
    };
    assert!((0..1200).any(is_whole));
}

#[test]
fn a_query_starts_no_thread() {
    let case = Case::new("calls", "burst_of_queries");
    assert_eq!(case.play(Mode::DropIn).stdout, "0\n");
}
