//! A call's Python stack is what `traceback` gives at the same place, and every reader shows it.

use crate::harness::*;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/python/stacks.py");

/// A scenario of the program, if that interpreter is on `PATH`.
fn scenario(python: &str, name: &str) -> Option<Case> {
    let case = Case::empty();
    let probe = case.tool(python).args(["-c", "import ctypes"]).output();
    if !probe.is_ok_and(|output| output.status.success()) {
        skip(&format!("{python} is not on PATH"));
        return None;
    }
    Some(case.arg(python).arg("-B").arg(PROGRAM).arg(name))
}

/// The program prints its calls with their stacks. Gives how many there were.
#[track_caller]
fn assert_stacks_are_as_printed(case: &Case) -> usize {
    let mut printed = json_lines(&case.outcome.stdout);
    let functions: std::collections::HashSet<_> =
        column(&printed, "function").into_iter().collect();
    let mut recorded = case.calls();
    recorded.retain(|call| functions.contains(&call["function"]));
    for calls in [&mut printed, &mut recorded] {
        calls.sort_by_key(|call| call["tid"].as_u64());
    }
    assert_eq!(recorded.len(), printed.len());
    for (recorded, printed) in recorded.iter().zip(&printed) {
        assert_eq!(recorded["python"], printed["python"], "{}", recorded["id"]);
    }
    printed.len()
}

/// Such as `stacks.py:40 in step`, for a frame as JSON.
fn place(frame: &Value) -> String {
    let text = |key| frame[key].as_str().unwrap();
    let file = text("file").rsplit('/').next().unwrap();
    format!("{file}:{} in {}", frame["line"], text("function"))
}

/// The innermost line outside the program's package, for each call that it printed.
fn own_lines(stdout: &str) -> Vec<String> {
    let own = |call: &Value| {
        let mut frames = list(&call["python"]).iter();
        place(frames.find(|frame| frame["file"] == PROGRAM).unwrap())
    };
    json_lines(stdout).iter().map(own).collect()
}

fn agrees_with_traceback(_: &str, python: &str) {
    for (name, calls) in [
        ("shapes", 376),
        ("reused_code", 301),
        ("other_calls", 15),
        ("forked", 302),
    ] {
        let Some(case) = scenario(python, name) else {
            return;
        };
        assert_eq!(
            assert_stacks_are_as_printed(&case.record()),
            calls,
            "{name}"
        );
    }
    let case = scenario(python, "daemons").unwrap().record();
    assert_lacks!(case.outcome.stderr, "warning");
}

test_each!(agrees_with_traceback:
    cpython_3_10("python3.10"),
    cpython_3_11("python3.11"),
    cpython_3_12("python3.12"),
    cpython_3_13("python3.13"),
    cpython_3_14("python3.14"),
);

fn gets_one_remark_and_no_stacks(_: &str, python: &str) {
    let Some(case) = scenario(python, "other_calls") else {
        return;
    };
    let case = case.record();
    assert!(column(&case.calls(), "python").iter().all(Value::is_null));
    assert_eq!(
        case.show()
            .matches("Python stacks are not recorded")
            .count(),
        1
    );
}

test_each!(gets_one_remark_and_no_stacks:
    an_older_python("python3.9"),
    a_free_threaded_python("python3.14t"),
);

#[test]
fn options_and_drop_in_mode_change_no_stack_and_no_python_leaves_all_out() {
    let Some(case) = scenario("python3", "other_calls") else {
        return;
    };
    assert_stacks_are_as_printed(&case.record_in(Mode::DropIn));
    let with = |flags| {
        scenario("python3", "other_calls")
            .unwrap()
            .flags(flags)
            .record()
    };
    for flags in [
        &["--sync"][..],
        &["--keep", "64M"],
        &["--kernels", "number"],
    ] {
        assert_stacks_are_as_printed(&with(flags));
    }
    let case = with(&["--no-python"]);
    assert!(column(&case.calls(), "python").iter().all(Value::is_null));
}

