//! `--backtrace` records who made a call, and readers name the function and the line.

use crate::harness::*;

const SOURCE: &str = include_str!("../programs/around.c");

fn line_with(marker: &str) -> usize {
    1 + SOURCE
        .lines()
        .position(|line| line.ends_with(marker))
        .unwrap()
}

fn recorded(regex: &str) -> Case {
    Case::new("around", "callers")
        .flags(&["--backtrace", regex])
        .record()
}

fn functions_with_a_stack(case: &Case) -> Vec<Value> {
    let mut calls = case.calls();
    calls.retain(|call| call["stack"].is_array());
    column(&calls, "function")
}

#[test]
fn a_launch_names_its_callers_and_their_lines() {
    let case = recorded("LaunchKernel");
    let launches = case.calls_of("cuLaunchKernel");
    for (launch, caller) in [
        (0, "first_caller"),
        (2, "first_caller"),
        (3, "second_caller"),
    ] {
        let stack = list(&launches[launch]["stack"]);
        assert_eq!(
            column(&stack[..4], "function"),
            ["run_for", caller, "play_callers", "main"]
        );
        assert_eq!(stack[0]["line"], line_with("/* launch */"));
    }
    assert_eq!(functions_with_a_stack(&case), ["cuLaunchKernel"; 4]);
    assert_has!(
        case.show(),
        &format!("around.c:{}", line_with("/* launch */"))
    );
    let catalog = case.read("trace/around/catalog.jsonl");
    assert_eq!(catalog.matches("\"entry\":\"stack\"").count(), 2);
    let summary = case.summary();
    let callers = only(list(&summary["callers"]));
    assert_eq!(
        (&callers["library"], &callers["launches"]),
        (&json!("around"), &json!(4))
    );
}

#[test]
fn failed_picks_failures_and_the_closing_lines_say_who_called() {
    let case = recorded("failed");
    assert_eq!(
        functions_with_a_stack(&case),
        ["cuCtxGetDevice", "cuMemFree_v2"]
    );
    let place = format!("around.c:{}", line_with("/* bad free */"));
    assert_has!(case.outcome.stderr, "play_callers", &place);
    assert_eq!(
        functions_with_a_stack(&recorded("failed|cuMemFree|cuInit")).len(),
        3
    );
}

#[test]
fn a_call_that_never_returns_has_its_stack() {
    let case = Case::new("around", "killed_in_a_call").flags(&["--backtrace", "HostFunc"]);
    assert_has!(
        case.play(Mode::Run).exits(137).stderr,
        "play_killed_in_a_call"
    );
}

#[test]
fn a_file_that_has_changed_or_gone_gives_offsets_and_no_wrong_names() {
    for replacement in [
        build::program("calls"),
        "/missing/around".into(),
        "/dev/zero".into(),
    ] {
        let case = recorded("cuMemFree");
        let path = "trace/around/catalog.jsonl";
        let program = build::program("around").display().to_string();
        case.write(
            path,
            case.read(path)
                .replace(&program, replacement.to_str().unwrap()),
        );
        let frame = &case.call("cuMemFree_v2")["stack"][0];
        assert_eq!(frame["function"], Value::Null);
        assert!(address(&frame["offset"]) > 0);
    }
}

fn debug_information_is_found(_: &str, script: &str) {
    let case = Case::empty().arg("./copy").arg("callers");
    std::fs::copy(build::program("around"), case.path("copy")).unwrap();
    case.shell(script).exits(0);
    let case = case.flags(&["--backtrace", "LaunchKernel"]).record();
    let frame = &case.calls_of("cuLaunchKernel")[0]["stack"][0];
    assert_eq!(frame["function"], "run_for");
    assert_eq!(frame["line"], line_with("/* launch */"));
}

const SPLIT: &str =
    "mkdir .debug && objcopy --only-keep-debug --compress-debug-sections copy .debug/copy.debug
    objcopy --strip-all --add-gnu-debuglink=.debug/copy.debug copy";

test_each!(debug_information_is_found:
    compressed_with_zlib("objcopy --compress-debug-sections=zlib copy"),
    compressed_the_old_way("objcopy --compress-debug-sections=zlib-gnu copy"),
    compressed_with_zstd("objcopy --compress-debug-sections=zstd copy"),
    in_a_separate_file(SPLIT),
    in_a_separate_file_without_a_build_id(&format!("objcopy -R .note.gnu.build-id copy && {SPLIT}")),
);

#[test]
fn the_debug_file_of_another_build_gives_no_names() {
    let case = Case::empty().arg("./copy").arg("callers");
    std::fs::copy(build::program("around"), case.path("copy")).unwrap();
    case.shell(SPLIT).exits(0);
    std::fs::copy(build::program("calls"), case.path(".debug/copy.debug")).unwrap();
    let case = case.flags(&["--backtrace", "LaunchKernel"]).record();
    let frame = &case.calls_of("cuLaunchKernel")[0]["stack"][0];
    assert_eq!(
        (&frame["function"], &frame["line"]),
        (&Value::Null, &Value::Null)
    );
}

#[test]
fn every_kind_of_frame_is_walked_as_the_c_library_walks_it() {
    let case = Case::new("frames", "every_kind")
        .flags(&["--backtrace", "Launch"])
        .record();
    let printed = Vec::from_iter(case.outcome.stdout.lines());
    assert_eq!((printed.len(), &printed[..4]), (8, &printed[4..]));
    let entries = json_lines(&case.read("trace/frames/catalog.jsonl"));
    let stacks = entries
        .iter()
        .filter_map(|entry| entry["frames"].as_array());
    let line = |frames: &Vec<Value>| {
        String::from_iter(frames[1..].iter().map(|frame| format!("{} ", frame[1])))
    };
    assert_eq!(Vec::from_iter(stacks.map(line)), printed[..4]);
}

#[test]
fn stacks_of_one_depth_are_told_apart_whatever_lies_between_their_frames() {
    let case = Case::new("frames", "look_alikes").flags(&["--backtrace", "Launch"]);
    let launches = case.record().calls_of("cuLaunchKernel");
    assert_eq!(launches.len(), 24);
    for (launch, way) in launches
        .iter()
        .zip(["one_way", "another_way"].iter().cycle())
    {
        assert_has!(launch["stack"], way);
    }
}

#[test]
fn a_library_in_the_place_of_another_has_its_own_frames() {
    let source =
        "void caller(void (*next)(void)) { volatile char room[ROOM]; next(); room[0] = 0; }";
    let case = Case::new("frames", "replaced_libraries");
    case.write("caller.c", source);
    case.shell(
        "for n in 4000 200; do cc -O2 -shared -fPIC -DROOM=$n -o $n.so caller.c || exit; done",
    )
    .exits(0);
    let case = case.arg("./4000.so").arg("./200.so").arg("./4000.so");
    let case = case.flags(&["--backtrace", "Launch"]).record();
    let launches = case.calls_of("cuLaunchKernel");
    assert_has!(launches[1]["stack"], "/4000.so", "play_replaced_libraries");
    assert_has!(launches[2]["stack"], "/200.so", "play_replaced_libraries");
    assert_eq!(launches[3]["stack"], launches[1]["stack"]);
    let catalog = case.read("trace/frames/catalog.jsonl");
    assert_eq!(catalog.matches("\"frames\":").count(), 3);
}
