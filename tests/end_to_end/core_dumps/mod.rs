//! `run --core` has the driver write a core dump, and `why` reads it, with its trace or alone.

mod building;

use crate::harness::*;
use building::*;
use std::fs;

const OWN_DUMP: &str = "trace/stalled/core.nvcudmp";

/// A program that launches `illegal` three times, on a driver that writes this dump.
fn faulting(dump: &[u8]) -> Case {
    let case = Case::new("stalled", "steps").driver("dumping");
    case.write("given.core", dump);
    let steps = "null step:1 illegal:1 illegal:2 illegal:3 tail:1 wait";
    steps.split(' ').fold(case, Case::arg)
}

fn aborted(mut case: Case) -> Case {
    case.outcome = case.play(Mode::Run).exits(134);
    case
}

#[track_caller]
fn fault_in(case: &Case, input: &str) -> Value {
    let said = only(json_lines(
        &case.cutape(&["why", input, "--json"]).exits(1).stdout,
    ));
    assert_eq!(said["kind"], "gpu-fault", "{said}");
    said
}

fn text_of(plan: Plan) -> String {
    let case = Case::empty();
    case.write("dump", plan.build());
    case.cutape(&["why", "dump"]).exits(1).stdout
}

#[test]
fn the_dump_gives_the_line_and_its_arguments_give_the_launch() {
    let case = aborted(faulting(&USUAL.build()).flags(&["--core", "--marks", "off"]));
    // Everything that can be skipped, but not the abort, which is 16.
    assert_eq!(case.outcome.stdout, "flags 47\n");
    assert_has!(
        case.outcome.stderr,
        "A kernel crashed with CUDA_ERROR_ILLEGAL_ADDRESS",
        "The warp of threads (32,0,0) to (63,0,0) of block (1,0,0)",
        "at inlined.cu:3, inlined",
        "The launch of illegal, its launch 2",
        "turn = 2",
        "Then the program was ended by signal 6"
    );
    let said = fault_in(&case, "trace");
    let suspect = only(list(&said["suspects"]));
    assert_eq!(
        (&suspect["launch"], &suspect["source"]),
        (&json!(2), &json!("inlined.cu:3"))
    );
    assert_eq!(suspect["call"], case.calls_of("cuLaunchKernel")[2]["id"]);
    let frames = list(&said["core"]["frames"]);
    assert_eq!(
        column(frames, "function"),
        ["_Z3putPii", "_Z10put_thricePii", "illegal"]
    );
    assert_eq!(column(frames, "line"), [3, 7, 15]);
    assert_eq!(said["others"], Value::Null);
}