#[test]
fn each_distinct_stack_is_stored_once() {
    let Some(case) = scenario("python3", "many_stacks") else {
        return;
    };
    let case = case.record();
    assert_eq!(assert_stacks_are_as_printed(&case), 5001);
    let catalog = case.read(&format!("trace/{}/catalog.jsonl", only(case.processes())));
    // The others are of the module's load, and of the launch in the body of a class.
    assert_eq!(catalog.matches("\"python_stack\"").count(), 2500 + 2);
}

#[test]
fn a_thread_without_frames_says_so_and_names_the_last_launch_from_python() {
    let Some(case) = scenario("python3", "frameless") else {
        return;
    };
    let case = case.record();
    let (wait, stdout) = (case.call("cuStreamSynchronize"), &case.outcome.stdout);
    assert_eq!(wait["python"], json!([]));
    assert_eq!(wait["python_waiting"], json_lines(stdout)[1]["python"]);
    let line = &own_lines(stdout)[1];
    assert_has!(
        case.show(),
        &format!("no Python frames; last Python launch: {line}")
    );
}

#[test]
fn show_summary_check_and_report_lead_with_the_users_own_line() {
    let Some(case) = scenario("python3", "other_calls") else {
        return;
    };
    let case = case.record();
    let lines = own_lines(&case.outcome.stdout);
    let (allocation, misuse) = (&lines[1], &lines[14]);
    let shown = case.show();
    assert_has!(shown, &format!("\n    at {allocation}\n"));
    assert_lacks!(shown, "in call");
    let whole = case.cutape(&["show", "trace", "--stacks"]).exits(0).stdout;
    assert_has!(whole, "site-packages/driver.py:", " in call\n");

    let chosen = case.json(&[
        "show",
        "trace",
        "--only",
        allocation.split(' ').next().unwrap(),
    ]);
    assert_eq!(column(&chosen, "function"), ["cuMemAlloc_v2"; 2]);
    assert_eq!(chosen[0]["args"]["bytesize"], 64);

    let summary = case.summary();
    let row = |row: &Value| {
        json!([
            place(&row["python"][0]),
            row["launches"],
            row["allocated_bytes"]
        ])
    };
    let rows: Value = list(&summary["lines"]).iter().map(row).collect();
    assert_eq!(rows, json!([[lines[0], 1, 0], [allocation, 0, 128]]));
    assert_has!(
        case.cutape(&["summary", "trace"]).stdout,
        "Python line",
        allocation
    );
    assert_has!(case.cutape(&["check", "trace"]).exits(1).stdout, misuse);
    let finding = only(json_lines(
        &case.cutape(&["check", "trace", "--json"]).stdout,
    ));
    assert_eq!(
        finding["python"],
        json_lines(&case.outcome.stdout)[14]["python"]
    );
    case.cutape(&["report", "trace", "--out", "page"]).exits(0);
    assert_has!(case.read("page"), allocation, misuse);
}

#[test]
fn diff_names_the_line_of_a_difference() {
    let Some(first) = scenario("python3", "valued") else {
        return;
    };
    let first = first.env("VALUE", "1").record();
    let second = scenario("python3", "valued")
        .unwrap()
        .env("VALUE", "2")
        .record();
    let other = second.path("trace");
    let arguments = ["diff", "trace", other.to_str().unwrap(), "--json"];
    let line = &own_lines(&first.outcome.stdout)[2];
    assert_has!(
        first.cutape(&arguments[..3]).exits(1).stdout,
        &format!("[{line}]")
    );
    let difference = &json_lines(&first.cutape(&arguments).exits(1).stdout)[0];
    assert_eq!(
        difference["a"]["python"],
        json_lines(&first.outcome.stdout)[2]["python"]
    );
}

#[test]
fn a_redacted_bundle_keeps_lines_but_no_path_or_function() {
    let Some(case) = scenario("python3", "other_calls") else {
        return;
    };
    let case = case.record();
    let page = case
        .cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0)
        .stdout;
    let calls = case.cutape(&["show", "bug", "--json"]).exits(0).stdout;
    assert_lacks!(
        page + &calls,
        "stacks.py",
        "driver.py",
        "other_calls",
        "programs"
    );
    let line = &case.calls_of("cuMemAlloc_v2")[0]["python"][1]["line"];
    assert_has!(
        case.cutape(&["show", "bug"]).stdout,
        &format!(".py:{line} in function_")
    );
}

