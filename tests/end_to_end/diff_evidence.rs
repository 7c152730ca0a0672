//! `cutape diff` discounts a difference only on evidence, and gives no all-clear without any.

use crate::harness::*;

fn twin(scenario: &str, run: &str, variant: &str) -> Case {
    Case::new("twins", scenario)
        .arg(run)
        .arg(variant)
        .driver("running")
}

fn twins(scenario: &str, variant: &str, flags: &[&str]) -> [Case; 2] {
    ["1", "2"].map(|run| twin(scenario, run, variant).flags(flags).record())
}

fn diff([a, b]: [&Case; 2], flags: &[&str]) -> Outcome {
    let other = b.path("trace");
    a.cutape(&[&["diff", "trace", other.to_str().unwrap()], flags].concat())
}

/// The first line and the summary, which has the same verdict whichever run comes first.
#[track_caller]
fn first_and_summary([a, b]: &[Case; 2], code: i32) -> (Value, Value) {
    diff([b, a], &[]).exits(code);
    let lines = json_lines(&diff([a, b], &["--json"]).exits(code).stdout);
    let summary = lines[lines.len() - 1].clone();
    assert_eq!(summary["equal"], code == 0);
    (lines[0].clone(), summary)
}

fn differs(variant: &str, scenario: &str, count: u64, field: [&str; 3]) {
    let (first, summary) = first_and_summary(&twins(scenario, variant, &[]), 1);
    assert_eq!(summary["counts"]["argument"], count, "{first} {summary}");
    for (key, expected) in ["name", "a", "b"].iter().zip(field) {
        assert_has!(first["fields"][0][key], expected);
    }
}

test_each!(differs:
    rate("structs", 1, ["from byte 16", "(0.001)", "(10.0)"]),
    schedule("structs", 20, ["from byte 16", "(0.042857", "(0.1)"]),
    count("structs", 1, ["from byte 24", "(3)", "(4)"]),
    counter("structs", 20, ["from byte 632", "(0)", "(100)"]),
    scale("structs", 1, ["from byte 36", "or 0.5)", "or 0.25)"]),
    seed("structs", 20, ["seed", "100000000000001", "120000000000002"]),
    inner_seed("structs", 20, ["from byte 40", "01407a10f35a", "02805fad236d"]),
    pointer("structs", 1, ["byte 0", "#1", "#2"]),
    null("structs", 1, ["from byte 8", "", "0000000000000000"]),
    read("bytes", 1, ["argument 2", "01", "00"]),
    other_tensor("pool", 1, ["from", "byte 1024 of", "byte 1024 of"]),
    in_place("pool", 1, ["to", "byte 2048 of", "byte 2048 of"]),
    reused_source("pool", 1, ["srcDevice", "byte 2048 of", "byte 2048 of"]),
    other_slice("slice", 1, ["buffer", "byte 1024 of", "byte 2048 of"]),
    offset("plain", 1, ["buffer", "byte 1024 of", "byte 2048 of"]),
    segment_sized("plain", 1, ["buffer", "byte 1024 of", "byte 2048 of"]),
    memset("plain", 1, ["dstDevice", "byte 1024 of", "byte 2048 of"]),
    used_twice("plain", 1, ["dstDevice", "byte 1024 of", "byte 2048 of"]),
    stride("structs", 19, ["from byte 28", "(123460)", "(123464)"]),
    flag("bytes", 1, ["argument 1", "00", "01"]),
);

fn is_equal(variant: &str, scenario: &str) {
    let runs = twins(scenario, variant, &[]);
    assert_eq!(first_and_summary(&runs, 0).1["counts"], json!({}));
    assert_has!(diff(runs.each_ref(), &[]).stdout, "The runs are equal.");
}

test_each!(is_equal: addresses("structs"), host_pointer("structs"), unread("bytes"), placed("pool"));

fn is_ambiguous(variant: &str, scenario: &str, reason: &str) {
    let runs = twins(scenario, variant, &[]);
    let (first, summary) = first_and_summary(&runs, 0);
    assert_eq!([&first["kind"], &first["reason"]], ["remark", reason]);
    assert_eq!(summary["ambiguous"], summary["counts"]["remark"]);
    let text = diff(runs.each_ref(), &[]).stdout;
    assert_has!(text, "The runs are equal, apart from", "data, or ");
}

test_each!(is_ambiguous:
    erratic("structs", "erratic"),
    slot("structs", "unused-slot"),
    once_no_address("structs", "held-address"),
    empty_class("bytes", "empty-class"),
    reused("pool", "placement"),
);

