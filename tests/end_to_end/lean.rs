//! `--lean` leaves out pure queries and the extras, and readers know.

use crate::harness::*;
use crate::tensors::with_torch;

fn lean(program: &str, scenario: &str) -> Case {
    Case::new(program, scenario).env("CUTAPE_LEAN", "1")
}

#[test]
fn of_the_pure_queries_only_failures_are_recorded() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = lean("calls", "queries").record_unchanged(mode);
        let failed = case.outcome.stdout.matches("cuCtxGetDevice null").count();
        let summary = case.summary();
        assert!(failed > 0 && count_in(&summary, "cuDeviceGetAttribute") > 0);
        assert_eq!(count_in(&summary, "cuCtxGetDevice"), failed as u64);
        assert_eq!(count_in(&summary, "cuCtxGetCurrent"), 0);
        assert!(!case.path("trace/calls/log.txt").exists());
    }
}

#[test]
fn readers_say_so_also_of_a_redacted_bundle() {
    let case = lean("calls", "axpy").record();
    let note = "recorded with --lean; progress marks, Python lines";
    let bundled = case.cutape(&["bundle", "trace", "--redact", "--out", "b.zip"]);
    assert_has!(bundled.exits(0).stdout, note);
    assert_has!(
        case.cutape(&["extract", "trace", "--out", "x"]).stderr,
        note
    );
    for trace in ["trace", "b.zip"] {
        for command in ["why", "summary", "show", "check"] {
            assert_has!(case.cutape(&[command, trace]).all(), note);
        }
    }
    let marked = lean("calls", "axpy").env("CUTAPE_MARKS", "all").record();
    assert_has!(marked.outcome.stderr, "--lean; Python lines");
}

#[test]
fn it_equals_a_full_recording_for_diff() {
    for scenario in ["axpy", "queries"] {
        let [full, lean] =
            [Case::new("calls", scenario), lean("calls", scenario)].map(Case::record);
        let [full, lean] = [&full, &lean].map(|case| case.path("trace").display().to_string());
        Case::empty().cutape(&["diff", &full, &lean]).exits(0);
        Case::empty().cutape(&["diff", &lean, &full]).exits(0);
    }
}

#[test]
fn an_injected_query_still_fails() {
    let case = lean("around", "queries").flags(&["--inject", "cuCtxGetDevice:INVALID_CONTEXT@4"]);
    assert_eq!(case.record().outcome.stdout, "0 0 0 201 0 ");
}

#[test]
fn queries_stay_out_of_windows() {
    let case = lean("windows", "steps")
        .flags(&["--from-profiler"])
        .record();
    assert_eq!(case.summary()["launches"], 6);
    assert_eq!(count_in(&case.summary(), MARK), 0);
}

test_each!(an_extra_comes_back_on_request:
    none(&[], false, false),
    with_keep(&["--keep", "1M"], false, false),
    marks(&["--marks", "all"], true, false),
    tensors(&["--snapshot", "."], false, true));

fn an_extra_comes_back_on_request(_: &str, flags: &[&str], has_marks: bool, has_blocks: bool) {
    let case = with_torch(lean("tensors", "plain"), "-Wl,-z,lazy")
        .flags(flags)
        .record();
    assert_eq!(case.outcome.stdout, "6 reports, 1536 bytes\n");
    assert_eq!(case.path("trace/tensors/marks.bin").exists(), has_marks);
    assert_eq!(case.show().contains("(block "), has_blocks);
}

#[test]
fn python_gets_no_stack_and_no_nvtx_tool() {
    let script = "import ctypes, os; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); cuda.cuCtxSynchronize(); \
        print(ctypes.CDLL(None).getenv(b'NVTX_INJECTION64_PATH') != 0)";
    for (flags, has_extras) in [(&[][..], "True\n"), (&["--lean"], "False\n")] {
        let case = Case::empty().arg("python3").arg("-c").arg(script);
        let case = case.flags(flags).record();
        assert_eq!(case.outcome.stdout, has_extras);
        assert_eq!(
            case.call("cuCtxSynchronize")["python"].is_array(),
            flags.is_empty()
        );
    }
}

#[test]
fn a_crash_is_not_said_to_lie_outside_calls() {
    for (flags, claims_it) in [(&[][..], true), (&["--lean"], false)] {
        let case = Case::new("calls", "burst")
            .arg("killed_after_a_wait")
            .arg("10")
            .flags(flags);
        let said = case.play(Mode::Run).stderr;
        assert_has!(said, "SIGKILL");
        assert_eq!(
            said.contains("No CUDA call was under way"),
            claims_it,
            "{said}"
        );
    }
}
