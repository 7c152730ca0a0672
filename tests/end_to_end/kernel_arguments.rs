//! Each launch carries exactly its parameter bytes, whatever the route.

use crate::harness::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn layout(kernel: &Value) -> Value {
    list(&kernel["params"])
        .iter()
        .map(|param| json!([param["offset"], param["size"], param["bytes"]]))
        .collect()
}

/// The program launched `axpy(1000, 2.5, x + 64, y)`, and printed those two addresses.
#[track_caller]
fn assert_axpy(case: &Case) {
    let printed = case.outcome.stdout.split_whitespace();
    let addresses: Vec<_> = printed
        .map(|word| hex(&word.parse::<u64>().unwrap().to_le_bytes()))
        .collect();
    let kernel = only(case.kernels());
    assert_eq!(kernel["name"], "axpy");
    let expected = json!([
        [0, 4, "e8030000"],
        [4, 4, "00002040"],
        [8, 8, addresses[0]],
        [16, 8, addresses[1]]
    ]);
    assert_eq!(layout(&kernel), expected);
    assert_eq!(
        kernel["params"][2]["pointers"],
        json!([{"at": 0, "allocation": 1, "offset": 64}])
    );
    assert_eq!(
        kernel["params"][3]["pointers"],
        json!([{"at": 0, "allocation": 2, "offset": 0}])
    );
}

fn carries_its_arguments(route: &str) {
    for mode in [Mode::Run, Mode::DropIn] {
        assert_axpy(&Case::new("launches", route).record_in(mode));
    }
}

test_each!(carries_its_arguments:
    plain, per_thread, extra, ex, ex_per_thread, ex_extra, cooperative, cooperative_per_thread,
    library_kernel, param_set, node_v1, node_v2, node_library_kernel, node_tagged,
);

#[test]
fn an_old_driver_leaves_the_layout_to_the_ptx() {
    for route in ["plain", "extra", "library_kernel"] {
        assert_axpy(&Case::new("launches", route).driver("old").record());
    }
}

#[test]
fn an_old_driver_leaves_the_layout_to_the_cubin() {
    let cubin = test_support::own_data("images/sm_80.cubin");
    assert_axpy(
        &Case::new("launches", "from_file")
            .arg(cubin)
            .driver("old")
            .record(),
    );
}

#[test]
fn empty_padded_and_largest_parameter_lists_are_exact() {
    let largest: Vec<u8> = (0..32764).map(|index| (index % 251) as u8).collect();
    for driver in ["simulated", "old"] {
        let kernels = Case::new("launches", "shapes")
            .driver(driver)
            .record_in(Mode::DropIn)
            .kernels();
        assert_eq!(layout(&kernels[0]), json!([]));
        assert_eq!(
            layout(&kernels[1]),
            json!([[0, 1, "aa"], [8, 8, "000000000000f03f"], [16, 2, "ddcc"]])
        );
        assert!(layout(&kernels[3]) == json!([[0, 32764, hex(&largest)]]));
    }
}

#[test]
fn pointers_are_found_inside_a_struct() {
    let kernels = Case::new("launches", "shapes").record().kernels();
    let expected =
        json!([{"at": 8, "allocation": 2, "offset": 16}, {"at": 16, "allocation": 1, "offset": 0}]);
    assert_eq!(kernels[2]["params"][0]["pointers"], expected);
}

#[test]
fn ptx_gives_names_and_types_and_scalars_are_values() {
    let case = Case::new("launches", "plain").record();
    let shown = case
        .cutape(&["show", "trace", "--only", "Launch"])
        .exits(0)
        .stdout;
    assert_has!(shown, "axpy", "count", "1000", "factor", "f32", "2.5");
    assert_eq!(only(case.kernels())["registers"], 32);
}

#[test]
fn a_mangled_name_is_demangled_and_gives_types() {
    let case = Case::new("launches", "shapes").record();
    assert_eq!(case.kernels()[4]["demangled"], "scale(float*, int)");
    let shown = case
        .cutape(&["show", "trace", "--only", "Launch"])
        .exits(0)
        .stdout;
    assert!(shown.contains("scale(float*, int)") && shown.contains("-12345"));
    assert_has!(
        case.cutape(&["summary", "trace"]).exits(0).stdout,
        "scale(float*, int)"
    );
}

fn lists_its_kernels(scenario: &str) {
    let case = Case::new("launches", scenario).record();
    assert_eq!(
        case.call("cuGraphLaunch")["kernels"],
        json!(["axpy", "nothing"])
    );
}

test_each!(lists_its_kernels: built_graph, captured_graph);

#[test]
fn a_graph_launch_follows_updates_to_its_nodes() {
    let launches = Case::new("launches", "updated_graph")
        .record()
        .calls_of("cuGraphLaunch");
    assert_eq!(
        column(&launches, "kernels"),
        [json!(["axpy"]), json!(["nothing"])]
    );
}

/// The driver's one fault is in the third of five launches.
fn faulted(flags: &[&str]) -> Case {
    let case = Case::new("launches", "fault")
        .driver("running")
        .flags(flags)
        .record();
    assert_eq!(case.outcome.stdout, "700\n");
    case
}

#[test]
fn sync_pins_a_fault_on_its_launch() {
    let closing = faulted(&["--sync"]).outcome.stderr;
    assert_has!(
        closing,
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "faulting",
        "module",
        "buffer"
    );
    assert_lacks!(closing, "touch", "nothing");
}

#[test]
fn without_sync_the_launches_since_the_last_clean_wait_are_suspects() {
    let closing = faulted(&[]).outcome.stderr;
    assert_has!(closing, "CUDA_ERROR_ILLEGAL_ADDRESS", "faulting", "touch");
    assert_lacks!(closing, "nothing");
}

#[test]
fn sync_never_waits_during_a_capture_and_its_waits_are_not_recorded() {
    let case = Case::new("launches", "captured_graph")
        .flags(&["--sync"])
        .record();
    assert_lacks!(json!(column(&case.calls(), "function")), "Synchronize");
}
