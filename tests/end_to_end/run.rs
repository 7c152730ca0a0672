//! `cutape run` stays out of the program's way, and says what it recorded.

use crate::harness::*;
use std::io::Write;

#[test]
fn it_exits_as_the_program_did() {
    for code in [0, 1, 2, 77] {
        Case::new("processes", "exit_code")
            .arg(code.to_string())
            .play(Mode::Run)
            .exits(code);
    }
}

#[test]
fn its_closing_lines_give_the_trace_and_the_first_failure() {
    let closing = Case::new("calls", "axpy").record().outcome.stderr;
    assert_has!(
        closing,
        "trace",
        "cuMemAlloc_v2",
        "CUDA_ERROR_INVALID_VALUE"
    );
    assert!(
        closing
            .lines()
            .all(|line| line.starts_with("cutape: ") || line.starts_with(' ')),
        "{closing}"
    );
}

/// The closing lines of a job whose trace is then made long.
fn closing_of_long_trace(flags: &str, (name, words): (&str, &str), code: i32) -> String {
    let (driver, program) = (build::driver("simulated"), build::program(name));
    let job = format!("{program:?} {words}; truncate -s 1100M trace/*/calls.bin; exit {code}");
    let run = format!("\"$CUTAPE\" run --out trace --driver {driver:?} {flags} -- sh -c '{job}'");
    Case::empty().shell(&run).exits(code).stderr
}

#[test]
fn a_long_trace_is_not_read_after_a_good_end() {
    let closing = closing_of_long_trace("", ("calls", "axpy"), 0);
    assert_has!(closing, "in trace: 1.1 GiB", "`cutape why trace`");
    assert_lacks!(closing, "CUDA_ERROR_INVALID_VALUE");
}

