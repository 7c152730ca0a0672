//! `run --checksums`, `cutape nan`, and the outputs that `diff` compares.

use crate::harness::*;
use crate::tensors::with_torch;

const FLOATS: &str = "_Z10arithmeticPfPKfii";
const HALVES: &str = "_Z10arithmeticP6__halfPKS_ii";

/// Where a program's arrays lie.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Allocations,
    Blocks,
    /// Blocks at other places, in memory that is full of NaNs.
    StaleBlocks,
}
use Memory::*;

fn unscanned(words: &str, memory: Memory) -> Case {
    let mut words = words.split(' ');
    let case = Case::new("numbers", words.next().unwrap());
    let case = words.fold(case, Case::arg);
    match memory {
        Allocations => case,
        Blocks => with_torch(case, "-Wl,-z,lazy").env("BLOCKS", "1"),
        StaleBlocks => with_torch(case, "-Wl,-z,lazy")
            .env("BLOCKS", "1")
            .env("STALE", "1"),
    }
}

fn scenario(words: &str, memory: Memory) -> Case {
    unscanned(words, memory).flags(&["--checksums"])
}

#[track_caller]
fn origins(case: &Case) -> Vec<Value> {
    let outcome = case.cutape(&["nan", "trace", "--json"]);
    let found = json_lines(&outcome.stdout);
    outcome.exits(i32::from(!found.is_empty()));
    found
}

fn logarithm(_: &str, memory: Memory) {
    let case = scenario("logarithm -1", memory).record_unchanged(Mode::Run);
    let origin = only(origins(&case));
    let expected = json!({
        "call": case.calls_of("cuLaunchKernel")[1]["id"], "kernel": FLOATS, "launch": 2, "argument": 1,
        "type": "f32", "guessed": false, "count": 1, "offset": 84, "spreads": true, "passed_on": 3,
    });
    assert_keys(&origin, expected);
    assert_eq!(
        origin["to_host"]["call"],
        case.call("cuMemcpyDtoH_v2")["id"]
    );
    let healthy = scenario("logarithm 1", memory).record();
    assert_has!(
        healthy.cutape(&["nan", "trace"]).exits(0).stdout,
        "no NaN was made in 4 scanned launches"
    );
}

test_each!(logarithm:
    a_nan_is_followed_through_allocations(Allocations),
    a_nan_is_followed_through_blocks(Blocks),
    a_nan_is_followed_among_stale_ones(StaleBlocks),
);

#[test]
fn the_last_line_captures_the_launch() {
    let case = scenario("logarithm -1", Allocations).record();
    let text = case.cutape(&["nan", "trace"]).exits(1).stdout;
    assert_has!(
        text,
        "launch 2 of arithmetic(float*",
        "made 1 NaN",
        "at byte 84 (element 21)"
    );
    let (_, command) = text
        .lines()
        .last()
        .unwrap()
        .split_once(": cutape run")
        .unwrap();
    let driver = build::driver("simulated");
    case.shell(&format!(
        "\"$CUTAPE\" run --out again --driver {}{command}",
        driver.display()
    ))
    .exits(0);
    let launches = case.json(&["show", "again", "--only", "cuLaunchKernel"]);
    let is_captured = |launch: &Value| launch.to_string().contains("capsule");
    assert_eq!(
        Vec::from_iter(launches.iter().map(is_captured)),
        [false, true, false, false]
    );
}

#[test]
fn why_and_the_report_name_a_nan_that_spreads() {
    let case = scenario("overflow", Blocks).record();
    let title = "A NaN spreads: launch 3 of arithmetic";
    assert_has!(case.outcome.stderr, title);
    let verdict = only(json_lines(
        &case.cutape(&["why", "trace", "--json"]).exits(1).stdout,
    ));
    assert_eq!(verdict["kind"], "nan");
    assert_has!(
        verdict,
        title,
        "infinity, which began in launch 1 of",
        "--capture"
    );
    case.cutape(&["report", "trace", "--out", "page.html"]);
    assert_has!(case.read("page.html"), title);
    assert_keys(
        &only(origins(&case))["infinity"],
        json!({"launch": 1, "argument": 1}),
    );
}