#[test]
fn snapshots_are_paired_through_the_arguments() {
    for variant in ["placed", "reused"] {
        let (_, summary) = first_and_summary(&twins("pool", variant, &["--snapshot", "."]), 0);
        assert!(summary["buffers"].as_u64() >= Some(24), "{summary}");
    }
    let (first, _) = first_and_summary(&twins("pool", "input", &["--snapshot", "."]), 1);
    assert_has!(first["subject"], "before launch 1 of copy_four");
    assert_eq!(
        first["fields"][0]["name"],
        "1 of 2097152 bytes, from byte 512"
    );
}

#[test]
fn only_written_bytes_of_a_snapshot_count() {
    let runs = |results: [&str; 2]| {
        [("1", results[0]), ("2", results[1])].map(|(run, result)| {
            let case = twin("unfilled", run, "none").driver("dirtying");
            let case = case.env("DIRT", run).env("RESULT", result);
            case.flags(&["--snapshot", "."]).record()
        })
    };
    let (first, summary) = first_and_summary(&runs(["x", "x"]), 0);
    assert_eq!(
        [&first["reason"], &summary["buffers"]],
        [&json!("unwritten"), &json!(8)]
    );
    let (first, _) = first_and_summary(&runs(["x", "y"]), 1);
    assert_has!(first["subject"], "after launch 1 of copy_four");
    assert_eq!(first["fields"][0]["name"], "16 of 64 bytes, from byte 0");
}

fn ends_otherwise(variant: &str, expected: &str) {
    let runs = ["1", "2"].map(|run| twin("ending", run, variant));
    runs.iter().for_each(|run| drop(run.play(Mode::Run)));
    let (first, summary) = first_and_summary(&runs, 1);
    assert_eq!(summary["counts"], json!({"ending": 1}));
    assert_eq!(first["fields"][0]["a"], "exited with code 0");
    assert_has!(first["fields"][0]["b"], expected);
}

test_each!(ends_otherwise: crash("SIGKILL"), code("exited with code 3"));

/// Runs of which the chosen ones may write only a small part of their calls.
fn limited(variant: &str, limits: [&str; 2]) -> [Case; 2] {
    [0, 1].map(|side| {
        let script = format!("ulimit -f {}; exec \"$@\"", limits[side]);
        let case = Case::empty().arg("sh").arg("-c").arg(script).arg("sh");
        let case = case.arg(build::program("twins")).arg("long_run");
        case.arg(["1", "2"][side]).arg(variant).record()
    })
}

#[test]
fn lost_calls_give_no_all_clear_and_no_false_difference() {
    for limits in [["1024", "1024"], ["unlimited", "1024"]] {
        let runs = limited("middle", limits);
        let (_, summary) = first_and_summary(&runs, 2);
        assert_eq!(
            [&summary["complete"], &summary["counts"]],
            [&json!(false), &json!({})]
        );
        assert_has!(summary["incomplete"], "B: twins");
        let text = diff(runs.each_ref(), &[]).stdout;
        assert_has!(text, "The comparison is incomplete: calls were");
        assert_lacks!(text, "The runs are equal");
    }
}

#[test]
fn a_catalog_that_lacks_a_kernel_is_a_gap() {
    let runs = twins("structs", "none", &[]);
    let drop_kernel = r#"sed -i '/"entry":"kernel"/d' trace/twins/catalog.jsonl"#;
    runs[1].shell(drop_kernel).exits(0);
    let (_, summary) = first_and_summary(&runs, 2);
    assert_eq!(summary["counts"], json!({}));
    let outcome = diff(runs.each_ref(), &[]);
    assert_has!(outcome.stdout, "incomplete: the catalog lacks entries");
    assert_has!(outcome.stderr, "catalog.jsonl lacks kernel");
}

#[test]
fn a_difference_before_a_gap_stands() {
    let (first, summary) = first_and_summary(&limited("early", ["unlimited", "1024"]), 1);
    assert_eq!(first["fields"][0]["b"], "255");
    assert_eq!(summary["counts"], json!({"argument": 1}));
    assert_eq!(summary["complete"], false);
}

#[test]
fn calls_that_a_trace_lacks_are_no_differences() {
    let whole = || twin("long_run", "1", "none").record();
    let other = |flags| twin("long_run", "2", "none").flags(flags).record();
    let cut = other(&[]);
    cut.shell("truncate -s 100000 trace/twins/calls.bin")
        .exits(0);
    for other in [
        cut,
        other(&["--keep", "1M"]),
        other(&["--skip-functions", "Memset"]),
    ] {
        let (_, summary) = first_and_summary(&[whole(), other], 2);
        assert_eq!(summary["counts"], json!({}));
        assert!(summary["unjudged"].as_u64() > Some(1000), "{summary}");
    }
}