#[test]
fn native_stacks_leave_out_the_interpreter_only_where_pythons_are_known() {
    for (flag, has_interpreter) in [("--sync", false), ("--no-python", true)] {
        let Some(case) = scenario("python3", "frameless") else {
            return;
        };
        let case = case.flags(&["--backtrace", "Launch", flag]).record();
        let stack = case.calls_of("cuLaunchKernel")[0]["stack"].to_string();
        assert_has!(stack, "ffi");
        assert_eq!(
            stack.contains("_PyEval_EvalFrameDefault"),
            has_interpreter,
            "{stack}"
        );
    }
}

#[test]
fn a_suspect_has_the_line_of_its_launch_or_of_its_capture() {
    for name in ["fault", "fault_in_graph"] {
        let Some(case) = scenario("python3", name) else {
            return;
        };
        let case = case.driver("running").flags(&["--marks", "off"]).record();
        let (printed, lines) = (
            json_lines(&case.outcome.stdout),
            own_lines(&case.outcome.stdout),
        );
        let verdict = only(json_lines(
            &case.cutape(&["why", "trace", "--json"]).exits(1).stdout,
        ));
        assert_eq!(
            only(list(&verdict["suspects"]))["python"],
            printed[2]["python"]
        );
        assert_eq!(verdict["python"], printed.last().unwrap()["python"]);
        assert_has!(
            case.outcome.stderr,
            &format!(", at {}", lines[2]),
            lines.last().unwrap()
        );
        let shown = case
            .cutape(&["show", "trace", "--only", "GraphLaunch"])
            .stdout;
        assert_eq!(shown.contains(&lines[2]), name == "fault_in_graph");
    }
}

#[test]
fn a_launch_without_frames_names_the_last_one_from_python_on_its_stream() {
    let Some(case) = scenario("python3", "native_launches") else {
        return;
    };
    let source = PROGRAM.replace("stacks.py", "native_thread.c");
    build::succeed(
        case.tool("cc")
            .args(["-shared", "-fPIC", "-pthread", "-o", "native.so", &source])
            .arg("-L")
            .arg(&*build::LIB_DIR)
            .arg("-lcuda"),
    );
    let case = case.record();
    let printed = column(&json_lines(&case.outcome.stdout), "python");
    let launches = case.json(&["show", "trace", "--only", "^cuLaunch"]);
    assert_eq!(column(&launches[..5], "python"), printed);
    // The last stream has had no launch from Python.
    let waiting = [3, 4, 4].map(|launch| printed[launch].clone());
    assert_eq!(column(&launches[5..8], "python_waiting"), waiting);
    // A hook on the native thread has its own stack, and is not what the thread works for.
    assert_eq!(launches[9]["python"][0]["function"], "<lambda>");
    assert_eq!(
        launches[10]["python_waiting"],
        launches[8]["python_waiting"]
    );
}

#[test]
fn a_launch_that_dies_while_its_kernel_is_asked_about_has_its_stack() {
    let Some(case) = scenario("python3", "other_calls") else {
        return;
    };
    let case = case.driver("faulty");
    let first = json_lines(&case.play(Mode::Untraced).stdout).remove(0);
    let case = case.env("KILL_WHEN_ASKED", "1");
    case.play(Mode::Run).exits(128 + libc::SIGKILL);
    assert_eq!(case.call("cuLaunchKernel")["python"], first["python"]);
}

#[test]
fn a_signal_handler_may_make_calls_while_code_is_freed() {
    let Some(case) = scenario("python3", "handler_while_code_is_freed") else {
        return;
    };
    let summary = case.driver("lean").record().summary();
    assert!(count_in(&summary, "cuCtxSynchronize") > 1);
}