#[test]
fn an_infinity_alone_is_no_origin() {
    let case = scenario("infinity", Blocks).record();
    let text = case.cutape(&["nan", "trace"]).exits(0).stdout;
    assert_has!(
        text,
        "An infinity reached the host. It began in launch 1 of"
    );
    assert_has!(
        case.cutape(&["why", "trace"]).exits(0).stdout,
        "No NaN was made"
    );
}

#[test]
fn a_nan_from_the_host_is_put_down_to_its_copy() {
    let case = scenario("logarithm nan", Blocks).record();
    let call = &case.call("cuMemcpyHtoD_v2")["id"];
    assert_keys(
        &only(origins(&case)),
        json!({"kind": "from-host", "call": call, "offset": 84, "spreads": true}),
    );
}

#[test]
fn nans_that_die_out_or_are_caught_rank_below_one_that_spreads() {
    let found = origins(&scenario("harmless_first", Blocks).record());
    assert_eq!(column(&found, "launch"), [6, 1, 3]);
    assert_eq!(column(&found, "spreads"), [true, false, false]);
    assert_eq!(column(&found, "caught"), [false, false, true]);
}

#[test]
fn the_type_comes_from_the_kernel_and_a_guess_is_called_one() {
    let typed = |kernel: &str, size: u32, input: u32| {
        origins(&scenario(&format!("typed {kernel} {size} {input}"), Blocks).record())
    };
    assert_keys(
        &only(typed(HALVES, 10, 0)),
        json!({"type": "f16", "guessed": false, "offset": 8}),
    );
    assert_keys(
        &only(typed("arithmetic", 12, 0)),
        json!({"type": "bf16", "guessed": true, "offset": 10}),
    );
    assert_keys(
        &only(typed(FLOATS, 4, 0xffff)),
        json!({"type": "f32", "count": 1}),
    );
    let in_struct = json!({"type": "f32", "guessed": false, "argument": 1, "argument_offset": 0});
    assert_keys(
        &only(typed("_Z10arithmetic4PairIfEii", 4, 0xffff)),
        in_struct,
    );
    assert_keys(
        &only(typed(FLOATS, 4, !0)),
        json!({"kind": "earlier", "argument": 2}),
    );
    // The lower half of an f32, the largest integer, and integers that are -1.
    assert!(typed(FLOATS, 10, 0).is_empty());
    assert!(typed("_Z10arithmeticPiPKiii", 4, !0).is_empty());
    assert!(typed("arithmetic", 400, !0).is_empty());
}

#[test]
fn stale_nans_are_no_origin_unless_a_kernel_reads_them() {
    assert!(origins(&scenario("partly_written -1", StaleBlocks).record()).is_empty());
    let origin = only(origins(&scenario("uninitialised", StaleBlocks).record()));
    assert_keys(
        &origin,
        json!({"launch": 1, "unwritten_argument": 2, "spreads": true}),
    );
}

#[test]
fn an_input_that_cannot_have_changed_is_scanned_once() {
    let case = scenario("weights", Blocks)
        .driver("watching_scans")
        .record();
    let lines = case.outcome.stderr.lines();
    let scanned = lines.filter_map(|line| line.strip_prefix("scanned ")?.parse::<u32>().ok());
    assert_eq!(
        Vec::from_iter(scanned),
        [(4 << 20) + 512, 512, 512, 512, 512, 512]
    );
}

#[test]
fn memory_is_not_unmapped_under_a_scan() {
    let case = scenario("unmapped", Allocations)
        .driver("watching_scans")
        .env("LATE_SCANS", "1");
    let said = case.record().outcome.stderr;
    assert_eq!(said.matches("scanned 2097152").count(), 2, "{said}");
    assert_lacks!(said, "faulted");
}

fn in_graph(_: &str, memory: Memory) {
    let case = scenario("graph -1", memory).record_unchanged(Mode::Run);
    let call = &case.calls_of("cuGraphLaunch")[2]["id"];
    let expected = json!({"call": call, "node": 2, "launch": 10, "offset": 84, "spreads": true});
    assert_keys(&origins(&case)[0], expected);
    assert!(origins(&case).iter().all(|origin| origin["node"] == 2));
    assert!(origins(&scenario("graph 3", memory).record()).is_empty());
}

test_each!(in_graph:
    a_nan_is_found_in_a_graph(Allocations),
    a_nan_is_found_in_a_graph_that_reuses_blocks(StaleBlocks),
);

