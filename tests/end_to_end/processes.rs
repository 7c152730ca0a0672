//! Threads, `fork`, `exec`, many processes, and calls during exit.

use crate::harness::*;
use std::collections::BTreeMap;

fn grouped(calls: Vec<Value>, key: &str) -> BTreeMap<String, Vec<Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        groups.entry(call[key].to_string()).or_default().push(call);
    }
    groups
}

#[test]
fn each_thread_keeps_its_order_with_queries_in_place() {
    let calls = Case::new("processes", "threads").record().calls();
    let starts: Vec<_> = calls
        .iter()
        .filter_map(|call| call["start_ns"].as_u64())
        .collect();
    assert!(starts.is_sorted(), "show lists calls in time order");
    let mut threads = grouped(calls, "tid");
    threads.retain(|_, calls| calls[0]["tid"] != calls[0]["pid"]);
    assert_eq!(threads.len(), 8);
    for calls in threads.values() {
        let numbers = marks(calls);
        let base = numbers[0] / 1_000_000 * 1_000_000;
        assert_counts(&numbers, base + 1..=base + 2000);
        assert!(column(calls, "function") == [MARK, "cuCtxGetCurrent"].repeat(2000));
    }
}

#[test]
fn threads_write_whole_lines_to_the_log() {
    let log = Case::new("processes", "threads")
        .record_in(Mode::DropIn)
        .read("trace/processes/log.txt");
    assert_eq!(log.lines().count(), 3 + 8 * 4000);
    for line in log.lines() {
        assert!(
            line.starts_with("cu") && line.ends_with(") -> CUDA_SUCCESS"),
            "{line:?}"
        );
        assert_eq!(line.matches('(').count(), 1, "{line:?}");
    }
}

#[test]
fn short_lived_threads_keep_their_own_ids() {
    let case = Case::new("processes", "short_threads").record();
    let calls = case.calls_of(MARK);
    let mut numbers = marks(&calls);
    numbers.sort();
    assert_counts(&numbers, 1..=1000);
    assert_eq!(grouped(calls, "tid").len(), 1000);
}

#[test]
fn threads_may_race_to_make_the_first_call() {
    for _ in 0..10 {
        let case = Case::new("processes", "racing_start").record_in(Mode::DropIn);
        assert_eq!(case.processes(), ["processes"]);
        assert_eq!(count_in(&case.summary(), "cuInit"), 8);
    }
}

#[test]
fn a_forked_child_gets_its_own_folder_if_it_makes_calls() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "fork").record_in(mode);
        assert_eq!(case.processes(), ["processes", "processes_1"]);
        assert_eq!(marks(&case.json(&["show", "trace/processes"])), [1, 2]);
        let child = case.json(&["show", "trace/processes_1"]);
        assert_eq!(marks(&child), [100, 101, 102]);
        assert_eq!(child[0]["tid"], case.meta("processes_1")["pid"]);
        assert_eq!(
            case.meta("processes_1")["parent_pid"],
            case.meta("processes")["pid"]
        );
        assert_eq!(marks(&case.calls()).len(), 5, "both are one run");
        if mode == Mode::DropIn {
            assert_eq!(
                case.read("trace/processes/log.txt").matches(MARK).count(),
                2
            );
            assert_eq!(case.read("trace/processes_1/log.txt").lines().count(), 3);
        }
    }
}

#[test]
fn calls_before_and_after_exec_are_one_run() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "exec").record_in(mode);
        assert_eq!(case.processes().len(), 2);
        let calls = case.calls();
        assert_eq!(marks(&calls), [1, 2], "{mode:?}");
        assert_eq!(
            grouped(calls.clone(), "id").len(),
            calls.len(),
            "ids differ though the pid is the same"
        );
    }
}

#[test]
fn many_processes_may_start_at_once() {
    let case = Case::new("processes", "many").record();
    assert_eq!(case.processes().len(), 24);
    let processes = grouped(case.calls(), "process");
    let mut numbers: Vec<_> = processes.values().map(|calls| only(marks(calls))).collect();
    numbers.sort();
    assert_counts(&numbers, 1..=24);
}

#[test]
fn calls_from_destructors_and_exit_handlers_are_recorded() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "during_exit").record_in(mode);
        let mut numbers = marks(&case.calls());
        numbers.sort();
        assert_eq!(numbers, [1, 2, 3, 4]);
        if mode == Mode::DropIn {
            let log = case.read("trace/processes/log.txt");
            assert_eq!(log.matches(MARK).count(), 4, "{log}");
        }
    }
}

#[test]
fn a_process_may_exit_while_its_threads_are_in_calls() {
    for mode in [Mode::Run, Mode::DropIn].repeat(4) {
        let case = Case::new("processes", "exit_while_busy").record_in(mode);
        assert!(marks(&case.calls()).contains(&2));
    }
}

#[test]
fn a_thread_may_be_cancelled_inside_the_driver() {
    for mode in [Mode::Untraced, Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "cancelled").driver("faulty");
        let mut program = case.start(mode);
        program.wait_for("blocked in the driver");
        program.finish().exits(0);
        assert!(mode == Mode::Untraced || marks(&case.calls()) == [1]);
    }
}

#[test]
fn a_signal_handler_may_call_the_driver() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("processes", "calls_in_signal_handler").record_in(mode);
        let (handlers, own): (Vec<_>, Vec<_>) = marks(&case.calls())
            .into_iter()
            .partition(|&number| number > 1_000_000);
        let printed = case.outcome.stdout.trim().split_once(' ').unwrap();
        let [own_count, made] = [printed.0, printed.1].map(|word| word.parse::<u64>().unwrap());
        assert_counts(&own, 1..=own_count);
        // Only the first interruption can meet a lock. A mark is a query, and so is not counted as lost.
        assert!(made - handlers.len() as u64 <= 1, "{mode:?}: {made}");
        assert_eq!(case.summary()["lost"], 0);
    }
}