#[test]
fn a_long_trace_is_read_if_something_failed_or_an_option_asks() {
    let axpy = ("calls", "axpy");
    for (flags, program, code) in [
        ("", axpy, 3),
        ("--inject cuInit:UNKNOWN@9", axpy, 0),
        ("--checksums", axpy, 0),
        ("", ("marks", r#"script "a illegal wait""#), 0),
    ] {
        let closing = closing_of_long_trace(flags, program, code);
        assert_has!(closing, "CUDA_ERROR_");
        assert_lacks!(closing, "was not read");
    }
}

#[test]
fn stdin_and_arguments_reach_the_program() {
    let case = Case::new("processes", "echo")
        .arg("--out")
        .arg("")
        .arg("a b")
        .arg("--");
    let mut program = case.start(Mode::Run);
    program
        .stdin
        .take()
        .unwrap()
        .write_all(b"one\ntwo\n")
        .unwrap();
    assert_eq!(
        program.finish().exits(0).stdout,
        "one\ntwo\n[--out][][a b][--]"
    );
}

/// The program checks that it starts with no handler of ours, and exits with the signal's number.
#[test]
fn signals_are_passed_on() {
    for signal in [
        libc::SIGINT,
        libc::SIGTERM,
        libc::SIGHUP,
        libc::SIGQUIT,
        libc::SIGUSR1,
        libc::SIGUSR2,
    ] {
        let case = Case::new("processes", "catch_signal").arg(signal.to_string());
        let mut program = case.start(Mode::Run);
        program.wait_for("ready");
        program.signal(signal);
        program.finish().exits(signal);
    }
}

#[test]
fn ctrl_c_stops_the_program_and_keeps_the_recording() {
    let case = Case::new("processes", "catch_signal").arg(libc::SIGUSR1.to_string());
    let mut program = case.start(Mode::Run);
    program.wait_for("ready");
    program.signal_group(libc::SIGINT);
    assert_has!(program.finish().exits(128 + libc::SIGINT).stderr, "trace");
    assert_eq!(case.calls().len(), 3);
}

#[test]
fn it_says_so_if_no_process_used_the_recorder() {
    let case = Case::new("calls", "no_calls").record();
    assert_has!(case.outcome.stderr.to_lowercase(), "no process");
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let outcome = Case::empty().arg("./no-such-program").play(Mode::Run);
    assert!(matches!(outcome.code, 2 | 127), "{outcome:?}");
    assert_has!(only(outcome.warnings()), "no-such-program");
}

#[test]
fn the_programs_own_library_path_stays_behind_ours() {
    let case = Case::empty()
        .arg("printenv")
        .arg("LD_LIBRARY_PATH")
        .env("LD_LIBRARY_PATH", "/its/own")
        .record();
    assert_eq!(
        case.outcome.stdout,
        format!("{}:/its/own\n", build::LIB_DIR.display())
    );
}

#[test]
fn the_default_folder_is_always_a_fresh_one() {
    let case = Case::empty();
    let (driver, program) = (build::driver("simulated"), build::program("calls"));
    for count in 1..=2 {
        case.shell(&format!(
            "\"$CUTAPE\" run --driver {driver:?} -- {program:?} marks {count}"
        ))
        .exits(0);
    }
    assert_eq!(names_in(&case.path("")), ["cutape-1", "cutape-2"]);
    assert_eq!(marks(&case.json(&["show", "cutape-1"])), [1]);
    assert_eq!(marks(&case.json(&["show", "cutape-2"])), [1, 2]);
}

#[test]
fn an_earlier_trace_in_the_same_folder_is_kept_and_not_reported_again() {
    let case = Case::new("calls", "axpy").record();
    let before = case.calls();
    let (driver, program) = (build::driver("simulated"), build::program("calls"));
    let second = case.shell(&format!(
        "\"$CUTAPE\" run --out trace --driver {driver:?} -- {program:?} marks 1"
    ));
    assert_lacks!(second.exits(0).stderr, "CUDA_ERROR");
    assert_eq!(
        column(&case.json(&["show", "trace/calls"]), "args"),
        column(&before, "args")
    );
    assert_eq!(case.summary()["process"], "calls_1");
}

#[test]
fn bad_options_are_refused_before_the_program_starts() {
    for flags in [
        ["--keep", "lots"],
        ["--keep", "1K"],
        ["--functions", "(open"],
        ["--compute-capability", "eight"],
    ] {
        let outcome = Case::new("calls", "init")
            .flags(&flags)
            .play(Mode::Run)
            .exits(2);
        assert_eq!(outcome.stdout, "");
        assert_has!(outcome.stderr, flags[1]);
    }
    let case = Case::new("calls", "init");
    case.write("trace", "a file");
    assert_has!(case.play(Mode::Run).exits(2).stderr, "trace");
    assert_eq!(case.read("trace"), "a file");
}

#[test]
fn bad_variables_are_refused_unless_a_flag_replaces_them() {
    for (name, value) in [
        ("CUTAPE_KEEP", "lots"),
        ("CUTAPE_KEEP", "1K"),
        ("CUTAPE_FUNCTIONS", "(open"),
        ("CUTAPE_SKIP_KERNELS", "(open"),
        ("CUTAPE_BACKTRACE", "(open"),
        ("CUTAPE_SNAPSHOT", "a@0"),
        ("CUTAPE_CAPTURE_BUDGET", "lots"),
        ("CUTAPE_COMPUTE_CAPABILITY", "eight"),
        ("CUTAPE_INJECT", "nonsense"),
    ] {
        let case = Case::new("calls", "init").env(name, value);
        assert_has!(case.play(Mode::Run).exits(2).stderr, name, value);
        assert!(!case.path("trace").exists());
    }
    Case::new("calls", "init")
        .env("CUTAPE_KEEP", "lots")
        .env("CUTAPE_SNAPSHOT_BUDGET", "")
        .flags(&["--keep", "1M"])
        .record();
}

#[test]
fn its_closing_lines_say_what_was_left_out() {
    let closing = |flags| {
        Case::new("calls", "axpy")
            .flags(flags)
            .record()
            .outcome
            .stderr
    };
    assert_has!(
        closing(&["--functions", "^cuMemAlloc$"]),
        "filtered by --functions ^cuMemAlloc$",
        "_v2 or _ptsz"
    );
    let matched = closing(&["--functions", "cuMemAlloc"]);
    assert_has!(matched, "filtered by");
    assert_lacks!(matched, "_ptsz");
    assert_lacks!(closing(&["--keep", "1M"]), "filtered by", "cut by");
    let cut = Case::new("calls", "marks")
        .arg("100000")
        .flags(&["--keep", "256K"])
        .record();
    assert_has!(cut.outcome.stderr, "cut by --keep");
}

#[test]
fn preloading_reaches_a_program_without_the_auditor_that_has_its_own_library_path() {
    let own_path = || {
        let folder = build::driver("simulated").with_file_name("");
        let setting = format!("LD_LIBRARY_PATH={}", folder.display());
        let program = build::program("calls");
        (Case::empty()
            .arg("env")
            .arg("LD_AUDIT=")
            .arg(setting)
            .arg(program))
        .arg("axpy")
    };
    for bypassed in [own_path(), own_path().env("CUTAPE_PRELOAD", "off")] {
        assert_has!(bypassed.record().outcome.stderr, "nothing was recorded");
    }
    for preloaded in [
        own_path().flags(&["--preload"]),
        own_path().env("CUTAPE_PRELOAD", "1"),
        own_path().env("CUTAPE_PRELOAD", "Yes"),
    ] {
        assert_eq!(preloaded.record().calls().len(), 15);
    }
}