#[test]
fn a_graph_is_scanned_as_it_is_at_each_launch() {
    let case = scenario("changed_graph", Allocations).record_unchanged(Mode::Run);
    assert_keys(
        &only(origins(&case)),
        json!({"node": 2, "launch": 4, "spreads": true}),
    );
}

#[test]
fn results_survive_a_fault_a_reset_and_a_kill() {
    let faulting = scenario("ending fault", Allocations);
    faulting.play(Mode::Run);
    let killed = scenario("ending pause", Allocations);
    let mut running = killed.start(Mode::Run);
    running.wait_for("ready");
    let patience = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !killed
        .cutape(&["nan", "trace"])
        .stdout
        .contains("made 1 NaN")
    {
        assert!(
            std::time::Instant::now() < patience,
            "the result never reached the trace"
        );
    }
    running.signal_group(libc::SIGKILL);
    running.finish();
    let (reset, hanging) = ["ending reset", "beside_a_hang"]
        .map(|words| {
            scenario(words, Allocations)
                .driver("telling_marks")
                .record()
        })
        .into();
    for case in [faulting, killed, reset, hanging] {
        assert_keys(
            &origins(&case)[0],
            json!({"kernel": FLOATS, "launch": 1, "count": 1}),
        );
    }
}

const ONLY_THE_COPY: &str = "--checksums=^arithmetic$";

fn made_unseen(_: &str, memory: Memory) {
    let chosen = unscanned("passed_on -1", memory)
        .flags(&[ONLY_THE_COPY])
        .record();
    assert_eq!(column(&origins(&chosen), "kind"), ["earlier", "incomplete"]);
    assert_has!(
        chosen.cutape(&["nan", "trace"]).stdout,
        "1 scanned launch of the chosen kernels"
    );

    let case = scenario("window", memory)
        .flags(&["--from-profiler"])
        .record();
    let found = origins(&case);
    assert_eq!(column(&found, "kind"), ["earlier", "made"]);
    assert_eq!(column(&found, "launch"), [1, 2]);
    assert_has!(
        case.cutape(&["nan", "trace"]).stdout,
        "cutape run --from-profiler --capture"
    );
}

test_each!(made_unseen:
    a_nan_that_unscanned_work_left_in_a_block_is_not_blamed_on_its_reader(Blocks),
    a_nan_that_unscanned_work_left_in_an_allocation_is_not_blamed_on_its_reader(Allocations),
);

#[test]
fn a_nan_whose_making_was_dropped_is_not_blamed_on_its_reader() {
    let case = scenario("long_ago 12000", Blocks).flags(&["--keep", "256K"]);
    assert_eq!(column(&origins(&case.record()), "kind"), ["earlier"]);
}

#[test]
fn what_the_host_wrote_to_pinned_memory_is_no_launchs_doing() {
    let [a, b] = ["nan", "5"].map(|value| {
        scenario("pinned", Allocations)
            .env("SPECIAL", value)
            .record()
    });
    assert_eq!(column(&origins(&a), "kind"), ["earlier"]);
    assert_eq!(column(&compared(&a, &b).0, "kind"), ["buffer"]);
}

#[test]
fn there_is_no_all_clear_without_scans() {
    let cases = [
        (
            unscanned("passed_on 1", Blocks).flags(&[ONLY_THE_COPY]),
            "may be NaNs to the host",
        ),
        (
            unscanned("logarithm 1", Blocks).flags(&["--checksums=typo"]),
            "none of its launches",
        ),
        (
            scenario("freed_behind_a_hang", Allocations),
            "1 call could not be scanned",
        ),
    ];
    for (case, reason) in cases {
        assert_has!(
            case.record().cutape(&["nan", "trace"]).exits(2).stderr,
            reason
        );
    }
}

#[test]
fn a_redacted_bundle_says_that_it_has_no_checksums() {
    let case = scenario("logarithm -1", Blocks).record();
    case.cutape(&["bundle", "trace", "--redact", "--out", "b.zip"]);
    for words in [&["why", "b.zip"][..], &["diff", "b.zip", "b.zip"]] {
        let outcome = case.cutape(words);
        assert_has!(
            outcome.stdout + &outcome.stderr,
            "a redacted bundle has no checksums"
        );
    }
}

