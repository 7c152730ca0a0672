//! When recording gets hard, the program's result stands and there is at most one warning.

use crate::harness::*;

const MODES: [Mode; 2] = [Mode::DropIn, Mode::DropInBinary];

#[track_caller]
fn assert_unharmed(outcome: &Outcome) {
    assert_eq!(outcome.stdout, "finished with 42\n");
    assert!(outcome.warnings().len() <= 1, "{}", outcome.stderr);
    let ours = |line: &str| line.starts_with("cutape: ") || line.starts_with(' ');
    assert!(outcome.stderr.lines().all(ours), "{}", outcome.stderr);
}

/// The calls before the trouble can be read, and any loss is owned up to.
#[track_caller]
fn assert_readable(case: &Case, outcome: &Outcome) {
    let summary = only(case.json(&["summary", "trace/survive"]));
    let start = case.shell("\"$CUTAPE\" show trace/survive --json | head -n 103");
    assert_counts(&marks(&json_lines(&start.stdout)), 1..=100);
    if count_in(&summary, MARK) < 60_010 {
        assert_eq!(outcome.warnings().len(), 1, "calls were lost in silence");
        assert!(summary["lost"].as_u64().unwrap() > 0, "{summary}");
    }
}

fn keeps_what_came_before(scenario: &str) {
    for mode in MODES {
        let case = Case::new("survive", scenario).record_in(mode);
        assert_unharmed(&case.outcome);
        assert_readable(&case, &case.outcome);
    }
}

test_each!(keeps_what_came_before: size_limit, made_read_only, no_descriptors, reused_descriptors);

fn runs_without_a_trace(scenario: &str, must_warn: bool) {
    for mode in MODES {
        let case = Case::new("survive", scenario).record_in(mode);
        assert_unharmed(&case.outcome);
        assert!(!must_warn || case.outcome.warnings().len() == 1);
    }
}

test_each!(runs_without_a_trace:
    never_writable(true), size_limit_from_the_start(true), deleted(false),
    reused_stderr(false),
);

/// Nothing here stops the recorder from writing, so the trace must be whole.
fn loses_nothing(scenario: &str, least_marks: u64, processes: usize) {
    for mode in MODES {
        let case = Case::new("survive", scenario).record_in(mode);
        assert_eq!(case.outcome.all(), "finished with 42\n");
        let summaries = case.json(&["summary", "trace"]);
        assert_eq!(summaries.len(), processes);
        for summary in summaries {
            assert_eq!(
                json!([summary["lost"], summary["unfinished"]]),
                json!([0, []])
            );
            if summary["process"] == "survive" {
                assert!(count_in(&summary, MARK) >= least_marks, "{summary}");
                assert_has!(summary["kernels"], "touch");
            } else {
                assert_eq!(count_in(&summary, MARK), 1);
            }
        }
        assert_eq!(
            case.extract("trace/survive")[0].1,
            images::KERNELS.as_bytes()
        );
    }
}

test_each!(loses_nothing:
    changed_directory(60_010, 2), fork_while_busy(60_010, 41), callback(80_010, 1), small_stack(60_010, 1),
);

#[test]
fn calls_inside_a_callback_come_after_the_call_that_runs_it() {
    let case = Case::new("survive", "callback").record();
    let shown = case.shell("\"$CUTAPE\" show trace --json | head -n 106 | tail -n 3");
    let calls = json_lines(&shown.stdout);
    assert_eq!(
        column(&calls, "function"),
        ["cuLaunchHostFunc", "cuStreamAddCallback", MARK]
    );
    assert_eq!(column(&calls, "status"), ["CUDA_SUCCESS"; 3]);
}

#[test]
fn the_disk_refuses_more_space() {
    for mode in MODES {
        let case = Case::new("survive", "shim_fills")
            .env("LD_PRELOAD", build::driver("full_disk"))
            .record_in(mode);
        assert_unharmed(&case.outcome);
        assert_has!(only(case.outcome.warnings()), "No space");
        assert_readable(&case, &case.outcome);
    }
}

#[test]
fn low_descriptors_may_be_reused_while_the_trace_grows() {
    for mode in MODES {
        let case = Case::new("survive", "plain")
            .file("own_file", "")
            .env("LD_PRELOAD", build::driver("meddling"))
            .record_in(mode);
        assert_eq!(case.outcome.all(), "finished with 42\n");
        assert_eq!(case.path("own_file").metadata().unwrap().len(), 0);
        assert_readable(&case, &case.outcome);
    }
}

#[test]
fn a_forked_child_inherits_no_descriptor_of_ours() {
    let case = Case::new("survive", "descriptors_after_fork").record_in(Mode::DropIn);
    assert_eq!(case.outcome.all(), "");
}

#[test]
fn launches_need_no_more_memory_and_keep_errno() {
    let case = Case::new("survive", "no_memory").record();
    assert_eq!(case.kernels().len(), 5);
}

#[test]
fn unloaded_modules_and_long_records_leave_no_memory_behind() {
    let growth = |mode| -> Vec<i64> {
        let outcome = Case::new("survive", "heap_growth").play(mode);
        outcome.stdout.lines().flat_map(str::parse).collect()
    };
    let untraced = growth(Mode::Untraced);
    for traced in MODES.map(growth) {
        let ours = [0, 1].map(|index| traced[index] - untraced[index]);
        // The log's cache is still filling. A leak of one path a module would be 100 kB.
        assert!(ours.iter().all(|&bytes| bytes < 60_000), "{ours:?}");
    }
}

/// Only a real file system shows that a mapped page without space behind it is never touched.
#[test]
fn a_real_file_system_fills() {
    const MOUNT: &str = "mkdir trace && mount -t tmpfs -o size=8m none trace";
    if Case::empty()
        .shell(&format!("unshare -rm sh -c '{MOUNT}'"))
        .code
        != 0
    {
        return skip("mounting a tmpfs in a private namespace is not allowed here");
    }
    for mode in MODES {
        let script = format!(
            "{MOUNT} && \"$0\" fill_disk && cp -r trace/survive . && umount trace && mv survive trace"
        );
        let case = Case::empty()
            .arg("unshare")
            .arg("-rm")
            .arg("sh")
            .arg("-c")
            .arg(script);
        let case = case.arg(build::program("survive")).record_in(mode);
        assert_unharmed(&case.outcome);
        assert_has!(only(case.outcome.warnings()), "No space");
        assert_readable(&case, &case.outcome);
    }
}

#[test]
fn the_library_may_be_unloaded_and_loaded_again() {
    for mode in MODES {
        let case = Case::new("reload", "reload").record_in(mode);
        assert_eq!(case.outcome.stderr, "");
        let mut numbers = marks(&case.calls());
        numbers.sort();
        assert_counts(&numbers, 1..=6);
    }
}
