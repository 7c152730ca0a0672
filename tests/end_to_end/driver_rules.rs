//! Readers follow the rules of `cuda.h` on streams, pools, batches, captures and graphs.

use crate::harness::*;

fn case(scenario: &str) -> Case {
    Case::new("driver_rules", scenario).driver("instant")
}

fn suspects(case: &Case) -> Vec<Value> {
    column(list(&case.summary()["fault"]["suspects"]), "name")
}

fn findings(case: &Case) -> Vec<Value> {
    json_lines(&case.cutape(&["check", "trace", "--json"]).stdout)
}

fn clears_only_what_a_wait_covers(scenario: &str) {
    assert_eq!(suspects(&case(scenario).record()), ["stray"]);
}

test_each!(clears_only_what_a_wait_covers:
    stream_of_another_gpu,
    wait_for_a_green_context,
    wait_for_the_primary_of_a_green_context,
    stream_handle_given_out_again,
    event_recorded_again_elsewhere,
);

#[test]
fn memory_and_link_errors_are_faults_with_suspects() {
    for (number, name) in [("214", "ECC"), ("220", "NVLINK")] {
        let case = case("stream_of_another_gpu").env("FAULT", number).record();
        let status = format!("CUDA_ERROR_{name}_UNCORRECTABLE");
        assert_eq!(case.summary()["fault"]["status"], status);
        assert_eq!(suspects(&case), ["stray"]);
    }
}

#[test]
fn host_and_managed_pools_are_not_plain_device_memory() {
    let case = case("pools").record();
    case.cutape(&["check", "trace"]).exits(0);
    let memory = &case.summary()["memory"];
    let keys = [
        "peak_bytes",
        "peak_host_bytes",
        "to_device_bytes",
        "to_host_bytes",
    ];
    assert_eq!(keys.map(|key| memory[key].clone()), [1064, 1000, 1000, 564]);
}

#[test]
fn a_long_batch_is_counted_or_said_to_be_unknown() {
    for (copies, flags, bytes) in [
        ("140000", &[][..], json!(16 * 140_000)),
        ("600000", &[], Value::Null),
        ("20000", &["--keep", "256K"], Value::Null),
    ] {
        let case = case("long_batch").arg(copies).flags(flags).record();
        assert_eq!(case.summary()["memory"]["to_device_bytes"], bytes);
        assert_lacks!(json!(findings(&case)), "uninitialized-read");
    }
}

#[test]
fn a_batch_to_an_array_counts_the_arrays_elements() {
    // CU_AD_FORMAT_FLOAT, CU_AD_FORMAT_UNORM_INT16X4 and CU_AD_FORMAT_BC1_UNORM.
    for (format, element) in [(0x20, Some(16)), (0xc5, Some(8)), (0x91, None)] {
        let case = case("batch_to_array").arg(format.to_string()).record();
        let bytes = json!(element.map(|element| 16 * 8 * element));
        assert_eq!(case.summary()["memory"]["to_device_bytes"], bytes);
        let call = case.call("cuMemcpy3DBatchAsync_v2");
        assert_eq!(only(list(&call["transfers"]))["bytes"], bytes);
    }
}

#[test]
fn a_launchs_event_draws_a_stream_into_the_capture() {
    // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT and CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT.
    for attribute in ["7", "12"] {
        let launch = case("launch_event")
            .arg(attribute)
            .record()
            .call("cuGraphLaunch");
        assert_eq!(launch["kernels"], json!(["first", "second"]));
    }
}

#[test]
fn a_moved_child_graph_can_still_change_and_a_cloned_one_cannot() {
    for (ownership, kernels) in [("0", json!(["first"])), ("1", json!(["first", "second"]))] {
        let launch = case("child_graph")
            .arg(ownership)
            .record()
            .call("cuGraphLaunch");
        assert_eq!(launch["kernels"], kernels);
    }
}

#[test]
fn a_graph_is_checked_again_after_a_free_and_after_an_update() {
    let case = case("graph_goes_stale").record();
    let (found, launches) = (findings(&case), case.calls_of("cuGraphLaunch"));
    assert_eq!(column(&found, "kind"), ["use-after-free"; 2]);
    assert_eq!(
        column(&found, "id"),
        [2, 6].map(|index| launches[index]["id"].clone())
    );
    assert_eq!(column(&found, "count"), [2, 1]);
}

#[test]
fn a_leftover_in_a_list_of_functions_stays_in_its_module() {
    for case in [
        case("enumerated_twice"),
        case("enumerated_twice").env("NO_COUNT", "1"),
    ] {
        let kernels = case.record().kernels();
        assert_eq!(column(&kernels, "name"), ["only", "second"]);
        assert_eq!(column(&kernels, "module"), [2, 1]);
    }
}