#[test]
fn a_launch_with_other_arguments_has_no_equal_inputs() {
    let a = scenario("other_arguments", Blocks).record();
    let b = scenario("other_arguments", Blocks)
        .env("SPECIAL", "1")
        .record();
    assert_eq!(compared(&a, &b).1["counts"], json!({"argument": 30}));
}

#[test]
fn a_launch_keeps_its_number_when_older_calls_are_dropped() {
    let case = scenario("long_run 12000", Blocks)
        .flags(&["--keep", "256K"])
        .record();
    assert!(case.calls_of("cuLaunchKernel").len() < 12000);
    assert_keys(
        &only(origins(&case)),
        json!({"launch": 12001, "spreads": true}),
    );
}

#[test]
fn nan_needs_checksums() {
    let case = unscanned("logarithm -1", Allocations).record();
    assert_has!(
        case.cutape(&["nan", "trace"]).exits(2).stderr,
        "--checksums"
    );
}

/// The differences in checksums, and the summary.
fn compared(a: &Case, b: &Case) -> (Vec<Value>, Value) {
    let other = b.path("trace").display().to_string();
    let mut lines = json_lines(&a.cutape(&["diff", "trace", &other, "--json"]).stdout);
    let summary = lines.pop().unwrap();
    lines.retain(|line| line["kind"] == "output" || line["kind"] == "buffer");
    (lines, summary)
}

fn flipped(_: &str, words: &str, memories: [Memory; 2], expected: Value) {
    let (a, b) = memories
        .map(|memory| scenario(words, memory).record())
        .into();
    let (found, summary) = compared(&a, &b);
    assert!(
        found.is_empty() && summary["checksums"].as_u64() >= Some(5),
        "{found:?} {summary}"
    );
    assert!(
        memories[0] != memories[1] || summary["equal"] == true,
        "{summary}"
    );
    let (found, _) = compared(
        &a,
        &scenario(words, memories[1]).env("FLIP_A_BIT", "1").record(),
    );
    assert_keys(
        found.first().expect("a difference"),
        json!({"kind": "output", "argument": 1}),
    );
    assert_keys(&found[0], expected);
}

test_each!(flipped:
    a_flipped_bit_is_found_in_an_allocation("flip", [Allocations; 2], json!({"kernel": FLOATS, "launch": 2})),
    a_flipped_bit_is_found_among_other_stale_bytes("flip", [Blocks, StaleBlocks], json!({"launch": 2})),
    a_flipped_bit_is_found_in_a_graph("graph 3", [Blocks; 2], json!({"launch": 1, "node": 1})),
    a_flipped_bit_is_found_in_a_small_block("partly_written 1", [Blocks, StaleBlocks], json!({"launch": 6})),
    a_flipped_bit_is_found_in_a_middling_block("partly_written 2", [Blocks, StaleBlocks], json!({"launch": 10})),
    a_flipped_bit_is_found_in_a_large_block("partly_written 3", [StaleBlocks, Blocks], json!({"launch": 14})),
);

#[test]
fn a_block_is_stale_until_a_launch_writes_it() {
    let [a, b] = [Blocks, StaleBlocks].map(|memory| scenario("given_early", memory).record());
    assert_eq!(compared(&a, &b).0, [] as [Value; 0]);
}

#[test]
fn blocks_in_other_places_do_not_shift_the_calls_against_each_other() {
    let a = unscanned("uploads", Blocks).record();
    let b = unscanned("uploads", Blocks).env("SPECIAL", "1").record();
    let other = b.path("trace").display().to_string();
    let lines = json_lines(&a.cutape(&["diff", "trace", &other, "--json"]).stdout);
    assert_eq!(lines.last().unwrap()["counts"], json!({"only-in-b": 2}));
    let last_copy = b.calls_of("cuMemcpyHtoD_v2").pop().unwrap();
    assert_eq!(lines[0]["b"]["id"], last_copy["id"]);
}

#[test]
fn a_difference_from_the_host_is_no_output() {
    let (a, b) = ["1", "5"]
        .map(|value| scenario("flip", Blocks).env("SPECIAL", value).record())
        .into();
    let difference = only(compared(&a, &b).0);
    assert_keys(
        &difference,
        json!({"kind": "buffer", "call": a.call("cuMemcpyHtoD_v2")["id"]}),
    );
    let other = b.path("trace").display().to_string();
    assert_has!(
        a.cutape(&["diff", "trace", &other]).exits(1).stdout,
        "as it came from the host"
    );
}