#[test]
fn when_the_grid_has_ended_only_marks_tell_the_launch() {
    let dump = Plan {
        left: Left::Nothing,
        ..USUAL
    }
    .build();
    let said = fault_in(&aborted(faulting(&dump).flags(&["--core"])), "trace");
    let suspect = only(list(&said["suspects"]));
    assert_eq!(
        (&suspect["launch"], &suspect["launches"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(
        (&suspect["source"], &said["core"]["threads"]),
        (&json!("inlined.cu:3"), &Value::Null)
    );

    let unmarked = aborted(faulting(&dump).flags(&["--core", "--marks", "off"]));
    assert_eq!(
        only(list(&fault_in(&unmarked, "trace")["suspects"]))["launches"],
        3
    );
    assert_has!(
        unmarked.outcome.stderr,
        "3 launches that may not have finished fit"
    );
    assert_lacks!(unmarked.outcome.stderr, "The launch of");
}

#[test]
fn marks_that_leave_no_fitting_launch_are_set_aside() {
    let said = fault_in(
        &aborted(faulting(&USUAL.build()).flags(&["--core"])),
        "trace",
    );
    assert_eq!(only(list(&said["suspects"]))["launch"], 2);
}

#[test]
fn a_dump_alone_says_what_it_has_and_what_it_lacks() {
    assert_has!(
        text_of(USUAL),
        "warp illegal address",
        "grid 2x1x1 and block 64x1x1",
        "000000000000000002000000"
    );
    assert_has!(
        text_of(Plan {
            left: Left::Grid,
            ..USUAL
        }),
        "lacks its index",
        "grid 2x1x1",
        "inlined.cu:7"
    );
    assert_has!(
        text_of(Plan {
            has_lines: false,
            ..USUAL
        }),
        "in illegal + 0x60",
        "-lineinfo"
    );
    let called = Plan {
        offset: LATER_STORE,
        called_from: Some(CALL),
        ..USUAL
    };
    assert_has!(
        text_of(called),
        "in put_later",
        "at inlined.cu:11\n",
        "in illegal at inlined.cu:16"
    );
    let assertion = Plan {
        exception: ASSERT,
        ..USUAL
    };
    assert_has!(
        text_of(assertion),
        "CUDA_ERROR_ASSERT",
        "Thread (37,0,0) of block (1,0,0)",
        "inlined.cu:3"
    );
    let trap = Plan {
        exception: 0,
        has_trapped: true,
        ..USUAL
    };
    assert_has!(text_of(trap), "\"trap\"", "Thread (37,0,0)", "inlined.cu:3");
    assert_has!(
        text_of(Plan {
            exception: 77,
            ..USUAL
        }),
        "crashed with exception 77"
    );
    assert_eq!(
        text_of(Plan {
            more_row_bytes: 24,
            ..USUAL
        }),
        text_of(USUAL)
    );
}

#[test]
fn a_dump_that_was_asked_for_is_no_fault() {
    let case = Case::empty();
    case.write(
        "dump",
        Plan {
            exception: 0,
            ..USUAL
        }
        .build(),
    );
    assert_has!(
        case.cutape(&["why", "dump"]).exits(2).stdout,
        "holds no exception",
        "illegal running"
    );
}

#[test]
fn a_packed_dump_reads_as_a_plain_one() {
    let case = Case::empty();
    case.write("dump", USUAL.build());
    case.shell("gzip dump").exits(0);
    assert_eq!(
        fault_in(&case, "dump.gz")["suspects"][0]["source"],
        "inlined.cu:3"
    );
}

#[test]
fn drop_in_mode_dumps_too_whatever_the_folder_is_called() {
    let case = faulting(&Plan { turn: 1, ..USUAL }.build()).env("CUTAPE_CORE", "1");
    let case = case.env("CUTAPE_OUT", "100%p");
    case.play(Mode::DropIn).exits(-libc::SIGABRT);
    let said = fault_in(&case, "100%p");
    assert_eq!(
        (&said["suspects"][0]["launch"], &said["others"]),
        (&json!(1), &Value::Null)
    );
}

#[test]
fn the_dump_that_the_drivers_variables_ask_for_is_found() {
    let asking = || {
        faulting(&Plan { turn: 1, ..USUAL }.build()).env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1")
    };
    let named = |pattern| asking().env("CUDA_COREDUMP_FILE", pattern);
    for case in [
        asking(),
        named("gpu.core"),
        named("%%.%p.%t").flags(&["--core"]),
    ] {
        let case = aborted(case);
        assert!(!case.path(OWN_DUMP).exists());
        assert_eq!(
            fault_in(&case, "trace")["suspects"][0]["source"],
            "inlined.cu:3"
        );
    }
    let foreign = aborted(named("gpu.core").env("OTHER_CONTEXT", "1"));
    assert_lacks!(foreign.outcome.stderr, "core dump");
}

#[test]
fn without_the_flag_the_program_gets_its_error() {
    let case = faulting(&USUAL.build());
    assert_eq!(case.play(Mode::Run).exits(99).stdout, "");
    assert_eq!(fault_in(&case, "trace")["core"], Value::Null);
}

#[test]
fn a_dump_needs_room_within_the_runs_bound() {
    let case = faulting(&USUAL.build()).flags(&["--core", "--max-size", "100M"]);
    assert_has!(
        case.play(Mode::Run).exits(99).stderr,
        "--core makes no core dump",
        "--max-size"
    );
    assert!(!case.path(OWN_DUMP).exists());

    // A process that ends well gives its room back.
    let case = Case::empty()
        .driver("dumping")
        .flags(&["--core", "--max-size", "400M"]);
    let case = case.arg("sh").arg("-c").arg("\"$0\" steps && \"$0\" steps");
    assert_eq!(
        case.arg(build::program("stalled")).record().outcome.stdout,
        "flags 47\n".repeat(2)
    );
}

#[test]
fn a_bundle_carries_the_dump_unless_it_is_redacted() {
    let case = aborted(faulting(&Plan { turn: 1, ..USUAL }.build()).flags(&["--core"]));
    case.cutape(&["bundle", "trace", "--out", "whole.tgz"])
        .exits(0);
    assert_eq!(
        fault_in(&case, "whole.tgz")["core"]["file"],
        "stalled/core.nvcudmp"
    );
    let said = case
        .cutape(&["bundle", "trace", "--out", "redacted.tgz", "--redact"])
        .exits(0);
    let contents = case.shell("gzip -dc redacted.tgz").exits(0).stdout;
    assert_has!(contents, "calls.bin");
    assert_lacks!(
        contents + &said.all(),
        "nvcudmp",
        "inlined.cu",
        "put_thrice",
        "illegal"
    );
}

#[test]
fn a_cut_or_damaged_dump_gets_a_clear_error() {
    let whole = USUAL.build();
    let case = aborted(faulting(&whole[..5000]).flags(&["--core"]));
    assert_has!(
        fault_in(&case, "trace")["cause"],
        "is cut off at 5000 bytes"
    );
    assert_has!(
        case.cutape(&["why", OWN_DUMP]).exits(2).stderr,
        "core.nvcudmp is cut off at 5000 bytes"
    );
    let mut damaged = whole.clone();
    damaged[58] = 3;
    fs::write(case.path("damaged"), damaged).unwrap();
    assert_has!(
        case.cutape(&["why", "damaged"]).exits(2).stderr,
        "damaged is damaged"
    );
}
