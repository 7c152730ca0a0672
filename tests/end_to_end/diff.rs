//! `cutape diff`.

use crate::harness::*;

/// A scenario as it is, and a variant of it.
fn pair(scenario: &str, variant: &str, flags: [&[&str]; 2]) -> [Case; 2] {
    let case = |flags| Case::new("variants", scenario).flags(flags);
    [
        case(flags[0]).record(),
        case(flags[1]).arg(variant).record(),
    ]
}

fn diff([a, b]: &[Case; 2], flags: &[&str]) -> Outcome {
    let other = b.path("trace");
    a.cutape(&[&["diff", "trace", other.to_str().unwrap()], flags].concat())
}

/// The first line, and the counts in the last.
#[track_caller]
fn first_and_counts(runs: &[Case; 2], code: i32) -> (Value, Value) {
    let lines = json_lines(&diff(runs, &["--json"]).exits(code).stdout);
    let summary = &lines[lines.len() - 1];
    assert_eq!(summary["equal"], code == 0);
    (lines[0].clone(), summary["counts"].clone())
}

fn equal(variant: &str, scenario: &str) {
    let runs = pair(scenario, variant, [&[], &[]]);
    assert_eq!(first_and_counts(&runs, 0).1, json!({}));
    assert_has!(diff(&runs, &[]).stdout, "The runs are equal.");
}

test_each!(equal: again("training"), polling("training"), teardown("training"), pooled("training"), reversed("workers"), elsewhere("pool"));

fn one_difference(variant: &str, kind: &str, function: &str, field: &[&str]) {
    let (first, counts) = first_and_counts(&pair("training", variant, [&[], &[]]), 1);
    assert_eq!(counts, json!({kind: 1}), "{first}");
    assert_eq!(first["subject"], function);
    for (key, expected) in ["name", "a", "b"].iter().zip(field) {
        assert_has!(first["fields"][0][key], expected);
    }
}

test_each!(one_difference:
    scalar("argument", "cuLaunchKernel", &["factor", "2.0", "2.5"]),
    pointer("argument", "cuLaunchKernel", &["argument 4", "#2", "#1"]),
    offset("argument", "cuLaunchKernel", &["argument 4", "byte 0 of", "byte 64 of"]),
    embedded("argument", "cuLaunchKernel", &["byte 0", "#1", "#2"]),
    kernel("kernel", "cuLaunchKernel", &["kernel", "by_value", "nothing"]),
    status("status", "cuMemsetD8_v2", &["status", "CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE"]),
    event("argument", "cuEventSynchronize", &["hEvent", "cuEventRecord"]),
    inserted("only-in-b", "cuMemAlloc_v2", &[]),
);

#[test]
fn a_device_attribute_comes_before_what_follows_from_it() {
    let runs = pair(
        "training",
        "scalar",
        [
            &["--compute-capability", "7.5"],
            &["--compute-capability", "8.6"],
        ],
    );
    assert_eq!(
        first_and_counts(&runs, 1).1,
        json!({"device-attribute": 1, "argument": 1})
    );
    assert_has!(
        diff(&runs, &[]).stdout,
        "First difference: a device attribute",
        "A cuDeviceGetAttribute(pi: 7, attrib: CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "B cuDeviceGetAttribute(pi: 8,",
        "  cuDevicePrimaryCtxRetain(",
        "  cuStreamCreate(",
        "2.0 in A, 2.5 in B"
    );
}

#[test]
fn unexplained_bytes_in_a_struct_are_differences() {
    let (first, counts) = first_and_counts(&pair("training", "unexplained", [&[], &[]]), 1);
    assert_eq!(counts, json!({"argument": 300}));
    assert_has!(first["fields"][0], "2 of 24 bytes, from byte 8", "adde0000");
}

#[test]
fn a_member_that_the_kernel_loads_is_no_remains_of_an_address() {
    let (_, counts) = first_and_counts(&pair("loaded_member", "other", [&[], &[]]), 1);
    assert_eq!(counts, json!({"argument": 1}));
}

#[test]
fn a_release_may_not_move_past_other_work() {
    let (_, counts) = first_and_counts(&pair("training", "early_free", [&[], &[]]), 1);
    assert_eq!(counts, json!({"only-in-a": 1, "only-in-b": 1}));
}

#[test]
fn a_change_is_found_on_threads_that_start_in_another_order() {
    let (first, counts) = first_and_counts(&pair("workers", "scalar", [&[], &[]]), 1);
    assert_eq!(counts, json!({"argument": 1}));
    assert_eq!(
        first["fields"],
        json!([{"name": "uc", "a": "20", "b": "99"}])
    );
}

#[test]
fn buffers_are_compared_where_both_runs_saved_them() {
    let (first, counts) = first_and_counts(&pair("copy", "data", [&["--copy-data"]; 2]), 1);
    assert_eq!(counts, json!({"buffer": 1}));
    assert_eq!(first["fields"][0]["name"], "1 of 64 bytes, from byte 40");
    diff(&pair("copy", "again", [&["--copy-data"]; 2]), &[]).exits(0);
    let alone = diff(&pair("copy", "data", [&["--copy-data"], &[]]), &[]).exits(0);
    assert_has!(alone.stderr, "not compared");
}

#[test]
fn a_process_that_one_run_lacks_is_a_difference() {
    let runs = pair("copy", "again", [&[], &[]]);
    runs[1]
        .shell("cp -r trace/variants trace/variants_1")
        .exits(0);
    assert_eq!(first_and_counts(&runs, 1).1, json!({"process": 1}));
}

#[test]
fn what_cannot_be_read_is_not_called_equal() {
    let runs = pair("copy", "again", [&[], &[]]);
    assert_has!(
        runs[0].cutape(&["diff", "trace", "absent"]).exits(2).stderr,
        "absent"
    );
    runs[1]
        .shell("echo damage >> trace/variants/catalog.jsonl")
        .exits(0);
    let outcome = diff(&runs, &[]).exits(2);
    assert_has!(outcome.stderr, "catalog.jsonl");
    assert_lacks!(outcome.stdout, "The runs are equal");
}

#[test]
fn a_number_that_looks_like_an_address_is_compared_exactly() {
    let (first, counts) = first_and_counts(&pair("large_number", "next", [&[], &[]]), 1);
    assert_eq!(counts, json!({"argument": 1}));
    assert_eq!(first["fields"][0]["b"], "100000000000001");
}
